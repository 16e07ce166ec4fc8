#pragma once

#include <optional>

#include "base/cancellable.h"
#include "cluster/rpc/gate/cluster_hosts.h"
#include "cluster/rpc/gate/tcp_listener.h"
#include "cluster/transport/access.h"

namespace runnel {

// Decides by address and user whom a task lets in, as Access describes it. Thread-safe.
class Gate {
 public:
  explicit Gate(Access access);
  ~Gate() { Stop(); }

  const Access& access() const { return access_; }

  // The verdict on a new connection, or nothing if the cluster's names must be looked up for it. It asks the
  // kernel but not the network, and throws if the kernel cannot tell.
  std::optional<Status> Judge(const AcceptedConnection& connection) const;
  // For a connection that Judge left open. The refusal is UNAVAILABLE while DNS may be behind. That is
  // assumed of a caller that `acts_as_task`, so that a restarted pod does not end its job.
  void JudgeByName(const IpAddress& peer, bool acts_as_task, StatusCallback done) const;
  // Ends the waits of JudgeByName.
  void Stop() const { hosts_->Stop(); }

 private:
  const Access access_;
  const std::shared_ptr<ClusterHosts> hosts_;
};

}  // namespace runnel
