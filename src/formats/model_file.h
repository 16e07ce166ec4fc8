#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/spec.h"
#include "tensor/handles.h"

namespace runnel {

struct SignatureTensor {
  std::string tensor_name;
  TensorSpec spec;
};

// A sparse or ragged tensor has a key for each of its parts, such as "rows.values" and "rows.row_splits".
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
  // The folder in which a SavedModel with variables should have had one.
  std::string missing_checkpoint;
  // Nodes to run once after the restore.
  std::vector<std::string> init_ops;
  // Tensor name to file path, to feed to the restore and init ops.
  std::map<std::string, std::string> assets;
};

// Reads a SavedModel's folder (or its saved_model.pb, or the newest in a folder of versions), a GraphDef or a
// MetaGraph, binary or text. Of a SavedModel's graphs it takes the one with exactly `tags`, where {""} asks
// for one with none. By default it takes the only one, or the one tagged "serve", or else an untagged one.
// Throws an Error that names the file. `meta_graph` gets a SavedModel's chosen MetaGraphDef, serialised.
ModelFile ReadModelFile(const std::string& path, const std::vector<std::string>& tags = {},
                        std::string* meta_graph = nullptr);

// As a GraphDef, in text form if the name ends in .pbtxt. The file appears whole or not at all.
void WriteGraphFile(const std::string& path, const GraphSpec& graph);

}  // namespace runnel
