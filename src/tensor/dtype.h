#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tensor/float16.h"

namespace runnel {

// The values are those of TensorFlow's DataType. Others may occur in attributes, but not in a Tensor.
enum class DType : uint8_t {
  kInvalid = 0,
  kFloat = 1,
  kDouble = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kString = 7,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kQInt8 = 11,
  kQUInt8 = 12,
  kQInt32 = 13,
  kBFloat16 = 14,
  kQInt16 = 15,
  kQUInt16 = 16,
  kUInt16 = 17,
  kComplex128 = 18,
  kHalf = 19,
  kResource = 20,
  kVariant = 21,
  kUInt32 = 22,
  kUInt64 = 23,
  kFloat8E5M2 = 24,
  kFloat8E4M3FN = 25,
  kFloat8E4M3FNUZ = 26,
  kFloat8E4M3B11FNUZ = 27,
  kFloat8E5M2FNUZ = 28,
  kInt4 = 29,
  kUInt4 = 30,
};

// TensorFlow's names: "float", "int32", "half", "string".
std::string ToString(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

// Bytes of an element that memcpy can move; 0 for string, resource, variant and unknown types.
constexpr size_t PlainSize(DType dtype) {
  constexpr uint8_t kSizes[] = {0, 4, 8,  4, 1, 2, 1, 0, 8, 8, 1, 1, 1, 4, 2, 2,
                                2, 2, 16, 2, 0, 0, 4, 8, 1, 1, 1, 1, 1, 1, 1};
  const auto index = static_cast<size_t>(dtype);
  return index < sizeof(kSizes) ? kSizes[index] : 0;
}
constexpr bool IsPlain(DType dtype) { return PlainSize(dtype) != 0; }

// The 8-bit floats and the 4-bit integers, which are only moved and cast; see narrow.h.
constexpr bool IsNarrow(DType dtype) { return dtype >= DType::kFloat8E5M2 && dtype <= DType::kUInt4; }

// The integer dtype in which a quantised one is stored. Any other dtype is its own.
constexpr DType CodeDType(DType dtype) {
  switch (dtype) {
    case DType::kQInt8:
      return DType::kInt8;
    case DType::kQUInt8:
      return DType::kUInt8;
    case DType::kQInt16:
      return DType::kInt16;
    case DType::kQUInt16:
      return DType::kUInt16;
    case DType::kQInt32:
      return DType::kInt32;
    default:
      return dtype;
  }
}

// Elements of string, resource and variant tensors are std::string, ResourceHandle and Variant.
struct ResourceHandle;
class VariantValue;
using Variant = std::shared_ptr<VariantValue>;

// The complex types are added by tensor/complex.h, since <complex> is slow to compile.
template <class T>
inline constexpr DType kDTypeOf = DType::kInvalid;
// clang-format off
template <> inline constexpr DType kDTypeOf<float> = DType::kFloat;
template <> inline constexpr DType kDTypeOf<double> = DType::kDouble;
template <> inline constexpr DType kDTypeOf<Half> = DType::kHalf;
template <> inline constexpr DType kDTypeOf<BFloat16> = DType::kBFloat16;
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
template <> inline constexpr DType kDTypeOf<ResourceHandle> = DType::kResource;
template <> inline constexpr DType kDTypeOf<Variant> = DType::kVariant;
// clang-format on

}  // namespace runnel
