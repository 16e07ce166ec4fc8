#pragma once

#include <string>

#include "graph/attrs.h"

namespace runnel {

// Bytes that are the same for two attributes of one kind exactly when their values are.
std::string AttrKey(const Attr& attr);

}  // namespace runnel
