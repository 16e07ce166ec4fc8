#include "cluster/rpc/gate/gate.h"

#include <unistd.h>

#include "cluster/rpc/gate/socket_owner.h"

namespace runnel {
namespace {

// The flag replaces the default, so a first use of it must name the cluster too.
std::string Remedy(const Access& access, const IpAddress& peer) {
  return access.ranges ? "add that to its --allow-from" : Cat("start it with --allow-from cluster,", peer);
}

}  // namespace

Gate::Gate(Access access)
    : access_(std::move(access)), hosts_(std::make_shared<ClusterHosts>(access_.known_addresses)) {}

std::optional<Status> Gate::Judge(const AcceptedConnection& connection) const {
  const IpAddress& peer = connection.peer.ip;
  if (access_.ranges && access_.ranges->Contains(peer)) return Status();
  if (!access_.admits_cluster)
    return PermissionDenied("this task takes no calls from ", peer, "; ", Remedy(access_, peer)).status();
  if (!IsFromThisHost(peer, connection.own.ip))
    return hosts_->Has(peer) ? std::optional(Status()) : std::nullopt;
  const std::optional<uid_t> user = OwnerOfSocket(connection.peer, connection.own);
  if (user == geteuid() || user == uid_t{0}) return Status();
  return PermissionDenied("on its own host this task takes calls only from its own user and root, not from ",
                          user ? Cat("user ", *user) : "an unknown user", " at ", peer,
                          "; to let in every user there, ", Remedy(access_, peer))
      .status();
}

void Gate::JudgeByName(const IpAddress& peer, bool acts_as_task, StatusCallback done) const {
  hosts_->Ask(
      peer, acts_as_task,
      [peer, remedy = Remedy(access_, peer), done = std::move(done)](ClusterHosts::Answer answer) {
        if (answer == ClusterHosts::Answer::kMember) return done({});
        const std::string cause = Cat("this task takes no calls from ", peer, ", which is not ");
        done(answer == ClusterHosts::Answer::kStranger
                 ? PermissionDenied(cause, "a host of its cluster; ", remedy).status()
                 : Unavailable(cause, "an address of its cluster's names so far; wait for DNS, or ", remedy)
                       .status());
      });
}

}  // namespace runnel
