#include "base/allocator.h"

#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "base/block_cache.h"
#include "base/error.h"
#include "base/memory_limit.h"

namespace runnel {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kSmallestRecycled = size_t{32} << 10;
constexpr size_t kLargestPrivate = size_t{1} << 20;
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
  static SizeClass For(size_t wanted) {
    const int shift = std::bit_width(wanted - 1) - 3;
    return {shift * kClassesPerDoubling + ((wanted - 1) >> shift) - 4};
  }
  size_t bytes() const { return (index % kClassesPerDoubling + 5) << (index / kClassesPerDoubling); }

  size_t index;
};

constinit BlockCache idle_blocks;
constinit std::atomic<int64_t> idle_bytes{0};

// Freed memory at the top of a thread's heap stays resident, even through malloc_trim.
void DiscardPages(void* block, size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  if (std::align(page, page, block, bytes) != nullptr) madvise(block, bytes / page * page, MADV_DONTNEED);
}

void FreeIdleBlocks() {
  for (SizeClass size = SizeClass::For(kSmallestRecycled); size.bytes() <= kCacheLimit; ++size.index) {
    while (void* const block = idle_blocks.TakeAny(size.index)) {
      idle_bytes -= static_cast<int64_t>(size.bytes());
      DiscardPages(block, size.bytes());
      FreeAligned(block, size.bytes());
    }
  }
}

void* TakeRecycled(SizeClass size) {
  // A block that is too large for a core's cache is of no more use to the thread that gave it.
  void* const block =
      size.bytes() > kLargestPrivate ? idle_blocks.TakeAny(size.index) : idle_blocks.Take(size.index);
  if (block != nullptr) {
    idle_bytes -= static_cast<int64_t>(size.bytes());
    return block;
  }
  // Idle blocks must not be what takes the process past its limit.
  if (std::cmp_greater(MemoryInUse() + idle_bytes, MemoryLimit())) FreeIdleBlocks();
  return AllocateAligned(size.bytes());
}

void Recycle(void* block, SizeClass size) {
  if (size.bytes() > kCacheLimit) return FreeAligned(block, size.bytes());
  // Starting afresh lets the sizes in use now replace those of an earlier workload.
  if (std::cmp_greater(idle_bytes += static_cast<int64_t>(size.bytes()), kCacheLimit)) FreeIdleBlocks();
  if (void* const surplus = idle_blocks.Give(size.index, block)) {
    idle_bytes -= static_cast<int64_t>(size.bytes());
    FreeAligned(surplus, size.bytes());
  }
}

}  // namespace

void* AllocateBlock(size_t bytes) {
  ChargeMemory(bytes);
  try {
    if (bytes < kSmallestRecycled) return AllocateAligned(bytes);
    const SizeClass size = SizeClass::For(bytes);
    void* const block = TakeRecycled(size);
    ASAN_POISON_MEMORY_REGION(block, size.bytes());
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
  Recycle(block, SizeClass::For(bytes));
}

void ReleaseCachedBlocks() {
  FreeIdleBlocks();
  malloc_trim(0);
}

}  // namespace runnel
