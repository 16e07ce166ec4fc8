#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/transport/channel/options.h"
#include "cluster/transport/channel/same_host.h"
#include "cluster/transport/channel/socket_carrier.h"
#include "cluster/transport/channel/ucx_carrier.h"
#include "cluster/transport/rpc_stream.h"
#include "proto/channel.pb.h"

namespace runnel {

inline constexpr std::string_view kOpenChannelMethod = "/runnel.Channel/Open";
// The physical_device_desc of a device whose task has this channel and these collective algorithms.
inline constexpr std::string_view kRunnelDevice = "Runnel, protocol 1";

channel::Offer MakeOffer(const ChannelOptions& options);
// Empty for another version of the protocol.
std::optional<channel::Offer> AnswerOffer(const ChannelOptions& options, const channel::Offer& offer,
                                          bool is_on_same_host);
std::string_view CarrierName(channel::Carrier carrier);

// One side's part in setting a carrier up.
class CarrierSetup {
 public:
  explicit CarrierSetup(std::shared_ptr<RpcStream> stream);

  channel::Carrier kind() const { return kind_; }
  uint64_t challenge() const { return challenge_; }

  // Makes this end of a `wanted` carrier, and describes it in `ours`. With `connects`, it also joins the end
  // in `theirs`. If either fails, the kind is the stream.
  void Prepare(const ChannelOptions& options, channel::Carrier wanted, const channel::Greeting& theirs,
               bool connects, channel::Greeting& ours);
  // For the side that has not connected: joins the other's end, unless that has chosen the stream.
  void Connect(const channel::Greeting& theirs);

  // On the stream, it only writes: whoever reads the stream passes its messages on.
  std::shared_ptr<Carrier> carrier() const;

 private:
  void Join(const channel::Greeting& theirs);

  const std::shared_ptr<RpcStream> stream_;
  const uint64_t challenge_;
  channel::Carrier kind_ = channel::STREAM;
  std::shared_ptr<UcxCarrier> ucx_;
  std::shared_ptr<SocketCarrier> socket_;
  std::optional<HostNote> note_;
};

}  // namespace runnel
