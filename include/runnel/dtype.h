#pragma once

#include <cstdint>
#include <string>

#include "runnel/export.h"

namespace runnel::v1 {

// TensorFlow's DataType, with its numbers.
enum class DType : uint8_t {
  kInvalid,
  kFloat,
  kDouble,
  kInt32,
  kUInt8,
  kInt16,
  kInt8,
  kString,
  kComplex64,
  kInt64,
  kBool,
  kQInt8,
  kQUInt8,
  kQInt32,
  kBFloat16,
  kQInt16,
  kQUInt16,
  kUInt16,
  kComplex128,
  kHalf,
  kResource,
  kVariant,
  kUInt32,
  kUInt64,
  kFloat8E5M2,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E4M3B11FNUZ,
  kFloat8E5M2FNUZ,
  kInt4,
  kUInt4,
};

// TensorFlow's name, such as "float" or "int32".
RUNNEL_API std::string ToString(DType dtype);

// The dtype of a C++ type. Tensors of the other dtypes are made and read as bytes.
template <class T>
inline constexpr DType kDTypeOf = DType::kInvalid;
// clang-format off
template <> inline constexpr DType kDTypeOf<float> = DType::kFloat;
template <> inline constexpr DType kDTypeOf<double> = DType::kDouble;
template <> inline constexpr DType kDTypeOf<int8_t> = DType::kInt8;
template <> inline constexpr DType kDTypeOf<int16_t> = DType::kInt16;
template <> inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <> inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;
template <> inline constexpr DType kDTypeOf<uint8_t> = DType::kUInt8;
template <> inline constexpr DType kDTypeOf<uint16_t> = DType::kUInt16;
template <> inline constexpr DType kDTypeOf<uint32_t> = DType::kUInt32;
template <> inline constexpr DType kDTypeOf<uint64_t> = DType::kUInt64;
template <> inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <> inline constexpr DType kDTypeOf<std::string> = DType::kString;
// clang-format on

}  // namespace runnel::v1
