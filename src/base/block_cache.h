#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace runnel {

// Idle blocks of memory, by class of size. It takes no lock, so threads never wait for one another here, and
// a forked child can go on with it.
class BlockCache {
 public:
  static constexpr size_t kClasses = 256;
  static constexpr size_t kCapacity = 16 << 10;

  // Null if there is none. The block that this thread gave last comes first, since its cache still holds it.
  void* Take(size_t size_class);
  // Returns null, or else a block of this class for which there is no room.
  void* Give(size_t size_class, void* block);
  // As Take, but it also finds the blocks that other threads gave last.
  void* TakeAny(size_t size_class);

 private:
  static constexpr size_t kThreadShelves = 64;

  // A stack's word is its top entry's number from 1, under a count of changes that defeats a stale exchange.
  using Stack = std::atomic<uint64_t>;
  struct Entry {
    std::atomic<uint32_t> next;
    void* block;
  };

  uint32_t Pop(Stack& stack);
  void Push(Stack& stack, uint32_t entry);
  std::atomic<void*>* OwnPlace(size_t size_class);

  std::array<std::array<std::atomic<void*>, kClasses>, kThreadShelves> last_given_{};
  std::array<Stack, kClasses> stacks_{};
  Stack spare_entries_{0};
  std::atomic<uint32_t> entries_used_{0};
  std::array<Entry, kCapacity + 1> entries_{};
};

}  // namespace runnel
