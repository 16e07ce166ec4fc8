#pragma once

#include <chrono>

#include "base/error.h"
#include "proto/coordination.pb.h"

namespace runnel::coordination {

// What the leader and its members both need of the protocol.

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

inline constexpr std::string_view kService = "/tensorflow.CoordinationService/";

// Never negative, and short enough to add to a time.
Duration ToDuration(int64_t milliseconds);

std::string NameOf(const proto::CoordinatedTask& task);

// Adds the payload that marks the service's own errors, unless `status` has it.
Status AsCoordinationError(Status status, const proto::CoordinationServiceError& details = {});
Status AsBarrierError(const Status& status, const std::string& id, int64_t counter);

// The error in a report. Throws if `code` is not that of an error.
Status ReportedError(int code, const std::string& message);

}  // namespace runnel::coordination
