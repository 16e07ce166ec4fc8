#include "formats/tensor_bytes.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/tensor_access.h"

namespace runnel::v1 {
namespace {

constexpr int64_t kMostShownElements = 1000;

runnel::Shape ShapeOfBytes(runnel::DType dtype, std::span<const std::byte> bytes,
                           const Tensor::Shape& sizes) {
  const size_t width = PlainSize(dtype);
  Require(width > 0, "a ", dtype, " tensor cannot be made of bytes; make strings with Tensor::Strings");
  Require(bytes.data() != nullptr || bytes.empty(), "the elements' address is null");
  runnel::Shape shape{std::span(sizes)};
  Require(bytes.size() % width == 0 && bytes.size() / width == shape.elements(), "a ", dtype, shape,
          " tensor has ", shape.elements(), " elements of ", width, " bytes, but it is given ", bytes.size(),
          " bytes");
  return shape;
}

}  // namespace

Tensor TensorAccess::Wrap(runnel::Tensor value, bool is_view) {
  Tensor tensor;
  tensor.contents_ = std::make_shared<Tensor::Contents>(Tensor::Contents{std::move(value), is_view});
  return tensor;
}

template <class Make>
Tensor TensorAccess::Attempt(bool is_view, Make&& make) noexcept {
  Result<Tensor> made = Guard([&] { return Wrap(make(), is_view); });
  if (made) return *std::move(made);
  Tensor failed;
  failed.contents_ = std::make_shared<Tensor::Contents>(Tensor::Contents{.failure = made.status()});
  return failed;
}

const runnel::Tensor& TensorAccess::Unwrap(const Tensor& tensor) {
  Require(tensor.contents_ != nullptr, "the tensor is null; make one with Tensor::View, Copy or Strings");
  ThrowIfFailed(tensor.contents_->failure);
  return tensor.contents_->value;
}

std::string ToString(DType dtype) { return runnel::ToString(static_cast<runnel::DType>(dtype)); }

Tensor Tensor::ViewBytes(DType dtype, std::span<const std::byte> bytes, const Shape& shape) noexcept {
  return TensorAccess::Attempt(true, [&] {
    const auto type = static_cast<runnel::DType>(dtype);
    const runnel::Shape checked = ShapeOfBytes(type, bytes, shape);
    if (bytes.empty()) return runnel::Tensor(type, checked);
    const bool is_complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
    const size_t alignment = PlainSize(type) / (is_complex ? 2 : 1);
    Require(reinterpret_cast<uintptr_t>(bytes.data()) % alignment == 0, "the elements are not aligned to ",
            alignment, " bytes; use Tensor::CopyBytes");
    return runnel::Tensor::Borrow(type, checked, bytes.data(), nullptr);
  });
}

Tensor Tensor::CopyBytes(DType dtype, std::span<const std::byte> bytes, const Shape& shape) noexcept {
  return TensorAccess::Attempt(false, [&] {
    const auto type = static_cast<runnel::DType>(dtype);
    runnel::Tensor value(type, ShapeOfBytes(type, bytes, shape));
    std::copy(bytes.begin(), bytes.end(), static_cast<std::byte*>(value.mutable_raw()));
    CheckBools(value);
    return value;
  });
}

Tensor Tensor::Strings(std::vector<std::string> elements, const Shape& shape) noexcept {
  return TensorAccess::Attempt(false, [&] {
    runnel::Tensor value(runnel::DType::kString, {std::ssize(elements)});
    std::move(elements.begin(), elements.end(), value.mutable_data<std::string>());
    value.CountText();
    value.Reshape(runnel::Shape(std::span(shape)));
    return value;
  });
}

Status Tensor::status() const noexcept {
  return Guard([&] { TensorAccess::Unwrap(*this); });
}

DType Tensor::dtype() const noexcept {
  return contents_ != nullptr ? static_cast<DType>(contents_->value.dtype()) : DType::kInvalid;
}

std::span<const int64_t> Tensor::shape() const noexcept {
  return contents_ != nullptr ? contents_->value.shape().dims() : std::span<const int64_t>();
}

std::span<const std::byte> Tensor::bytes() const noexcept {
  if (contents_ == nullptr || !IsPlain(contents_->value.dtype())) return {};
  return std::as_bytes(std::span(PlainBytes(contents_->value)));
}

Result<Tensor::Untyped> Tensor::ValuesOf(DType dtype) const noexcept {
  return Guard([&] {
    const runnel::Tensor& value = TensorAccess::Unwrap(*this);
    Require(dtype == this->dtype(), "a ", value, " tensor cannot be read as ", v1::ToString(dtype));
    return Untyped{value.raw(), static_cast<size_t>(value.elements())};
  });
}

std::string Tensor::ToString() const {
  const Result<std::string> text = Guard([&] {
    const runnel::Tensor& value = TensorAccess::Unwrap(*this);
    return Cat(value, " ", FormatElements(value, kMostShownElements));
  });
  return text ? *text : text.status().ToString();
}

}  // namespace runnel::v1
