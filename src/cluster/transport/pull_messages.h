#pragma once

#include <optional>

#include "cluster/transport/slices.h"
#include "proto/channel.pb.h"

namespace runnel {

// A RecvTensorResponse or a RecvBufResponse.
struct TensorReply {
  Tensor value;  // No value for a dead tensor.
  bool require_ack = false;
  int64_t send_start_micros = 0;
  // The sender has kept the tensor, and accepts the channel.
  std::optional<channel::Offer> acceptance;
};

grpc::ByteBuffer EncodeTensorReply(const TensorReply& reply);
TensorReply DecodeTensorReply(grpc::ByteBuffer& bytes);

// The elements travel bare, in pieces of at most `piece_bytes`. They must fill `place` exactly.
grpc::ByteBuffer EncodeBufferReply(const TensorReply& reply, size_t piece_bytes);
TensorReply DecodeBufferReply(grpc::ByteBuffer& bytes, Tensor place);

}  // namespace runnel
