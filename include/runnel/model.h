#pragma once

// Runs a model in this process. It is loaded once, and its signatures share its variables and tables.

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "runnel/signature.h"

namespace runnel::v1 {

struct ModelOptions {
  // Which of a SavedModel's graphs to take. By default the only one, or the one tagged "serve".
  std::vector<std::string> tags = {};
  // What a run computes unless it names another. By default "serving_default", or the only one.
  std::string signature = {};
  // With `inputs` or `outputs`, the model runs that one step and has no other signatures.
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
  // "float32", "bfloat16" or "int8": the numbers in which products with constant weights are computed. By
  // default float32, unless `config` asks for bfloat16. Inputs and outputs keep their dtypes.
  std::string precision = {};
  // For int8: inputs of the default signature, from which the ranges of activations are learnt. Without any,
  // only matrix products and pointwise convolutions run in int8.
  std::vector<Tensors> calibration = {};
};

struct RunOptions {
  // A key of Model::signatures. By default the one that the model was loaded with.
  std::string signature = {};
  // A step that computes or waits for longer ends with DEADLINE_EXCEEDED. Zero leaves it to the `config`.
  std::chrono::milliseconds timeout = {};
  // A stop request, from any thread, ends the step with CANCELLED.
  std::stop_token stop = {};
};

// Any threads may call its methods at once. Moving and destroying it are for one thread alone.
class RUNNEL_API Model {
 public:
  // `path` is a SavedModel's folder, or a GraphDef or a MetaGraph in binary or text form. The default
  // signature is compiled now, and any other in its first run.
  static Result<Model> Load(const std::string& path, const ModelOptions& options = {}) noexcept;

  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  // What a run takes and gives by default, in the order of the options. It is empty if the model has several
  // signatures and none is the default.
  const Signature& signature() const noexcept;
  // What a run may name, by key.
  const std::map<std::string, Signature>& signatures() const noexcept;
  // For a precision other than float32, some lines of text: which of the default signature's products run in
  // it, and how far each output lies from float32's on the calibration samples.
  const std::string& precision_report() const noexcept;

  // `inputs` must hold each of the signature's inputs, and nothing else. They are read in place, unless the
  // step could store one in a variable or a table. If `step_stats` is given, it gets a serialised StepStats.
  Result<Tensors> Run(const Tensors& inputs, std::string* step_stats = nullptr) const noexcept;
  Result<Tensors> Run(const Tensors& inputs, const RunOptions& options,
                      std::string* step_stats = nullptr) const noexcept;

  // Runs on Runnel's threads, and returns at once unless inter_op_parallelism_threads is negative. Unless the
  // status is an error, `done` is called once; it must neither throw nor wait for another run. The memory
  // behind a view must stay as it is until then, but the model may be closed or destroyed.
  Status Start(Tensors inputs, std::function<void(Result<Tensors> outputs)> done,
               const RunOptions& options = {}) const noexcept;

  // Frees the model when the steps that are running have ended. Later ones are CANCELLED. Outputs stay valid.
  void Close() noexcept;

 private:
  struct State;
  explicit Model(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace runnel::v1
