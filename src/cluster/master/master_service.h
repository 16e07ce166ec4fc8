#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "cluster/master/master_session.h"
#include "cluster/rpc/idleness.h"
#include "cluster/rpc/recent_ids.h"
#include "cluster/rpc/service.h"

namespace runnel {

// tensorflow.MasterService. It must be owned by a shared_ptr, which work in progress holds.
class MasterService : public std::enable_shared_from_this<MasterService> {
 public:
  explicit MasterService(MasterHost host) : host_(std::move(host)) {}

  void AddMethods(RpcServer::Methods& methods);
  // Closes the sessions that have had no call and no connected client for `limit`, and tells the tasks of the
  // others that those live on.
  void ExpireIdle(std::chrono::duration<double> limit);

 private:
  struct Entry {
    std::shared_ptr<MasterSession> session;
    Idleness idleness;
  };

  // Each answers its call, now or later, or throws.
  void CreateSession(const Call& call);
  void ExtendSession(const Call& call);
  void PartialRunSetup(const Call& call);
  void RunStep(const Call& call);
  void CloseSession(const Call& call);
  void ListDevices(const Call& call);
  void Reset(const Call& call);
  void MakeCallable(const Call& call);
  void RunCallable(const Call& call);
  void ReleaseCallable(const Call& call);

  void StartStep(const Call& call, const proto::RunStepRequest& request, ReceivedTensors& fed);
  // Both throw ABORTED.
  std::shared_ptr<MasterSession> FindSession(ServerCall& call, const std::string& handle);
  void RefuseRepeat(int64_t request_id);

  const MasterHost host_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> sessions_;
  RecentIds requests_;
};

}  // namespace runnel
