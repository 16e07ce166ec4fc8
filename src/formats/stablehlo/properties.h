#pragma once

#include <string_view>
#include <vector>

namespace runnel::stablehlo {

// The names of a VHLO op's attributes, such as those of "gather_v2", in the order of the bytecode, which
// holds only their values. Empty for an op whose attributes Runnel does not read.
std::vector<std::string_view> PropertyNames(std::string_view versioned_op);

}  // namespace runnel::stablehlo
