#pragma once

#include <string>

namespace runnel {

// Gives an open file the mode and access control list of the file at `model`, and its owner and group where
// this process may. `path` is for messages.
void TakePermissions(const std::string& model, int descriptor, const std::string& path);

}  // namespace runnel
