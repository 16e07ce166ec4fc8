#include "cluster/transport/peers.h"

#include "base/log.h"

namespace runnel {
namespace {

constexpr std::chrono::seconds kOpeningPatience(5);
constexpr std::chrono::seconds kRetryAfter(60);

}  // namespace

std::shared_ptr<ChannelClient> Peers::ChannelTo(const std::string& address) const {
  const std::lock_guard lock(mutex_);
  const auto found = peers_.find(address);
  if (found == peers_.end() || found->second.is_opening) return nullptr;
  const std::shared_ptr<ChannelClient>& channel = found->second.channel;
  return channel == nullptr || channel->is_closed() ? nullptr : channel;
}

bool Peers::HasRefused(const std::string& address) const {
  const std::lock_guard lock(mutex_);
  const auto found = peers_.find(address);
  return found != peers_.end() && Timer::Clock::now() < found->second.refused_until;
}

void Peers::OpenChannel(const std::string& address, StatusCallback done) {
  if (!done) done = [](const Status&) {};
  std::unique_lock lock(mutex_);
  Peer& peer = peers_[address];
  const bool is_open = !peer.is_opening && peer.channel != nullptr && !peer.channel->is_closed();
  if (is_open || Timer::Clock::now() < peer.refused_until) {
    lock.unlock();
    return done(is_open ? Status() : absl::UnavailableError("it has refused a channel"));
  }
  peer.waiting.push_back(std::move(done));
  if (std::exchange(peer.is_opening, true)) return;
  lock.unlock();
  Attempt(address, options_);
}

void Peers::Attempt(const std::string& address, const ChannelOptions& options) {
  const auto opened = [self = shared_from_this(), address](const Status& status) {
    self->EndAttempt(address, status);
  };
  const auto is_waiting = [weak = weak_from_this(), address] {
    const auto self = weak.lock();
    const auto channel = self != nullptr ? self->ChannelTo(address) : nullptr;
    return channel != nullptr && channel->IsWaiting();
  };
  rpc_->OpenStream(address, std::string(kOpenChannelMethod), is_waiting,
                   [=, self = shared_from_this()](const std::shared_ptr<RpcStream>& stream) {
                     if (stream == nullptr) return opened(absl::CancelledError("this task is shutting down"));
                     const auto channel = std::make_shared<ChannelClient>(
                         stream, ChannelClient::Setup{self->own_task_, options, self->traffic_, opened});
                     std::unique_lock lock(self->mutex_);
                     Peer& peer = self->peers_[address];
                     peer.channel = channel;
                     peer.patience.emplace(kOpeningPatience, [channel] {
                       channel->GiveUpOpening(absl::UnavailableError("it did not answer in time"));
                     });
                     lock.unlock();
                     channel->Open();
                   });
}

void Peers::EndAttempt(const std::string& address, const Status& status) {
  std::unique_lock lock(mutex_);
  Peer& peer = peers_[address];
  peer.patience.reset();
  if (!status.ok()) {
    const auto failed = std::move(peer.channel);
    if (const channel::Carrier tried = failed ? failed->tried_carrier() : channel::STREAM;
        tried != channel::STREAM) {
      lock.unlock();
      const auto tokens = tried != channel::SOCKET ? options_.socket_tokens : nullptr;
      LogWarningOnce(Cat("the channel to ", address, " tries a ", tokens ? "socket" : "gRPC stream",
                         ", since ", tried == channel::SOCKET ? "its socket" : "UCX",
                         " failed: ", status.message()));
      return Attempt(address, {.allows_shared_memory = false, .socket_tokens = tokens});
    }
    peer.refused_until = Timer::Clock::now() + kRetryAfter;
    LogWarningOnce(
        Cat("tensors from ", address, " take the stock path, for want of a channel: ", status.message()));
  }
  peer.is_opening = false;
  const std::vector<StatusCallback> waiting = std::exchange(peer.waiting, {});
  lock.unlock();
  for (const StatusCallback& done : waiting) done(status);
}

}  // namespace runnel
