#pragma once

#include <string>

#include "tensor/tensor.h"

namespace runnel {

// NumPy's .npy files. Strings are `S` arrays, so one that ends in a NUL is refused. Errors name the file.
Tensor ReadNpy(const std::string& path);
void WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace runnel
