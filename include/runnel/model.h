#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runnel/signature.h"

namespace runnel::v1 {

struct ModelOptions {
  // Which of a SavedModel's graphs to take. By default the only one, or the one tagged "serve".
  std::vector<std::string> tags = {};
  // By default "serving_default", or the only one.
  std::string signature = {};
  // What each step feeds. By default the signature's inputs, or the placeholders that `outputs` need. A dtype
  // counts where the model declares none. A shape narrows the model's, which lets more be worked out ahead.
  std::optional<std::vector<TensorSpec>> inputs = {};
  // What each step returns. By default the signature's outputs.
  std::vector<std::string> outputs = {};
  // The prefix of a checkpoint to restore, in place of a SavedModel's own.
  std::string checkpoint = {};
  // A ConfigProto, as text or serialised. Thread counts apply to the whole process.
  std::optional<std::string> config = {};
  // "cpu" or "hexagon".
  std::string device = "cpu";
};

// A model that is optimised to compute one set of outputs in this process. It owns its variables.
// Any threads may call its methods at once. Moving and destroying it are for one thread alone.
class RUNNEL_API Model {
 public:
  // `path` is a SavedModel's folder, or a GraphDef or a MetaGraph in binary or text form.
  static Result<Model> Load(const std::string& path, const ModelOptions& options = {}) noexcept;

  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  // What Run takes and gives, in the order of the options.
  const Signature& signature() const noexcept;

  // `inputs` must hold each of the signature's inputs, and nothing else. They are read in place, unless the
  // step could store one in a variable or a table. If `step_stats` is given, it gets a serialised StepStats.
  Result<Tensors> Run(const Tensors& inputs, std::string* step_stats = nullptr) const noexcept;

  // Frees the model when the steps that are running have ended. Later ones are CANCELLED. Outputs stay valid.
  void Close() noexcept;

 private:
  struct State;
  explicit Model(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace runnel::v1
