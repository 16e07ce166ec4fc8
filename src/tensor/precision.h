#pragma once

#include <cstdint>
#include <string_view>

namespace runnel {

// The numbers in which a float32 graph's products are computed.
enum class Precision : uint8_t { kFloat32, kBFloat16, kInt8 };

std::string_view ToString(Precision precision);
// Throws INVALID_ARGUMENT, with the names that there are.
Precision ParsePrecision(std::string_view name);

}  // namespace runnel
