#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "formats/model_file.h"
#include "session/model.h"

namespace runnel {

namespace proto {
class StepStats;
}
class ClientSession;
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
  void Print(const std::vector<Tensor>& outputs) const;

  const ModelInterface& interface() const { return interface_; }
  const std::optional<ModelSaver>& saver() const { return saver_; }
  // Only with a target.
  ClientSession& session() const { return *session_; }

 private:
  ModelInterface interface_;
  std::optional<ModelSaver> saver_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<ClientSession> session_;
  std::unique_ptr<TablesJob> tables_;
  std::chrono::milliseconds timeout_{0};
  std::vector<Tensor> inputs_;
  std::vector<std::string> output_files_;
  std::vector<std::string> targets_;
  std::string trace_file_;
};

}  // namespace runnel
