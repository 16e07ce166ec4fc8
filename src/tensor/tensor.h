#pragma once

#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tensor/buffer.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace runnel {

// A dense row-major array, as a cheap handle: copies share the elements, so write only to a tensor
// that you made or that IsExclusive. Elements are aligned to their own size and no further.
//
// Up to kInlineBytes of plain data live inside the handle. A pointer to the elements is therefore
// valid only until that very Tensor object is moved or destroyed.
class Tensor {
 public:
  static constexpr size_t kInlineBytes = 16;

  // No value at all. In the executor this is a dead tensor.
  Tensor() = default;
  // Plain elements are uninitialised. Throws RESOURCE_EXHAUSTED when it cannot fit in memory.
  Tensor(DType dtype, const Shape& shape) { Reallocate(dtype, shape); }

  static Tensor Zeros(DType dtype, const Shape& shape);
  // Plain, suitably aligned elements that `owner` keeps alive: a mapped file, or a received message.
  static Tensor Borrow(DType dtype, const Shape& shape, const void* data, std::shared_ptr<const void> owner);
  // The same for memory that nothing else touches until `owner` is released, and so may be written.
  static Tensor Adopt(DType dtype, const Shape& shape, void* data, std::shared_ptr<const void> owner);

  template <class T>
  static Tensor Scalar(T value) {
    Tensor tensor(kDTypeOf<T>, Shape());
    *tensor.mutable_data<T>() = std::move(value);
    if constexpr (kDTypeOf<T> == DType::kString) tensor.CountText();
    return tensor;
  }
  template <class T>
  static Tensor Of(const Shape& shape, const std::vector<T>& values) {
    Tensor tensor(kDTypeOf<T>, Shape{static_cast<int64_t>(values.size())});
    T* out = tensor.mutable_data<T>();
    for (const T& value : values) *out++ = value;
    if constexpr (kDTypeOf<T> == DType::kString) tensor.CountText();
    tensor.Reshape(shape);
    return tensor;
  }
  template <class T>
  static Tensor Vector(const std::vector<T>& values) {
    return Of<T>(Shape{static_cast<int64_t>(values.size())}, values);
  }

