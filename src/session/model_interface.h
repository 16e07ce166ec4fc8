#pragma once

// Resolves what a user calls a model's inputs and outputs, keys of a signature or tensor names, to tensors.

#include <map>
#include <string>
#include <vector>

#include "formats/model_file.h"
#include "graph/graph.h"

namespace runnel {

// One input or output: what the user calls it, and the tensor that this stands for.
struct ModelPort {
  std::string name;
  std::string tensor;
  // What the model declares of it. The dtype is invalid if it says nothing.
  TensorSpec spec;
  // A signature may give one tensor several keys. As in TensorFlow, the last input that is fed counts.
  bool is_superseded = false;
  // It is a node with no outputs, which is only run. `tensor` is the node's name.
  bool is_node = false;
};

struct ModelInterface {
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  // The chosen signature's key for each of its input nodes, for messages.
  std::map<std::string, std::string> input_keys;

  const std::string& NameOfInput(const std::string& node) const {
    const auto key = input_keys.find(node);
    return key != input_keys.end() ? key->second : node;
  }
};

// With no `key` it is serving_default or the only one, or else null. An unknown key is NOT_FOUND.
const ModelSignature* ChooseSignature(const ModelFile& file, const std::string& key);

enum class Outputs : uint8_t { kTensors, kTensorsOrNodes, kNone };

// Each name is a key of the signature or a tensor name; an unknown one is NOT_FOUND, with the near ones.
// With no `signature`, it takes serving_default or the only one. With no `outputs`, all of the signature's.
ModelInterface ChooseInterface(const ModelFile& file, const std::string& signature,
                               const std::vector<std::string>& inputs,
                               const std::vector<std::string>& outputs, Outputs kind = Outputs::kTensors);

// All the signature's inputs if its own outputs are wanted, and else the placeholders that `outputs` need
// besides `fed`.
std::vector<std::string> ListInputs(const ModelFile& file, const std::string& signature,
                                    const std::vector<std::string>& outputs,
                                    const std::vector<std::string>& fed = {});

// Whether it is a placeholder with no default.
bool MustBeFed(const Node& node);

// Throws INVALID_ARGUMENT unless `value` has the declared dtype and shape.
void CheckInput(const ModelPort& input, const Tensor& value);

// A graph's placeholders, and the nodes with an output that nothing reads, as its likely interface.
ModelInterface GuessInterface(const GraphSpec& graph);

}  // namespace runnel
