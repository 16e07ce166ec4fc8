#include "session/input_conversion.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/passes/values.h"
#include "kernels/cast.h"
#include "tensor/narrow.h"

namespace runnel {
namespace {

std::string NumPyName(DType dtype) {
  return dtype == DType::kFloat    ? "float32"
         : dtype == DType::kDouble ? "float64"
         : dtype == DType::kHalf   ? "float16"
                                   : ToString(dtype);
}

}  // namespace

NumberKind KindOf(DType dtype) {
  if (!IsPlain(dtype)) return NumberKind::kNone;
  if (dtype == DType::kBool) return NumberKind::kBool;
  if (dtype == DType::kComplex64 || dtype == DType::kComplex128) return NumberKind::kComplex;
  return IsRealFloat(dtype) || IsFloat8(dtype) ? NumberKind::kFloat : NumberKind::kInteger;
}

Tensor ConvertInput(std::string_view name, const Tensor& value, DType dtype) {
  if (value.dtype() == dtype || dtype == DType::kInvalid) return value;
  // An empty list has no dtype of its own.
  if (value.elements() == 0) return {dtype, value.shape()};
  const NumberKind kind = KindOf(value.dtype());
  Require(kind != NumberKind::kNone && kind <= KindOf(dtype), "input '", name, "' must be ", NumPyName(dtype),
          " but is ", NumPyName(value.dtype()), value.shape(), "; convert it first");
  Tensor converted = CastTo(dtype, value);
  // Wrapping around changes a number by far more than a double's rounding does.
  if (KindOf(dtype) == NumberKind::kInteger) {
    Require(std::ranges::equal(CastTo(DType::kDouble, converted).span<double>(),
                               CastTo(DType::kDouble, value).span<double>()),
            "input '", name, "' has values that do not fit in ", dtype);
  }
  return converted;
}

}  // namespace runnel