  Tensor(const Tensor& other)
      : dtype_(other.dtype_), buffer_(other.buffer_), storage_(other.storage_), shape_(other.shape_) {
    if (buffer_ != nullptr) buffer_->Retain();
  }
  Tensor(Tensor&& other) noexcept
      : dtype_(std::exchange(other.dtype_, DType::kInvalid)),
        buffer_(std::exchange(other.buffer_, nullptr)),
        storage_(other.storage_),
        shape_(std::move(other.shape_)) {}
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) noexcept {
    if (this == &other) return *this;
    Buffer* old = std::exchange(buffer_, std::exchange(other.buffer_, nullptr));
    dtype_ = std::exchange(other.dtype_, DType::kInvalid);
    storage_ = other.storage_;
    shape_ = std::move(other.shape_);
    if (old != nullptr) old->Release();
    return *this;
  }
  ~Tensor() {
    if (buffer_ != nullptr) buffer_->Release();
  }

  // As assigning Tensor() and Tensor(dtype, shape), without the temporary.
  void Clear() {
    dtype_ = DType::kInvalid;
    if (buffer_ != nullptr) std::exchange(buffer_, nullptr)->Release();
  }
  void Reallocate(DType dtype, const Shape& shape) {
    if (buffer_ == nullptr && shape.rank() == 0 && shape_.rank() == 0 && IsPlain(dtype)) {
      dtype_ = dtype;
    } else {
      ReallocateSlow(dtype, shape);
    }
  }

  // For a tensor with no buffer and a plain dtype: makes it a scalar, and returns where to write that.
  void* BecomeScalar(DType dtype) {
    if (shape_.rank() != 0) [[unlikely]]
      shape_ = Shape();
    dtype_ = dtype;
    return storage_.bytes;
  }

  bool has_value() const { return dtype_ != DType::kInvalid; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t dim(int axis) const { return shape_[axis]; }
  int64_t elements() const { return shape_.elements(); }

  const void* raw() const { return buffer_ != nullptr ? storage_.data : storage_.bytes; }
  // Every way to write comes through here, and so changes version().
  void* mutable_raw() {
    if (buffer_ == nullptr) return storage_.bytes;
    buffer_->DropVersion();
    if (dtype_ == DType::kString) buffer_->MarkTextUncounted();
    return storage_.data;
  }
  size_t byte_size() const { return elements() * ElementSize(dtype_); }

  // The typed views throw INVALID_ARGUMENT when T is not the tensor's dtype.
  template <class T>
  const T* data() const {
    if (dtype_ != kDTypeOf<T>) ThrowWrongDType(kDTypeOf<T>);
    return static_cast<const T*>(raw());
  }
  template <class T>
  T* mutable_data() {
    if (dtype_ != kDTypeOf<T>) ThrowWrongDType(kDTypeOf<T>);
    return static_cast<T*>(mutable_raw());
  }
  template <class T>
  std::span<const T> span() const {
    return {data<T>(), static_cast<size_t>(elements())};
  }
  template <class T>
  std::span<T> mutable_span() {
    return {mutable_data<T>(), static_cast<size_t>(elements())};
  }
  // The only element; throws INVALID_ARGUMENT when there are more or none.
  template <class T>
  const T& scalar() const {
    if (elements() != 1) ThrowNotScalar();
    return *data<T>();
  }

  // For sizes, axes and indices, of any integer dtype.
  int64_t ToInt() const;
  std::vector<int64_t> ToInts() const;
  // The shape that a vector of sizes describes.
  Shape ToShape() const;

  // These share the elements. The count must stay the same, or for View lie within this tensor.
  void Reshape(const Shape& shape);
  Tensor Reshaped(const Shape& shape) const;
  Tensor View(int64_t first_element, const Shape& shape) const;
  // The same bytes as another plain dtype.
  Tensor Bitcast(DType dtype, const Shape& shape) const;

  Tensor Clone() const;

  // Charges the memory limit for text that was written since the last call, or throws RESOURCE_EXHAUSTED.
  // The executor calls it on every output. Scalar, Of and CopyElements count their own.
  void CountText() const {
    if (dtype_ == DType::kString && buffer_ != nullptr) buffer_->CountText();
  }

  // Whether nothing else can see the elements, so that they may be overwritten.
  bool IsExclusive() const { return buffer_ == nullptr || buffer_->IsExclusive(); }
  bool is_inline() const { return buffer_ == nullptr; }

  // The key for anything derived from the elements, such as packed weights: while version(), raw() and
  // shape() stay the same, so do the elements. It is 0, which matches nothing, for an inline tensor.
  // A volatile tensor may be in the middle of a write, so it too gives 0 from then until MarkSettled.
  uint64_t version() const {
    if (buffer_ == nullptr) return 0;
    return buffer_->is_volatile() ? buffer_->version() : buffer_->Stamp();
  }
  // Says that no write is under way. A variable calls it under the lock that its writers hold.
  void MarkSettled() const {
    if (is_volatile()) buffer_->Stamp();
  }

  // A ref variable's storage is volatile: as in TensorFlow, updates show through every handle to it.
  Tensor VolatileClone() const;
  bool is_volatile() const { return buffer_ != nullptr && buffer_->is_volatile(); }

 private:
  friend void CopyElements(const Tensor& from, int64_t from_first, Tensor& to, int64_t to_first,
                           int64_t count);

  void ReallocateSlow(DType dtype, const Shape& shape);
  [[noreturn]] void ThrowWrongDType(DType wanted) const;
  [[noreturn]] void ThrowNotScalar() const;

  union Storage {
    void* data;
    alignas(8) char bytes[kInlineBytes];
  };

  DType dtype_ = DType::kInvalid;
  Buffer* buffer_ = nullptr;
  Storage storage_{};
  Shape shape_;
};

// Copies `count` elements of any dtype. Throws unless the dtypes match and both ranges are in bounds.
void CopyElements(const Tensor& from, int64_t from_first, Tensor& to, int64_t to_first, int64_t count);

// The summed lengths of a tensor's strings, and 0 for any other dtype.
size_t TextBytes(const Tensor& tensor);

// "float[2,3]".
std::string ToString(const Tensor& tensor);
// The first `limit` elements in nested brackets, with strings quoted and escaped: "[[1 2] [3 ...]]".
std::string FormatElements(const Tensor& tensor, int64_t limit);

}  // namespace runnel
