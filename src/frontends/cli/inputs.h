#pragma once

// The values of --input and --input-bytes: JSON literals, .npy, .npz and .json files, and pipes.

#include <functional>
#include <string>
#include <vector>

#include "frontends/cli/commands.h"
#include "tensor/handles.h"

namespace runnel {

struct GivenInput {
  // As the input that the model declares, converted as Python would. Errors say where it came from.
  Tensor ValueFor(const TensorSpec& declared) const;

  // Empty for a lone array, which is for a model's only input.
  std::string name;
  // For messages.
  std::string source;
  // Of an array. Other values are read once the model has said what dtype and rank they have.
  Tensor array;
  std::function<Tensor(const TensorSpec& declared)> read;
};

std::vector<GivenInput> ReadGivenInputs(const ModelArguments& arguments);

// Gives a lone array the name of the model's only input. With `draws`, adds a seeded value for each of
// `needed` that is not given, and says so on stderr. `tensor_of` tells which names mean the same input.
void CompleteInputs(std::vector<GivenInput>& inputs, const std::vector<std::string>& needed, bool draws,
                    const std::function<std::string(const std::string& name)>& tensor_of);

}  // namespace runnel
