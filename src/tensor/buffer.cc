#include "tensor/buffer.h"

#include <new>

#include "base/allocator.h"
#include "base/error.h"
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

void Buffer::Destroy() {
  if (!IsPlain(dtype_)) {
    Dispatch<ObjectTypes>(dtype_, [&]<class T>() { std::destroy_n(static_cast<T*>(data()), elements_); });
  }
  const size_t bytes = kHeaderBytes + elements_ * ElementSize(dtype_);
  this->~Buffer();
  FreeBlock(this, bytes);
}

}  // namespace runnel
