#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

// A variant of this type has a serialised CompressedElement as its metadata.
inline constexpr std::string_view kCompressedElement = "tensorflow.data.CompressedElement";

std::string CompressElement(const std::vector<Tensor>& components);
// Damage is DATA_LOSS.
std::vector<Tensor> UncompressElement(std::string_view bytes);

}  // namespace runnel
