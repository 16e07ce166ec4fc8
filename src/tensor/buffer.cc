#include "tensor/buffer.h"

#include <new>
#include <span>

#include "base/allocator.h"
#include "base/error.h"
#include "base/memory_limit.h"
#include "tensor/dispatch.h"
#include "tensor/handles.h"

namespace runnel {

size_t ElementSize(DType dtype) {
  if (IsPlain(dtype)) return PlainSize(dtype);
  return Dispatch<ObjectTypes>(dtype, []<class T>() { return sizeof(T); });
}

Buffer* Buffer::Allocate(DType dtype, int64_t elements) {
  static_assert(sizeof(Buffer) <= kHeaderBytes);
  size_t bytes = 0;
  if (__builtin_mul_overflow(elements, ElementSize(dtype), &bytes) ||
      __builtin_add_overflow(bytes, kHeaderBytes, &bytes)) {
    bytes = ~size_t{0};
  }
  auto* buffer = new (AllocateBlock(bytes)) Buffer(dtype, elements);
  if (!IsPlain(dtype)) {
    Dispatch<ObjectTypes>(dtype, [&]<class T>() {
      std::uninitialized_default_construct_n(static_cast<T*>(buffer->data()), elements);
    });
  }
  return buffer;
}

Buffer* Buffer::Borrow(std::shared_ptr<const void> owner) {
  Buffer* buffer = Allocate(DType::kUInt8, 0);
  buffer->borrowed_ = true;
  buffer->owner_ = std::move(owner);
  return buffer;
}

uint64_t Buffer::Stamp() {
  static std::atomic<uint64_t> last_version{0};
  uint64_t version = version_.load(std::memory_order_acquire);
  if (version != 0) return version;
  const uint64_t fresh = ++last_version;
  return version_.compare_exchange_strong(version, fresh) ? fresh : version;
}

void Buffer::AddTextBytes(int64_t bytes) {
  if (bytes == 0) return;
  bytes > 0 ? ChargeMemory(bytes) : RefundMemory(-bytes);
  text_bytes_.fetch_add(bytes, std::memory_order_relaxed);
}

void Buffer::RecountText() {
  // Several steps may read one tensor, and only one of them counts.
  if (!has_uncounted_text_.exchange(false, std::memory_order_relaxed)) return;
  int64_t bytes = 0;
  for (const std::string& text : std::span(static_cast<const std::string*>(data()), elements_))
    bytes += HeapBytesOfText(text.capacity());
  try {
    AddTextBytes(bytes - text_bytes_.load(std::memory_order_relaxed));
  } catch (...) {
    MarkTextUncounted();
    throw;
  }
}

void Buffer::CopyText(const std::string* from, int64_t count, std::string* to) {
  int64_t growth = 0;
  for (int64_t i = 0; i < count; ++i)
    growth += HeapBytesOfText(from[i].size()) - HeapBytesOfText(to[i].capacity());
  // What is overwritten may not have been charged yet, and then must not be refunded.
  if (growth > 0 || !has_uncounted_text_.load(std::memory_order_relaxed)) AddTextBytes(growth);
  for (int64_t i = 0; i < count; ++i) {
    if (HeapBytesOfText(from[i].size()) == HeapBytesOfText(to[i].capacity())) {
      to[i] = from[i];
    } else {
      // Assignment would keep the old room, or double it.
      std::string(from[i]).swap(to[i]);
    }
  }
}

void Buffer::Destroy() {
  if (!IsPlain(dtype_)) {
    if (const int64_t text = text_bytes_.load(std::memory_order_relaxed); text != 0) RefundMemory(text);
    Dispatch<ObjectTypes>(dtype_, [&]<class T>() { std::destroy_n(static_cast<T*>(data()), elements_); });
  }
  const size_t bytes = kHeaderBytes + elements_ * ElementSize(dtype_);
  this->~Buffer();
  FreeBlock(this, bytes);
}

}  // namespace runnel
