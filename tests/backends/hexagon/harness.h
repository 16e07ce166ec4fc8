#pragma once

#include <string>
#include <vector>

#include "backends/hexagon/destinations/table_destination.h"
#include "support/graph_builder.h"

namespace runnel::test {

bool HasHexagon();
// "cpu", and "hexagon" if its tools are installed.
std::vector<std::string> Devices();

// Its inputs are called in0, in1, ... and its outputs out0, out1, ...
Tables Lower(GraphBuilder& builder);

// By way of a file.
std::vector<Tensor> RunTables(const Tables& tables, const std::string& device,
                              const std::vector<Tensor>& inputs);

Tensor Padded(const Tensor& tensor);
// Seeded quint8 codes.
Tensor Codes(const Shape& shape, uint32_t seed);

}  // namespace runnel::test
