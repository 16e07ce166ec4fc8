#include "base/allocator.h"

#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/memory_limit.h"

namespace runnel {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kSmallestRecycled = size_t{32} << 10;
constexpr size_t kCacheLimit = size_t{512} << 20;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSmallestHuge = 2 * kHugePage;
constexpr int kClassesPerDoubling = 4;

[[noreturn]] void ThrowOutOfMemory(size_t bytes) {
  throw ResourceExhausted("the system refuses to allocate ", bytes, " bytes; use smaller tensors");
}

// It starts on a huge page, so that all but its tail can lie on such pages.
void* AllocateHuge(size_t bytes) {
  void* block = nullptr;
  if (posix_memalign(&block, kHugePage, bytes) != 0) ThrowOutOfMemory(bytes);
  madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return block;
}

// Aligning by hand keeps to malloc's per-thread fast path, which aligned_alloc leaves.
void* AllocateAligned(size_t bytes) {
  if (bytes >= kSmallestHuge) return AllocateHuge(bytes);
  auto* base = static_cast<unsigned char*>(std::malloc(bytes + kAlignment));
  if (base == nullptr) ThrowOutOfMemory(bytes);
  const size_t offset = kAlignment - reinterpret_cast<uintptr_t>(base) % kAlignment;
  unsigned char* block = base + offset;
  block[-1] = static_cast<unsigned char>(offset);
  // AddressSanitizer would take padding and idle blocks for memory in use. Without it these marks are
  // nothing.
  ASAN_POISON_MEMORY_REGION(base, offset);
  ASAN_POISON_MEMORY_REGION(block + bytes, kAlignment - offset);
  return block;
}

void FreeAligned(void* block, size_t size) {
  if (size >= kSmallestHuge) return std::free(block);
  auto* bytes = static_cast<unsigned char*>(block);
  ASAN_UNPOISON_MEMORY_REGION(bytes - 1, 1);
  std::free(bytes - bytes[-1]);
}

struct SizeClass {
  explicit SizeClass(size_t wanted) {
    const int shift = std::bit_width(wanted - 1) - 3;
    const size_t steps = ((wanted - 1) >> shift) + 1;
    index = shift * kClassesPerDoubling + steps - 5;
    bytes = steps << shift;
  }
  size_t index;
  size_t bytes;
};

class BlockCache {
 public:
  void* Take(const SizeClass& size) {
    const std::lock_guard lock(mutex_);
    std::vector<void*>& blocks = blocks_[size.index].blocks;
    if (blocks.empty()) {
      // Idle blocks must not be what takes the process past its limit.
      if (std::cmp_greater(MemoryInUse() + static_cast<int64_t>(bytes_), MemoryLimit())) FreeAll();
      return nullptr;
    }
    void* block = blocks.back();
    blocks.pop_back();
    bytes_ -= size.bytes;
    return block;
  }

  void Give(void* block, const SizeClass& size) {
    if (size.bytes > kCacheLimit) return FreeAligned(block, size.bytes);
    const std::lock_guard lock(mutex_);
    // Starting afresh lets the sizes in use now replace those of an earlier workload.
    if (bytes_ + size.bytes > kCacheLimit) FreeAll();
    blocks_[size.index].blocks.push_back(block);
    blocks_[size.index].bytes = size.bytes;
    bytes_ += size.bytes;
  }

  void Release() {
    const std::lock_guard lock(mutex_);
    FreeAll();
  }

 private:
  struct Shelf {
    size_t bytes = 0;
    std::vector<void*> blocks;
  };

  void FreeAll() {
    for (Shelf& shelf : blocks_) {
      for (void* block : shelf.blocks) FreeAligned(block, shelf.bytes);
      shelf.blocks.clear();
    }
    bytes_ = 0;
  }

  std::mutex mutex_;
  std::array<Shelf, 64 * kClassesPerDoubling> blocks_;
  size_t bytes_ = 0;
};

BlockCache& Cache() {
  static auto* cache = new BlockCache;
  return *cache;
}

}  // namespace

void* AllocateBlock(size_t bytes) {
  ChargeMemory(bytes);
  try {
    if (bytes < kSmallestRecycled) return AllocateAligned(bytes);
    const SizeClass size(bytes);
    void* block = Cache().Take(size);
    if (block == nullptr) block = AllocateAligned(size.bytes);
    ASAN_POISON_MEMORY_REGION(block, size.bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    return block;
  } catch (...) {
    RefundMemory(bytes);
    throw;
  }
}

void FreeBlock(void* block, size_t bytes) {
  RefundMemory(bytes);
  if (bytes < kSmallestRecycled) return FreeAligned(block, bytes);
  ASAN_POISON_MEMORY_REGION(block, bytes);
  Cache().Give(block, SizeClass(bytes));
}

void ReleaseCachedBlocks() {
  Cache().Release();
  malloc_trim(0);
}

}  // namespace runnel
