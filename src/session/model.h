#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "compiler/program.h"
#include "formats/model_file.h"
#include "session/model_interface.h"
#include "session/model_parts.h"

namespace runnel {

struct ModelOptions {
  // Takes the place of a SavedModel's own.
  std::string checkpoint;
  RewriteConfig rewrites = RewriteConfig::Default();
  // Prints `name: (Op): device` on stderr for each node that the outputs need.
  bool log_placement = false;
  // Refuses what TensorFlow's SINGLE_THREADED_EXECUTOR refuses.
  bool single_threaded = false;
  // A step that takes longer fails with DEADLINE_EXCEEDED. Zero means no limit.
  std::chrono::milliseconds timeout{0};
  // Takes the parts that it can run, if it is set.
  std::shared_ptr<const Destination> destination;
};

// A model that is loaded to compute one set of outputs. It owns its variables. Thread-safe.
class Model {
 public:
  // Restores the checkpoint and runs the init ops. UNIMPLEMENTED lists the missing ops of all three parts.
  Model(const ModelFile& file, ModelInterface interface, const ModelOptions& options);

  const ModelInterface& interface() const { return interface_; }

  // Inputs and outputs are in the order of the interface. The inputs' dtypes and shapes are checked.
  // No resource is left holding an input's elements, though an output may.
  std::vector<Tensor> Run(std::vector<Tensor> inputs, StepObserver* observer = nullptr) const;

 private:
  ModelInterface interface_;
  std::chrono::milliseconds timeout_;
  bool may_keep_inputs_ = false;
  LocalDevice local_;
  std::unique_ptr<Program> program_;
};

}  // namespace runnel
