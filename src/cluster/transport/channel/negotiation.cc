#include "cluster/transport/channel/negotiation.h"

#include <unistd.h>

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"

namespace runnel {
namespace {

constexpr int kVersion = 1;

class StreamCarrier : public Carrier {
 public:
  explicit StreamCarrier(std::shared_ptr<RpcStream> stream) : stream_(std::move(stream)) {}

  void Start(std::shared_ptr<Listener> listener) override { listener_ = listener; }
  void Stop() override {}

  bool Write(Slices frame) override {
    stream_->Write({frame.data(), frame.size()}, [weak = listener_] {
      if (const auto listener = weak.lock()) listener->OnWritten();
    });
    return false;
  }

  size_t frame_bytes() const override { return 1 << 20; }

 private:
  const std::shared_ptr<RpcStream> stream_;
  // The stream's reader keeps it.
  std::weak_ptr<Listener> listener_;
};

}  // namespace

channel::Offer MakeOffer(const ChannelOptions& options) {
  channel::Offer offer;
  offer.set_version(kVersion);
  if (options.allows_ucx) offer.add_carriers(channel::UCX);
  if (options.allows_shared_memory) offer.add_carriers(channel::SHARED_MEMORY);
  if (options.socket_tokens) offer.add_carriers(channel::SOCKET);
  offer.add_carriers(channel::STREAM);
  return offer;
}

std::optional<channel::Offer> AnswerOffer(const ChannelOptions& options, const channel::Offer& offer,
                                          bool is_on_same_host) {
  if (offer.version() != kVersion) return std::nullopt;
  ChannelOptions usable = options;
  usable.allows_shared_memory &= is_on_same_host;
  channel::Offer answer = MakeOffer(usable);
  const auto chosen = std::find_first_of(offer.carriers().begin(), offer.carriers().end(),
                                         answer.carriers().begin(), answer.carriers().end());
  if (chosen == offer.carriers().end()) return std::nullopt;
  answer.clear_carriers();
  answer.add_carriers(static_cast<channel::Carrier>(*chosen));
  return answer;
}

std::string_view CarrierName(channel::Carrier carrier) {
  return carrier == channel::SHARED_MEMORY ? "shared memory"
         : carrier == channel::UCX         ? "UCX"
         : carrier == channel::SOCKET      ? "socket"
                                           : "gRPC stream";
}

CarrierSetup::CarrierSetup(std::shared_ptr<RpcStream> stream)
    : stream_(std::move(stream)), challenge_(RandomId()) {}

void CarrierSetup::Prepare(const ChannelOptions& options, channel::Carrier wanted,
                           const channel::Greeting& theirs, bool connects, channel::Greeting& ours) {
  kind_ = wanted;
  const Status status = Capture([&] {
    if (kind_ == channel::STREAM) return;
    if (kind_ == channel::SOCKET) {
      socket_ = SocketCarrier::Make();
      if (!connects) return ours.set_token(options.socket_tokens->Issue(socket_));
      // The very address that was checked for the stream.
      const std::optional<SocketAddress> peer = SocketAddress::FromGrpcPeer(stream_->peer());
      if (!peer) throw Unavailable("the peer has no IP address");
      return socket_->Connect(*peer, theirs.token());
    }
    using enum UcxCarrier::Reach;
    ucx_ = UcxCarrier::Make(kind_ == channel::SHARED_MEMORY ? kSharedMemory
                            : options.keeps_to_loopback     ? kLoopback
                                                            : kFabric);
    if (connects) Join(theirs);
    if (kind_ == channel::UCX) return ours.set_address(ucx_->Address());
    ours.set_file(note_.emplace(theirs.challenge(), ucx_->Address()).file());
    ours.set_process(getpid());
  });
  if (!status.ok()) {
    LogWarningOnce(
        Cat("a channel uses a gRPC stream instead of ", CarrierName(wanted), ": ", status.message()));
    kind_ = channel::STREAM;
    ucx_ = nullptr;
    socket_ = nullptr;
  }
  ours.set_challenge(challenge_);
  ours.mutable_offer()->set_version(kVersion);
  ours.mutable_offer()->add_carriers(kind_);
}

void CarrierSetup::Connect(const channel::Greeting& theirs) {
  const auto& carriers = theirs.offer().carriers();
  Require(carriers.size() == 1 && (carriers[0] == kind_ || carriers[0] == channel::STREAM),
          "the peer chose a carrier that was not offered");
  if (carriers[0] == channel::SOCKET) return;
  if (carriers[0] != channel::STREAM) return Join(theirs);
  kind_ = channel::STREAM;
  ucx_ = nullptr;
  socket_ = nullptr;
}

void CarrierSetup::Join(const channel::Greeting& theirs) {
  ucx_->Connect(kind_ == channel::UCX ? theirs.address()
                                      : HostNote::Read(theirs.process(), theirs.file(), challenge_));
}

std::shared_ptr<Carrier> CarrierSetup::carrier() const {
  if (ucx_ != nullptr) return ucx_;
  if (socket_ != nullptr) return socket_;
  return std::make_shared<StreamCarrier>(stream_);
}

}  // namespace runnel
