#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "cluster/collectives/group_leader.h"
#include "cluster/collectives/step_sequences.h"
#include "cluster/transport/cluster.h"
#include "cluster/worker/step_table.h"

namespace runnel {

inline constexpr std::string_view kCollectivesService = "/runnel.Collectives/";

// A task's part in agreeing on collectives, as leader and as follower. Thread-safe, and it must be owned by a
// shared_ptr.
class CollectiveService : public std::enable_shared_from_this<CollectiveService> {
 public:
  // `leader` is the server's collective_group_leader, which may be empty. Throws if it is no task's name.
  CollectiveService(std::string own_task, const std::string& leader, std::shared_ptr<StepTable> steps,
                    std::shared_ptr<RpcClient> rpc);

  void AddMethods(RpcServer::Methods& methods);

  StepSequences& sequences() { return sequences_; }
  const GroupLeader& own_leader() const { return *leader_; }
  RpcClient& rpc() const { return *rpc_; }

  // The server's leader, or else the session's, or else this task.
  std::string LeaderFor(const std::string& sessions_leader, const Cluster& cluster) const;
  // As RpcClient::Call, to one of this class's methods on `task`, which may be this one. Tasks start in any
  // order, so until some leader has answered, one that is down is waited for.
  void AskLeader(const std::shared_ptr<const Cluster>& cluster, const std::string& task,
                 const std::string& method, const grpc::ByteBuffer& request,
                 const std::shared_ptr<Cancellation>& cancellation, const RpcClient::Done& done);
  // For a follower whose sequence would not issue one.
  void AskForStepId(int64_t key, const std::shared_ptr<const Cluster>& cluster, const std::string& leader,
                    const std::shared_ptr<Cancellation>& cancellation,
                    const std::function<void(const Status& status, int64_t step_id)>& done);

 private:
  using Method = void (CollectiveService::*)(const Call& call);
  static const std::map<std::string, Method, std::less<>>& Methods();

  void CompleteGroup(const Call& call);
  void CompleteInstance(const Call& call);
  void GetStepSequence(const Call& call);
  void RollCall(const Call& call);
  void FailStep(const Call& call);
  void RefuseUnlessLeader() const;

  const std::string own_task_;
  const std::string configured_leader_;
  const std::shared_ptr<StepTable> steps_;
  const std::shared_ptr<RpcClient> rpc_;
  const std::shared_ptr<GroupLeader> leader_ = std::make_shared<GroupLeader>();
  StepSequences sequences_;
  std::atomic<bool> has_reached_leader_{false};
};

}  // namespace runnel
