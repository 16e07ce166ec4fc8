#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

// NumPy's .npz files, which are zip archives of .npy files, compressed or not. Damage is DATA_LOSS.
inline bool IsNpz(std::string_view bytes) { return bytes.starts_with("PK"); }
NamedArrays ParseNpz(std::string bytes);
std::string SerializeNpz(const NamedArrays& arrays);

}  // namespace runnel
