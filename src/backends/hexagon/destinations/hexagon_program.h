#pragma once

#include <string_view>

namespace runnel {

// The executor as a Hexagon program. It is empty if Runnel was built without the toolchain.
std::string_view HexagonProgram();

}  // namespace runnel
