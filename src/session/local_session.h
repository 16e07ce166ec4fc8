#pragma once

#include <map>
#include <mutex>

#include "formats/session_config.h"
#include "session/local_partial_run.h"
#include "session/model_parts.h"
#include "session/session.h"

namespace runnel {

// A session in this process, on one CPU device. Most only ever read their variables once these are restored,
// so a step that changes no state takes them for constants. If another step then may change some, those plans
// are dropped, and the session does so no more.
class LocalSession : public ClientSession {
 public:
  LocalSession(GraphSpec graph, SessionConfig config);
  ~LocalSession() override;

  void Extend(GraphSpec more) override;
  std::vector<Tensor> Run(const StepRequest& request, std::vector<Tensor> feeds,
                          const proto::RunOptions& options, proto::RunMetadata* metadata) override;
  std::string BeginPartialRun(const StepRequest& whole) override;
  std::vector<Tensor> RunPart(const std::string& handle, const StepRequest& part,
                              std::vector<Tensor> feeds) override;
  std::vector<proto::DeviceAttributes> ListDevices() override;
  void Close() final;

 private:
  struct PlannedStep {
    std::vector<DType> feed_types;
    std::vector<PartialShape> feed_shapes;
    bool may_change_state = false;
    bool has_frozen_variables = false;
    // The second is for feeds that break their declared shapes, which TensorFlow allows.
    std::shared_ptr<const Program> programs[2];
  };
  struct Ticket {
    std::shared_ptr<LocalDevice> local;
    std::shared_ptr<const Program> program;
    // Set for a step that may change state.
    std::shared_ptr<void> writing;
  };

  Ticket Prepare(const StepRequest& request, const std::vector<Tensor>& feeds);
  // These need the lock.
  SessionGraph& OpenGraph();
  LocalPlan Plan(const StepRequest& request);
  std::shared_ptr<void> BeginWriting();

  const SessionConfig config_;
  Cancellation closing_;
  std::mutex mutex_;
  // Both are null once it is closed.
  std::unique_ptr<SessionGraph> graph_;
  std::shared_ptr<LocalDevice> local_ = std::make_shared<LocalDevice>();
  std::map<std::string, PlannedStep> steps_;
  bool freezes_variables_;
  // The steps under way that may change state.
  const std::shared_ptr<std::atomic<int>> writers_ = std::make_shared<std::atomic<int>>();
  std::map<std::string, std::shared_ptr<LocalPartialRun>> partial_runs_;
  int64_t partial_runs_made_ = 0;
};

}  // namespace runnel
