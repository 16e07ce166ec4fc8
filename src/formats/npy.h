#pragma once

#include <string>
#include <string_view>

#include "tensor/tensor.h"

namespace runnel {

// NumPy's .npy files. Strings are `S` arrays, so one that ends in a NUL is refused. Errors name the file.
Tensor ReadNpy(const std::string& path);
void WriteNpy(const std::string& path, const Tensor& tensor);

// The same for a file's bytes.
bool IsNpy(std::string_view bytes);
Tensor ParseNpy(std::string_view bytes);
std::string SerializeNpy(const Tensor& tensor);

}  // namespace runnel
