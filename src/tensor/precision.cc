#include "tensor/precision.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace runnel {
namespace {

constexpr std::array<std::string_view, 3> kPrecisionNames = {"float32", "bfloat16", "int8"};

}  // namespace

std::string_view ToString(Precision precision) { return kPrecisionNames[static_cast<size_t>(precision)]; }

Precision ParsePrecision(std::string_view name) {
  const auto* const found = std::ranges::find(kPrecisionNames, name);
  Require(found != kPrecisionNames.end(), "there is no precision '", name,
          "'; use float32, bfloat16 or int8");
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

}  // namespace runnel
