#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "cluster/collectives/group.h"
#include "cluster/collectives/schedules/runner.h"
#include "cluster/transport/task_rendezvous.h"

namespace runnel {

// One member's messages in one collective. Thread-safe, and it must be owned by a shared_ptr.
class MemberLinks : public Links, public std::enable_shared_from_this<MemberLinks> {
 public:
  // Each key follows `prefix`. `node` is for messages.
  MemberLinks(std::shared_ptr<const Group> group, StepPorts ports, std::string node, std::string prefix,
              std::shared_ptr<Cancellation> cancellation)
      : group_(std::move(group)),
        ports_(std::move(ports)),
        node_(std::move(node)),
        prefix_(std::move(prefix)),
        cancellation_(std::move(cancellation)) {}

  void Send(int peer, const std::string& key, Tensor elements, StatusCallback taken) override;
  void Receive(int peer, const std::string& key, Tensor place, Rendezvous::Received done) override;

  // The devices that have yet to send something, or else to take it.
  std::vector<std::string> Awaited() const;

 private:
  struct Peer {
    TransferEdge edge;
    int64_t receives = 0;
    int64_t sends = 0;
  };

  std::string KeyOf(int sender, int receiver, const std::string& key) const;
  Peer& Count(int peer, int64_t Peer::*what, int64_t change);

  const std::shared_ptr<const Group> group_;
  const StepPorts ports_;
  const std::string node_;
  const std::string prefix_;
  const std::shared_ptr<Cancellation> cancellation_;
  mutable std::mutex mutex_;
  std::map<int, Peer> peers_;
};

}  // namespace runnel
