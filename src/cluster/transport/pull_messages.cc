#include "cluster/transport/pull_messages.h"

#include <algorithm>

#include "base/error.h"
#include "cluster/transport/rpc_message.h"
#include "formats/tensor_bytes.h"
#include "proto/collective.pb.h"
#include "proto/worker.pb.h"

namespace runnel {
namespace {

using google::protobuf::Any;

constexpr std::string_view kBufferType = "type.googleapis.com/tensorflow.RecvBufRespExtra";
// Shorter pieces are copied, which costs less than handing each to the socket by itself.
constexpr size_t kMinSharedPieceBytes = 32 << 10;

template <class Response>
Response ResponseFor(const TensorReply& reply) {
  Response response;
  response.set_require_ack(reply.require_ack);
  response.set_send_start_micros(reply.send_start_micros);
  if (reply.acceptance) response.mutable_transport_options()->PackFrom(*reply.acceptance);
  return response;
}

template <class Response>
TensorReply ReplyFrom(const Response& response) {
  TensorReply reply{{}, response.require_ack(), response.send_start_micros()};
  if (response.transport_options().template Is<channel::Offer>()) {
    Require(response.transport_options().UnpackTo(&reply.acceptance.emplace()),
            "the reply's offer is malformed");
  }
  return reply;
}

}  // namespace

grpc::ByteBuffer EncodeTensorReply(const TensorReply& reply) {
  auto response = ResponseFor<proto::RecvTensorResponse>(reply);
  if (reply.acceptance) return EncodeMessage(response);
  response.set_is_dead(!reply.value.has_value());
  MessageWriter writer(response);
  // A dead tensor travels as an empty one of floats, whatever its edge's dtype.
  writer.AddTensor(proto::RecvTensorResponse::kTensorFieldNumber,
                   reply.value.has_value() ? reply.value : Tensor(DType::kFloat, {0}));
  return writer.Finish();
}

TensorReply DecodeTensorReply(grpc::ByteBuffer& bytes) {
  proto::RecvTensorResponse response;
  ReceivedTensors received(bytes, response, proto::RecvTensorResponse::kTensorFieldNumber,
                           ReceivedTensors::kUnnamed);
  TensorReply reply = ReplyFrom(response);
  if (reply.acceptance || response.is_dead()) return reply;
  std::vector<NamedTensor> tensors = received.Take("the reply's tensor");
  Require(tensors.size() == 1, "the reply holds ", tensors.size(), " tensors instead of one");
  reply.value = std::move(tensors[0].value);
  return reply;
}

grpc::ByteBuffer EncodeBufferReply(const TensorReply& reply, size_t piece_bytes) {
  const auto response = ResponseFor<proto::RecvBufResponse>(reply);
  if (reply.acceptance) return EncodeMessage(response);
  constexpr int kContent = proto::RecvBufRespExtra::kTensorContentFieldNumber;
  const size_t size = reply.value.byte_size();
  const Tensor bytes = reply.value.Bitcast(DType::kUInt8, {static_cast<int64_t>(size)});
  MessageWriter pieces;
  for (size_t start = 0, count = 0; start < size; start += count) {
    count = std::min(piece_bytes, size - start);
    count < kMinSharedPieceBytes ? pieces.AddBytes(kContent, PlainBytes(bytes).substr(start, count))
                                 : pieces.AddElements(kContent, bytes.View(static_cast<int64_t>(start),
                                                                           {static_cast<int64_t>(count)}));
  }
  MessageWriter any;
  any.AddBytes(Any::kTypeUrlFieldNumber, kBufferType);
  any.AddMessage(Any::kValueFieldNumber, std::move(pieces));
  MessageWriter writer(response);
  writer.AddMessage(proto::RecvBufResponse::kTransportOptionsFieldNumber, std::move(any));
  return writer.Finish();
}

TensorReply DecodeBufferReply(grpc::ByteBuffer& bytes, Tensor place) {
  constexpr int kOuter[] = {proto::RecvBufResponse::kTransportOptionsFieldNumber, Any::kValueFieldNumber};
  size_t total = 0;
  // An offer's first field is a number, and so passes through.
  const std::string rest =
      ReadFields(bytes, kOuter, proto::RecvBufRespExtra::kTensorContentFieldNumber, [&](size_t size) {
        total += size;
        return total <= place.byte_size() ? static_cast<char*>(place.mutable_raw()) + total - size : nullptr;
      });
  proto::RecvBufResponse response;
  Require(response.ParseFromString(rest), "the message is not a valid RecvBufResponse");
  TensorReply reply = ReplyFrom(response);
  if (reply.acceptance) return reply;
  if (total != place.byte_size()) {
    throw Internal("it sent ", total, " bytes where ", place.byte_size(),
                   " were expected; give every member the same shape and dtype");
  }
  CheckBools(place);
  reply.value = std::move(place);
  return reply;
}

}  // namespace runnel
