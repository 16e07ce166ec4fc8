#pragma once

// A model file that is loaded in this process. Its variables are restored once, and all its signatures and
// other steps share them. It imports each step by the model's own names, and leaves the rest to a
// LocalRunner. Thread-safe.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/model_file.h"
#include "session/local_runner.h"
#include "session/model_interface.h"

namespace runnel {

class Model {
 public:
  // Restores `checkpoint`, or else the model's own, and runs the init ops. If `only_steps` has any, no other
  // may be run, and the first is compiled now. UNIMPLEMENTED lists the missing ops of all these parts.
  // The samples are inputs of that first step, and serve every step that has its inputs.
  Model(ModelFile file, const std::string& checkpoint, SessionConfig config,
        std::span<const ModelInterface> only_steps = {}, Samples samples = {});

  const ModelFile& file() const { return file_; }
  LocalRunner& runner() { return runner_; }

  // Gives a step its samples. Call it before any step is planned, and before other threads have the model.
  void SetSamples(const ModelInterface& interface, Samples samples);
  // Compiles the step if need be.
  std::shared_ptr<const PlannedStep> Plan(const ModelInterface& interface);
  // Checks the inputs, which are in the order of the interface, and compiles the step if need be.
  LocalCall Prepare(const ModelInterface& interface, std::vector<Tensor> inputs);

 private:
  LocalPlan Import(const ModelInterface& interface, MissingOps missing) const;

  LocalRunner runner_;
  // A model of one step keeps its plan, and lets the file go.
  ModelFile file_;
  std::shared_ptr<const PlannedStep> sole_plan_;
  // They are kept so that a step which has to be compiled again gives the same answers.
  Samples samples_;
  std::vector<ModelPort> sampled_inputs_;
};

Error ModelClosed();

}  // namespace runnel
