#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/patch/editor.h"

namespace runnel {

// What the passes ask about constants, dtypes and names.

bool IsInteger(DType dtype);
bool IsRealFloat(DType dtype);

// The number that every element of a real or bool constant equals, signs of zero included. Empty if there is
// none.
std::optional<double> UniformValue(const Editor& editor, Endpoint value);

// Numbers as a tensor of an integer dtype.
Tensor IntTensor(DType dtype, const Shape& shape, const std::vector<int64_t>& values);

// The integers that shape inference has worked out in full, such as the shape of a placeholder.
std::optional<Tensor> InferredValue(const TensorFacts& facts, DType dtype);

// Runs a node's op once on these inputs, for that many outputs. It may touch no file.
std::vector<Tensor> EvaluateNode(const Node& node, const std::vector<Tensor>& inputs, int outputs);

// 0, 1, 2...
std::vector<int64_t> AxesInOrder(size_t rank);

// Whether `scope` opens the name, or follows a slash in it.
bool IsInScope(std::string_view name, std::string_view scope);

}  // namespace runnel
