#pragma once

#include <map>
#include <mutex>
#include <set>

#include "base/file_access.h"
#include "cluster/master/partial_run.h"
#include "cluster/master/roster.h"
#include "cluster/master/step_run.h"
#include "compiler/plan_cache.h"

namespace runnel {

// What a server gives the sessions that it is master of.
struct MasterHost {
  Cluster cluster;
  proto::ConfigProto defaults;
  FileAccess files;
  std::shared_ptr<WorkerClient> workers;
};

// A client's session: its graph, its tasks, and the steps that they hold for it. Thread-safe. The methods
// that take a Cancellation& may wait for other tasks.
class MasterSession : public std::enable_shared_from_this<MasterSession> {
 public:
  struct Callable {
    std::shared_ptr<const RegisteredStep> step;
    proto::RunOptions options;
  };

  // `target` is the address under which the client knows this server.
  MasterSession(const MasterHost& host, const proto::ConfigProto& config, const std::string& target);

  const std::string& handle() const { return handle_; }
  // Fires when the session closes, or the time is up. A `timeout_ms` of 0 stands for the session's own.
  std::shared_ptr<Cancellation> Limit(const std::shared_ptr<ServerCall>& call, int64_t timeout_ms = 0) const;

  // `version` is the graph's before the call, or -1 for the first nodes. Returns the new version.
  int64_t Extend(GraphSpec more, int64_t version, const std::shared_ptr<Cancellation>& cancellation);
  std::vector<proto::DeviceAttributes> ListDevices(Cancellation& cancellation);
  void Close();
  // Keeps a task that no step needs for a long time from taking the session for abandoned.
  void RemindTasks();

  // Null unless Prepare has made it and it is still cached. The workers drop a step's graphs once it has been
  // evicted and no run, callable or partial run holds it.
  std::shared_ptr<const RegisteredStep> FindStep(const StepRequest& request,
                                                 const proto::DebugOptions& debug) const;
  std::shared_ptr<const RegisteredStep> Prepare(const StepRequest& request, const proto::DebugOptions& debug,
                                                Cancellation& cancellation);

  // Throws, or calls `done` as RunParts does. It waits on the calling thread only if RunWaits.
  void Run(std::shared_ptr<const RegisteredStep> step, std::vector<Tensor> feeds,
           const proto::RunOptions& options, std::shared_ptr<Cancellation> cancellation, StepDone done);
  static bool RunWaits(const proto::RunOptions& options) {
    return options.trace_level() != proto::RunOptions::NO_TRACE;
  }

  // An unknown handle is INVALID_ARGUMENT to find, and no error to remove.
  int64_t AddCallable(Callable callable);
  std::shared_ptr<const Callable> FindCallable(int64_t handle) const;
  void RemoveCallable(int64_t handle);
  std::string AddPartialRun(std::shared_ptr<const RegisteredStep> step);
  std::shared_ptr<PartialRun> FindPartialRun(const std::string& handle) const;
  void RemovePartialRun(const std::string& handle);

 private:
  std::unique_lock<std::timed_mutex> LockSetup(Cancellation& cancellation);
  // These need the set-up lock.
  std::vector<PlacedDevice> JoinTasks(Cancellation& cancellation);
  std::shared_ptr<RegisteredStep> NewStep() const;
  void Register(StepPlan plan, const proto::DebugOptions& debug, RegisteredStep& step,
                Cancellation& cancellation);

  void DumpForDebugger(const RegisteredStep& step, const proto::DebugOptions& debug, int64_t session_run,
                       int64_t step_run) const;
  void Start(StepCall call, const std::shared_ptr<Cancellation>& cancellation, StepDone done);
  StepResult RunTraced(StepCall call, const std::shared_ptr<Cancellation>& cancellation);

  const std::string handle_;
  const proto::ConfigProto config_;
  const FileAccess files_;
  const std::shared_ptr<WorkerClient> workers_;
  const std::shared_ptr<const Cluster> cluster_;
  const std::string group_leader_;
  const std::shared_ptr<Cancellation> closed_ = std::make_shared<Cancellation>();
  std::atomic<int64_t> runs_{0};

  // Held while the graph grows or a step is prepared, which warm steps never wait for.
  std::timed_mutex setup_mutex_;
  SessionGraph graph_;
  Roster roster_;
  int64_t version_ = -1;
  // The devices on which some graph stays registered until the session ends.
  std::set<std::string> held_devices_;
  PlanCache<RegisteredStep> steps_;

  mutable std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<const Callable>> callables_;
  std::map<std::string, std::shared_ptr<PartialRun>> partial_runs_;
  int64_t callables_made_ = 0;
  int64_t partial_runs_made_ = 0;
};

}  // namespace runnel
