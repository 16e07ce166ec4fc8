#pragma once

#include <grpcpp/support/status.h>

#include "base/error.h"

namespace runnel {

// ABORTED, with the payload that tells a stock master to rebuild its sessions.
Status PossiblyRestarted(std::string_view message);

// Payloads go in the trailer that TensorFlow reads.
grpc::Status ToGrpcStatus(const Status& status);
Status FromGrpcStatus(const grpc::Status& status);

std::string EncodePayloads(const Status& status);
Status WithPayloads(Status status, const std::string& encoded);

// The message as it may travel: valid UTF-8, and short enough for gRPC's limit on trailers.
std::string WireMessage(const Status& status);

}  // namespace runnel
