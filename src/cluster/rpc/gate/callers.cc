#include "cluster/rpc/gate/callers.h"

#include <fcntl.h>

namespace runnel {

Caller::Caller(const AcceptedConnection& connection, const std::optional<Status>& verdict)
    : descriptor_(connection.socket.get()),
      peer_(connection.peer),
      own_(connection.own),
      refusal_(verdict.value_or(Status())),
      is_admitted_(verdict && verdict->ok()) {}

bool Caller::IsConnected() const { return SocketAddress::PeerOf(descriptor_) == peer_; }

void Caller::Disconnect() const {
  if (!IsConnected()) return;
  // Unlike the original, the copy cannot become another file between the check and the shutdown.
  const OwnedSocket copy(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
  if (SocketAddress::PeerOf(copy.get()) == peer_) shutdown(copy.get(), SHUT_RDWR);
}

bool Callers::Add(std::shared_ptr<Caller> caller) {
  if (table_.size() > 2 * size_after_sweep_) ForgetClosed();
  if (const std::shared_ptr<const Caller> old = Find(caller->peer())) {
    // One source port can reach two of this task's addresses at once, even for two users. And a refused
    // connection's last calls may arrive after it has closed.
    const bool is_open = old->descriptor_ != caller->descriptor_ && old->IsConnected();
    if (is_open || (!old->refusal().ok() && caller->is_admitted())) return false;
  }
  std::erase_if(strangers_, [](const auto& old) { return old->is_admitted() || old.use_count() == 1; });
  if (!caller->is_admitted()) strangers_.push_back(caller);
  if (strangers_.size() > most_strangers_) {
    strangers_.front()->Disconnect();
    strangers_.pop_front();
  }
  const Key key(caller->peer().ip, caller->peer().port);
  const std::lock_guard lock(mutex_);
  table_[key] = std::move(caller);
  return true;
}

std::shared_ptr<Caller> Callers::Find(const SocketAddress& peer) const {
  const std::lock_guard lock(mutex_);
  const auto found = table_.find({peer.ip, peer.port});
  return found != table_.end() ? found->second : nullptr;
}

void Callers::DisconnectAll() const {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : table_) entry.second->Disconnect();
}

void Callers::ForgetClosed() {
  std::vector<Key> closed;
  for (const auto& [key, caller] : table_) {
    if (!caller->IsConnected()) closed.push_back(key);
  }
  const std::lock_guard lock(mutex_);
  for (const Key& key : closed) table_.erase(key);
  size_after_sweep_ = table_.size();
}

}  // namespace runnel
