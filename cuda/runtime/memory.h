#pragma once

#include <atomic>
#include <memory>

#include "cuda/runtime/handles.h"

namespace runnel::cuda {

// A GPU's memory, up to a limit. Thread-safe.
class Heap {
 public:
  Heap(int card, uint64_t limit, bool reserves);

  char* Take(size_t bytes);
  // Nothing on the GPU may still use it.
  void Return(char* data, size_t bytes) noexcept;

 private:
  const int card_;
  const uint64_t limit_;
  std::atomic<uint64_t> used_ = 0;
  Stream stream_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
};

class Block {
 public:
  Block(std::shared_ptr<Heap> heap, size_t bytes) : heap_(std::move(heap)) { Resize(bytes); }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { heap_->Return(data_, bytes_); }

  // It loses its contents, and may move.
  void Resize(size_t bytes);
  char* data() const { return data_; }
  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<Heap> heap_;
  char* data_ = nullptr;
  size_t bytes_ = 0;
};

// A place in a block, which it keeps alive. It follows the block when that moves.
struct Address {
  char* get() const { return block != nullptr ? block->data() + offset : nullptr; }
  Address operator+(int64_t bytes) const { return {block, offset + bytes}; }

  std::shared_ptr<Block> block;
  int64_t offset = 0;
};

// Host memory that the GPU reaches directly.
std::shared_ptr<char> AllocatePinned(size_t bytes);

}  // namespace runnel::cuda
