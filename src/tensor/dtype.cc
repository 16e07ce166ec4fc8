#include "tensor/dtype.h"

#include <array>

#include "base/error.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

constexpr std::array<std::string_view, 31> kNames = {"invalid",
                                                     "float",
                                                     "double",
                                                     "int32",
                                                     "uint8",
                                                     "int16",
                                                     "int8",
                                                     "string",
                                                     "complex64",
                                                     "int64",
                                                     "bool",
                                                     "qint8",
                                                     "quint8",
                                                     "qint32",
                                                     "bfloat16",
                                                     "qint16",
                                                     "quint16",
                                                     "uint16",
                                                     "complex128",
                                                     "half",
                                                     "resource",
                                                     "variant",
                                                     "uint32",
                                                     "uint64",
                                                     "float8_e5m2",
                                                     "float8_e4m3fn",
                                                     "float8_e4m3fnuz",
                                                     "float8_e4m3b11fnuz",
                                                     "float8_e5m2fnuz",
                                                     "int4",
                                                     "uint4"};

}  // namespace

std::string ToString(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return index < kNames.size() ? std::string(kNames[index]) : Cat("DataType(", index, ")");
}

std::optional<DType> ParseDType(std::string_view name) {
  for (size_t index = 1; index < kNames.size(); ++index) {
    if (kNames[index] == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

void ThrowUnsupportedDType(DType dtype) {
  throw Unimplemented("there is no kernel for dtype ", dtype, "; cast the inputs to another dtype");
}

}  // namespace runnel
