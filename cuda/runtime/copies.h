#pragma once

#include "cuda/engine.h"
#include "cuda/runtime/memory.h"

namespace runnel::cuda {

// Takes inputs to the GPU through pinned memory. A piece crosses the bus while the host copies the next.
class Uploader {
 public:
  Uploader(size_t bytes_in_a_step, const GpuOptions& options);

  // The stream must be idle.
  void BeginStep() { used_ = 0; }
  void Send(const void* from, char* to, size_t bytes, const Stream& stream);

 private:
  const GpuOptions& options_;
  const size_t capacity_;
  std::shared_ptr<char> staging_;
  size_t used_ = 0;
};

// Brings one output back. A large one is lent to the caller in the pinned memory where it landed.
class Downloader {
 public:
  Downloader(Address from, size_t bytes)
      : from_(std::move(from)), bytes_(bytes), spare_(AllocatePinned(bytes)) {}

  void Start(const Stream& stream);
  // Once the stream has finished.
  std::shared_ptr<void> Take();

 private:
  struct Loan {
    std::shared_ptr<char> memory;
    std::atomic<bool> is_out = false;
  };

  Address from_;
  size_t bytes_;
  // For an output that is copied out: a small one, or any while the caller holds all the loans.
  std::shared_ptr<char> spare_;
  std::vector<std::shared_ptr<Loan>> loans_;
  std::shared_ptr<Loan> landing_;
};

}  // namespace runnel::cuda
