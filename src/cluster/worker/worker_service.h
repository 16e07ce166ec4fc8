#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "cluster/rpc/graph_call.h"
#include "cluster/rpc/service.h"
#include "cluster/worker/pull_service.h"
#include "cluster/worker/run_graph_call.h"
#include "cluster/worker/session_table.h"
#include "proto/status.pb.h"

namespace runnel {

// tensorflow.WorkerService. It must be owned by a shared_ptr, which work in progress holds.
class WorkerService : public std::enable_shared_from_this<WorkerService> {
 public:
  // See SessionTable for `numa_nodes`.
  WorkerService(Cluster cluster, FileAccess files, std::vector<int> numa_nodes,
                const proto::ConfigProto& config, std::shared_ptr<Peers> peers);

  void AddMethods(RpcServer::Methods& methods);
  // Cancels every step.
  void Stop() { steps().CleanAll(); }

  void ExpireIdle(std::chrono::duration<double> limit);
  void Describe(status::TaskStatus& response) const;

  const std::string& task() const { return task_; }
  uint64_t incarnation() const { return parts_.incarnation; }
  StepTable& steps() const { return *parts_.steps; }
  const std::shared_ptr<StepTable>& shared_steps() const { return parts_.steps; }
  // The devices of an eager context, and how the wire lists them.
  std::shared_ptr<const Device> NewDevices(const Cluster& cluster, bool is_isolated) const;
  void DescribeDevices(const Device& first,
                       google::protobuf::RepeatedPtrField<proto::DeviceAttributes>& list) const;
  const std::shared_ptr<CollectiveService>& collectives() const { return parts_.collectives; }
  // RunGraph and CleanupGraph, as this task's own master calls them. The first works on the calling thread
  // until the graph must wait.
  void StartGraph(GraphCall call, std::shared_ptr<Cancellation> cancellation, GraphDone done);
  void CleanStep(int64_t step_id) { steps().Clean(step_id); }

 private:
  // Each answers its call, now or later, or throws.
  void GetStatus(const Call& call);
  void CreateWorkerSession(const Call& call);
  void DeleteWorkerSession(const Call& call);
  void RegisterGraph(const Call& call);
  void DeregisterGraph(const Call& call);
  void RunGraph(const Call& call);
  void CleanupGraph(const Call& call);
  void CleanupAll(const Call& call);
  void Logging(const Call& call);
  void Tracing(const Call& call);

  // Null, with the reason in `status`, if the request names an unknown session.
  template <class Request>
  std::shared_ptr<WorkerSession> SessionOf(const Request& request,
                                           const std::shared_ptr<const Caller>& caller, Status& status) const;
  void EndSessions(SessionTable::Sessions sessions);

  const std::string task_;
  const std::shared_ptr<Peers> peers_;
  const WorkerParts parts_;
  const std::shared_ptr<PullService> pulls_;
  SessionTable sessions_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::atomic<int64_t> graphs_run_{0};
};

}  // namespace runnel
