#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runnel/tensor.h"

namespace runnel::v1 {

// What a model declares of an input or an output.
struct TensorSpec {
  // A key of the signature, or a tensor's name in the graph, such as "dense/Relu:0".
  std::string name;
  // kInvalid if it is not declared.
  DType dtype = DType::kInvalid;
  // A size that may vary is -1. With no value, so may the rank.
  std::optional<Tensor::Shape> shape = {};
};

struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

// The signatures of a SavedModel or a MetaGraph, by key. It loads no variables and runs nothing.
RUNNEL_API Result<std::map<std::string, Signature>> ReadSignatures(
    const std::string& path, const std::vector<std::string>& tags = {}) noexcept;

}  // namespace runnel::v1
