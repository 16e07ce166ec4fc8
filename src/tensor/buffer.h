#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "tensor/dtype.h"

namespace runnel {

// The counted storage behind tensors. Only Tensor uses it.
class Buffer {
 public:
  // Plain elements are left uninitialised.
  static Buffer* Allocate(DType dtype, int64_t elements);
  // Keeps `owner` alive for memory that lies elsewhere, and is never written unless that is allowed.
  static Buffer* Borrow(std::shared_ptr<const void> owner);
  void AllowWrites() { borrowed_ = false; }

  void* data() { return reinterpret_cast<char*>(this) + kHeaderBytes; }

  void Retain() { references_.fetch_add(1, std::memory_order_relaxed); }
  void Release() {
    // A sole owner cannot race with a Retain, so it skips the locked instruction.
    if (references_.load(std::memory_order_acquire) == 1 ||
        references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      Destroy();
    }
  }
  bool IsExclusive() const { return !borrowed_ && references_.load(std::memory_order_acquire) == 1; }

  // Zero from a write until the next Stamp, which hands out a number that no buffer has had.
  uint64_t version() const { return version_.load(std::memory_order_acquire); }
  uint64_t Stamp();
  void DropVersion() {
    // The threads of a kernel all come here, and only the first needs to own the cache line.
    if (version_.load(std::memory_order_relaxed) != 0) version_.store(0, std::memory_order_release);
  }

  // The text of strings lies outside the block. Both of these charge it to the memory limit, and throw
  // RESOURCE_EXHAUSTED before they change anything.
  void CountText() {
    if (has_uncounted_text_.load(std::memory_order_relaxed)) RecountText();
  }
  void CopyText(const std::string* from, int64_t count, std::string* to);
  void MarkTextUncounted() {
    if (!has_uncounted_text_.load(std::memory_order_relaxed))
      has_uncounted_text_.store(true, std::memory_order_relaxed);
  }

  bool is_volatile() const { return volatile_; }
  void MarkVolatile() { volatile_ = true; }

 private:
  static constexpr size_t kHeaderBytes = 64;

  Buffer(DType dtype, int64_t elements) : dtype_(dtype), elements_(elements) {}
  void Destroy();
  void RecountText();
  void AddTextBytes(int64_t bytes);

  std::atomic<int32_t> references_{1};
  DType dtype_;
  bool borrowed_ = false;
  bool volatile_ = false;
  std::atomic<bool> has_uncounted_text_{false};
  int64_t elements_;
  std::atomic<int64_t> text_bytes_{0};
  std::atomic<uint64_t> version_{0};
  std::shared_ptr<const void> owner_;
};

// Bytes that one element takes in memory, for every dtype that a tensor can hold.
size_t ElementSize(DType dtype);

}  // namespace runnel
