#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontends/cli/commands.h"
#include "frontends/cli/outputs.h"
#include "runnel/model.h"
#include "runnel/session.h"
#include "tensor/tensor.h"

namespace runnel {

namespace proto {
class StepStats;
}
class TablesJob;

// A model, loaded here, on a device or on a cluster, with the inputs and output files that the command line
// gave it.
class Job {
 public:
  // Each step also runs the nodes in `targets`, which needs a cluster.
  explicit Job(const ModelArguments& arguments, std::vector<std::string> targets = {});
  ~Job();

  // With `trace`, the step is traced into it.
  std::vector<Tensor> Step(proto::StepStats* trace = nullptr) const;
  // The same, traced into the file of --trace if there is one.
  std::vector<Tensor> StepAndSaveTrace() const;

  // Each handles its own share of the outputs: those with a file, and those without.
  void Save(const std::vector<Tensor>& outputs) const;
  void Print(const std::vector<Tensor>& outputs, bool as_json) const;

  const std::vector<std::string>& output_names() const { return output_names_; }
  // Only with a target.
  const v1::Session& session() const { return *session_; }

 private:
  NamedArrays Named(const std::vector<Tensor>& outputs) const;
  void Load(const ModelArguments& arguments, const std::optional<std::string>& config);

  std::unique_ptr<v1::Model> model_;
  std::unique_ptr<v1::Session> session_;
  std::unique_ptr<TablesJob> tables_;
  std::chrono::milliseconds timeout_{0};
  v1::Tensors inputs_;
  OutputFiles output_files_;
  std::vector<std::string> output_names_;
  std::vector<std::string> targets_;
  std::string trace_file_;
};

}  // namespace runnel
