#pragma once

#include "support/op_harness.h"

namespace runnel::test {

inline Tensor Text(std::string_view text) { return Strings({}, {text}); }

}  // namespace runnel::test
