#pragma once

#include <string>
#include <vector>

#include "session/model_interface.h"
#include "tensor/tensor.h"

namespace runnel {

// The steps' worth of inputs that the values of --calibrate hold, each in the order of `inputs`, whose shapes
// are known. An input that none names keeps its value from `fed`, which may be shorter than `inputs`.
std::vector<std::vector<Tensor>> ReadSamples(const std::vector<ModelPort>& inputs, std::vector<Tensor> fed,
                                             const std::vector<std::string>& assignments);

}  // namespace runnel
