#include "cluster/collectives/member_links.h"

#include <absl/strings/str_cat.h>

namespace runnel {

// Between Runnel's members a key has the form of an edge's, by which the mailbox knows whom to push it to.
std::string MemberLinks::KeyOf(int sender, int receiver, const std::string& key) const {
  if (group_->has_stock_member) return prefix_ + key;
  return absl::StrCat(sender, ";;", group_->members[receiver].device, ";", prefix_, key, ";0:0");
}

MemberLinks::Peer& MemberLinks::Count(int peer, int64_t Peer::*what, int64_t change) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = peers_.try_emplace(peer);
  if (is_new) {
    const Group::Member& member = group_->members[peer];
    entry->second.edge = {member.device, member.incarnation, group_->members[group_->seating.rank].device,
                          node_};
  }
  entry->second.*what += change;
  return entry->second;
}

void MemberLinks::Send(int peer, const std::string& key, Tensor elements, StatusCallback taken) {
  Count(peer, &Peer::sends, 1);
  ports_.mailbox->Put(KeyOf(group_->seating.rank, peer, key), std::move(elements),
                      [self = shared_from_this(), peer, taken = std::move(taken)](const Status& status) {
                        self->Count(peer, &Peer::sends, -1);
                        taken(status);
                      });
}

void MemberLinks::Receive(int peer, const std::string& key, Tensor place, Rendezvous::Received done) {
  const TransferEdge& edge = Count(peer, &Peer::receives, 1).edge;
  Rendezvous::Received finish = [self = shared_from_this(), peer, done = std::move(done)](Status status,
                                                                                          Tensor elements) {
    self->Count(peer, &Peer::receives, -1);
    done(std::move(status), std::move(elements));
  };
  std::string full_key = KeyOf(peer, group_->seating.rank, key);
  const std::string& address = group_->members[peer].address;
  if (address.empty()) return ports_.mailbox->Take(full_key, 0, *cancellation_, std::move(finish));
  ports_.inlets->Receive({group_->has_stock_member ? Wanted::kStockBuffer : Wanted::kBuffer, &edge, &address,
                          std::move(full_key), std::move(place), cancellation_.get(), std::move(finish)});
}

std::vector<std::string> MemberLinks::Awaited() const {
  std::vector<std::string> devices;
  const std::lock_guard lock(mutex_);
  for (int64_t Peer::*const what : {&Peer::receives, &Peer::sends}) {
    for (const auto& entry : peers_) {
      if (entry.second.*what > 0) devices.push_back(entry.second.edge.send_device);
    }
    if (!devices.empty()) break;
  }
  return devices;
}

}  // namespace runnel
