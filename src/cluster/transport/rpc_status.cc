#include "cluster/transport/rpc_status.h"

#include <absl/strings/cord.h>
#include <utf8proc.h>

#include "proto/cluster.pb.h"

namespace runnel {
namespace {

// Trailers are limited to 8 KiB, and escaping may triple a byte.
constexpr size_t kMaxMessageBytes = 2500;

}  // namespace

Status PossiblyRestarted(std::string_view message) {
  Status status(Code::kAborted, ToAbsl(message));
  status.SetPayload("type.googleapis.com/tensorflow.distributed_runtime.WorkerPossiblyRestarted",
                    absl::Cord());
  return status;
}

std::string WireMessage(const Status& status) {
  std::string text;
  std::string_view rest = ToStd(status.message());
  while (!rest.empty() && text.size() < kMaxMessageBytes) {
    utf8proc_int32_t point = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(rest.data()),
                                         static_cast<utf8proc_ssize_t>(rest.size()), &point);
    text += length > 0 ? rest.substr(0, length) : "?";
    rest.remove_prefix(length > 0 ? length : 1);
  }
  return rest.empty() ? text : text + "...";
}

std::string EncodePayloads(const Status& status) {
  proto::GrpcPayloadContainer container;
  status.ForEachPayload([&](absl::string_view url, const absl::Cord& payload) {
    auto& entry = *container.add_payloads();
    entry.set_key(std::string(url));
    entry.set_value(std::string(payload));
  });
  return container.SerializeAsString();
}

Status WithPayloads(Status status, const std::string& encoded) {
  proto::GrpcPayloadContainer container;
  if (encoded.empty() || !container.ParseFromString(encoded)) return status;
  for (const auto& entry : container.payloads()) status.SetPayload(entry.key(), absl::Cord(entry.value()));
  return status;
}

grpc::Status ToGrpcStatus(const Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), WireMessage(status), EncodePayloads(status)};
}

Status FromGrpcStatus(const grpc::Status& status) {
  // gRPC reports a connection that breaks mid-call in this way.
  if (status.error_code() == grpc::UNKNOWN && status.error_message() == "Stream removed") {
    return absl::UnavailableError("the connection was lost");
  }
  return {static_cast<Code>(status.error_code()), status.error_message()};
}

}  // namespace runnel
