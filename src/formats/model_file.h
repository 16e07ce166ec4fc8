#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/spec.h"
#include "tensor/handles.h"

namespace runnel {

struct SignatureTensor {
  // Empty for a sparse or composite tensor, which has no one name.
  std::string tensor_name;
  TensorSpec spec;
};

struct ModelSignature {
  std::map<std::string, SignatureTensor> inputs;
  std::map<std::string, SignatureTensor> outputs;
};

// Feed a checkpoint's prefix to `filename_tensor`, and run `restore_op` or fetch `save_tensor`.
struct ModelSaver {
  std::string filename_tensor;
  std::string restore_op;
  std::string save_tensor;
};

// A model file of any kind, in one form.
struct ModelFile {
  enum class Kind { kGraphDef, kMetaGraph, kSavedModel };

  Kind kind = Kind::kGraphDef;
  GraphSpec graph;
  std::string tensorflow_version;
  std::vector<std::string> tags;
  // Without the init-op and train-op entries.
  std::map<std::string, ModelSignature> signatures;
  std::optional<ModelSaver> saver;
  // The prefix of a SavedModel's own checkpoint; empty if it has none.
  std::string checkpoint;
  // Nodes to run once after the restore.
  std::vector<std::string> init_ops;
  // Tensor name to file path, to feed to the restore and init ops.
  std::map<std::string, std::string> assets;
};

// Reads a SavedModel folder (or its saved_model.pb), a GraphDef or a MetaGraph, binary or text. Of a
// SavedModel's graphs it takes the one with exactly `tags`; with none given, the only one or else the
// one tagged "serve". Throws an Error that names the file. `meta_graph` gets a SavedModel's chosen
// MetaGraphDef, serialised.
ModelFile ReadModelFile(const std::string& path, const std::vector<std::string>& tags = {},
                        std::string* meta_graph = nullptr);

// As a GraphDef, in text form if the name ends in .pbtxt. The file appears whole or not at all.
void WriteGraphFile(const std::string& path, const GraphSpec& graph);

}  // namespace runnel
