#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace runnel {

// The least limit of this process's control groups, or else the machine's memory. `root` is for tests.
size_t AvailableMemory(const std::string& root = "");

// How much all tensors, their text and scratch space may take together. The default, which 0 restores, leaves
// a tenth of the available memory for everything else.
void SetMemoryLimit(size_t bytes);
size_t MemoryLimit();

// Each thread reports its small blocks only now and then, so this may be off by 256 KB a thread.
int64_t MemoryInUse();

// For the allocator. A charge past the limit is undone, and throws RESOURCE_EXHAUSTED.
void ChargeMemory(size_t bytes);
void RefundMemory(size_t bytes);

// For memory that is about to be taken, and will be counted once it lies in a tensor. A product of sizes
// cannot overflow a double. The check throws RESOURCE_EXHAUSTED.
bool HasRoomFor(double bytes);
void CheckRoomFor(double bytes);

// Appends to text that nothing counts yet, unless it would have to grow past the limit.
void AppendWithinLimit(std::string& text, std::string_view more);

// What a std::string of this capacity takes outside itself.
inline int64_t HeapBytesOfText(size_t capacity) {
  constexpr size_t kMallocOverhead = 16;
  return capacity > std::string().capacity() ? static_cast<int64_t>(capacity + kMallocOverhead) : 0;
}

// Counts memory outside tensors, such as text in the making, for as long as it lives.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  MemoryCharge(MemoryCharge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  MemoryCharge& operator=(MemoryCharge&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MemoryCharge() { Remove(bytes_); }

  // Throws RESOURCE_EXHAUSTED past the limit.
  void Add(size_t bytes) {
    if (bytes != 0) ChargeMemory(bytes);
    bytes_ += bytes;
  }
  void AddText(size_t length) { Add(HeapBytesOfText(length)); }
  void Remove(size_t bytes) {
    if (bytes != 0) RefundMemory(bytes);
    bytes_ -= bytes;
  }

 private:
  size_t bytes_ = 0;
};

// For a container that grows with a tensor's elements. Abseil's hash tables do not survive its refusal.
template <class T>
struct CountingAllocator {
  using value_type = T;

  CountingAllocator() = default;
  template <class Other>
  CountingAllocator(const CountingAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) {
    ChargeMemory(count * sizeof(T));
    try {
      return std::allocator<T>().allocate(count);
    } catch (...) {
      RefundMemory(count * sizeof(T));
      throw;
    }
  }
  void deallocate(T* block, size_t count) {
    std::allocator<T>().deallocate(block, count);
    RefundMemory(count * sizeof(T));
  }
  bool operator==(const CountingAllocator&) const = default;
};

template <class T>
using CountedVector = std::vector<T, CountingAllocator<T>>;

}  // namespace runnel
