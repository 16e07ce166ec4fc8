#include "base/block_cache.h"

namespace runnel {
namespace {

uint64_t WithTop(uint64_t word, uint32_t entry) { return ((word >> 32) + 1) << 32 | entry; }

}  // namespace

std::atomic<void*>* BlockCache::OwnPlace(size_t size_class) {
  static std::atomic<size_t> threads{0};
  thread_local const size_t shelf = threads++ % kThreadShelves;
  return &last_given_[shelf][size_class];
}

uint32_t BlockCache::Pop(Stack& stack) {
  uint64_t word = stack.load(std::memory_order_acquire);
  while (const auto top = static_cast<uint32_t>(word)) {
    if (stack.compare_exchange_weak(word, WithTop(word, entries_[top].next.load(std::memory_order_relaxed))))
      return top;
  }
  return 0;
}

void BlockCache::Push(Stack& stack, uint32_t entry) {
  uint64_t word = stack.load(std::memory_order_relaxed);
  do {
    entries_[entry].next.store(static_cast<uint32_t>(word), std::memory_order_relaxed);
  } while (!stack.compare_exchange_weak(word, WithTop(word, entry)));
}

void* BlockCache::Take(size_t size_class) {
  if (void* const own = OwnPlace(size_class)->exchange(nullptr)) return own;
  const uint32_t entry = Pop(stacks_[size_class]);
  if (entry == 0) return nullptr;
  void* const block = entries_[entry].block;
  Push(spare_entries_, entry);
  return block;
}

void* BlockCache::TakeAny(size_t size_class) {
  if (void* const block = Take(size_class)) return block;
  for (auto& shelf : last_given_) {
    if (shelf[size_class].load(std::memory_order_relaxed) == nullptr) continue;
    if (void* const block = shelf[size_class].exchange(nullptr)) return block;
  }
  return nullptr;
}

void* BlockCache::Give(size_t size_class, void* block) {
  void* const older = OwnPlace(size_class)->exchange(block);
  if (older == nullptr) return nullptr;
  uint32_t entry = Pop(spare_entries_);
  if (entry == 0 && entries_used_ < kCapacity) entry = ++entries_used_;
  if (entry == 0 || entry > kCapacity) return older;
  entries_[entry].block = older;
  Push(stacks_[size_class], entry);
  return nullptr;
}

}  // namespace runnel
