#pragma once

#include "base/error.h"
#include "tensor/dispatch.h"

namespace runnel {

// What the reader and the writer take a tensor's elements, or their parts, for.
using JsonTypes = Join<RealTypes, Types<bool, std::string>>;

inline bool HasTwoParts(DType dtype) { return dtype == DType::kComplex64 || dtype == DType::kComplex128; }

inline DType JsonElementType(DType dtype) {
  if (HasTwoParts(dtype)) return dtype == DType::kComplex64 ? DType::kFloat : DType::kDouble;
  if (dtype == DType::kString || (IsPlain(dtype) && dtype <= DType::kUInt64)) return CodeDType(dtype);
  throw Unimplemented("JSON cannot hold a tensor of ", dtype, "; cast it in the model, or send it in binary");
}

}  // namespace runnel
