#include "tensor/tensor.h"

#include <algorithm>

#include "base/error.h"
#include "tensor/dispatch.h"
#include "tensor/handles.h"

namespace runnel {
namespace {

Buffer* AllocateFor(DType dtype, const Shape& shape) {
  try {
    return Buffer::Allocate(dtype, shape.elements());
  } catch (const Error& error) {
    if (error.code() != Code::kResourceExhausted) throw;
    throw ResourceExhausted("OOM when allocating tensor with shape ", shape, " and type ", dtype, ": ",
                            error.what());
  }
}

void CheckRange(const Tensor& tensor, int64_t first, int64_t count) {
  Require(first >= 0 && count >= 0 && count <= tensor.elements() - first, count, " elements from position ",
          first, " do not fit in ", tensor);
}

}  // namespace

void Tensor::ReallocateSlow(DType dtype, const Shape& shape) {
  const bool fits_inline = IsPlain(dtype) && shape.elements() <= static_cast<int64_t>(kInlineBytes) &&
                           shape.elements() * PlainSize(dtype) <= kInlineBytes;
  Shape own_shape = shape;
  Buffer* fresh = fits_inline ? nullptr : AllocateFor(dtype, shape);
  Clear();
  dtype_ = dtype;
  buffer_ = fresh;
  if (fresh != nullptr) storage_.data = fresh->data();
  shape_ = std::move(own_shape);
}

Tensor Tensor::Zeros(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  if (IsPlain(dtype)) std::memset(tensor.mutable_raw(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::Borrow(DType dtype, const Shape& shape, const void* data, std::shared_ptr<const void> owner) {
  if (!IsPlain(dtype)) ThrowUnsupportedDType(dtype);
  Tensor tensor;
  tensor.shape_ = shape;
  tensor.buffer_ = Buffer::Borrow(std::move(owner));
  tensor.dtype_ = dtype;
  tensor.storage_.data = const_cast<void*>(data);
  return tensor;
}

Tensor Tensor::Adopt(DType dtype, const Shape& shape, void* data, std::shared_ptr<const void> owner) {
  Tensor tensor = Borrow(dtype, shape, data, std::move(owner));
  tensor.buffer_->AllowWrites();
  return tensor;
}

int64_t Tensor::ToInt() const {
  if (dtype_ == DType::kInt32) return scalar<int32_t>();
  return Dispatch<IntegerTypes>(dtype_, [&]<class T>() { return static_cast<int64_t>(scalar<T>()); });
}

std::vector<int64_t> Tensor::ToInts() const {
  return Dispatch<IntegerTypes>(
      dtype_, [&]<class T>() { return std::vector<int64_t>(data<T>(), data<T>() + elements()); });
}

Shape Tensor::ToShape() const {
  Require(rank() <= 1, "a shape must be a vector, but it was given as ", *this);
  return Shape(ToInts());
}

void Tensor::Reshape(const Shape& shape) {
  Require(shape.elements() == elements(), "cannot reshape ", *this, " to ", shape, ": the counts differ");
  shape_ = shape;
}

Tensor Tensor::Reshaped(const Shape& shape) const {
  Tensor result = *this;
  result.Reshape(shape);
  return result;
}

Tensor Tensor::View(int64_t first_element, const Shape& shape) const {
  CheckRange(*this, first_element, shape.elements());
  const size_t size = ElementSize(dtype_);
  if (IsPlain(dtype_) && shape.elements() * size <= kInlineBytes) {
    Tensor small(dtype_, shape);
    CopyElements(*this, first_element, small, 0, shape.elements());
    return small;
  }
  Tensor view = *this;
  view.shape_ = shape;
  view.storage_.data = static_cast<char*>(storage_.data) + first_element * size;
  return view;
}

Tensor Tensor::Bitcast(DType dtype, const Shape& shape) const {
  Require(IsPlain(dtype_) && IsPlain(dtype) && byte_size() % PlainSize(dtype) == 0 &&
              byte_size() / PlainSize(dtype) == static_cast<size_t>(shape.elements()),
          "cannot bitcast ", *this, " to ", dtype, shape);
  const bool aligned = reinterpret_cast<uintptr_t>(raw()) % std::min<size_t>(PlainSize(dtype), 8) == 0;
  Tensor result = aligned ? *this : Clone();
  result.dtype_ = dtype;
  result.shape_ = shape;
  return result;
}

Tensor Tensor::Clone() const {
  Tensor copy(dtype_, shape_);
  CopyElements(*this, 0, copy, 0, elements());
  return copy;
}

Tensor Tensor::VolatileClone() const {
  Tensor copy;
  copy.shape_ = shape_;
  copy.buffer_ = AllocateFor(dtype_, shape_);
  copy.buffer_->MarkVolatile();
  copy.dtype_ = dtype_;
  copy.storage_.data = copy.buffer_->data();
  CopyElements(*this, 0, copy, 0, elements());
  return copy;
}

void Tensor::ThrowWrongDType(DType wanted) const {
  throw InvalidArgument("expected a tensor of dtype ", wanted, " but got ", *this);
}

void Tensor::ThrowNotScalar() const { throw InvalidArgument("a value must be a scalar, but it is ", *this); }

void CopyElements(const Tensor& from, int64_t from_first, Tensor& to, int64_t to_first, int64_t count) {
  Require(from.dtype() == to.dtype(), "expected a tensor of dtype ", to.dtype(), " but got ", from);
  CheckRange(from, from_first, count);
  CheckRange(to, to_first, count);
  if (count == 0) return;
  if (const size_t size = PlainSize(from.dtype()); size != 0) {
    std::memmove(static_cast<char*>(to.mutable_raw()) + to_first * size,
                 static_cast<const char*>(from.raw()) + from_first * size, count * size);
    return;
  }
  if (from.dtype() == DType::kString) {
    // Unlike mutable_data, this spares a large table a recount after each small update.
    to.buffer_->DropVersion();
    return to.buffer_->CopyText(from.data<std::string>() + from_first, count,
                                static_cast<std::string*>(to.storage_.data) + to_first);
  }
  Dispatch<Types<ResourceHandle, Variant>>(from.dtype(), [&]<class T>() {
    std::copy_n(from.data<T>() + from_first, count, to.mutable_data<T>() + to_first);
  });
}

size_t TextBytes(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return 0;
  size_t bytes = 0;
  for (const std::string& text : tensor.span<std::string>()) bytes += text.size();
  return bytes;
}

std::string ToString(const Tensor& tensor) {
  return tensor.has_value() ? Cat(tensor.dtype(), tensor.shape()) : "no value";
}

}  // namespace runnel
