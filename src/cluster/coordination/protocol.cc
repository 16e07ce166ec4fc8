#include "cluster/coordination/protocol.h"

#include <absl/strings/cord.h>

#include <algorithm>

#include "cluster/transport/rpc_status.h"
#include "graph/device_name.h"

namespace runnel::coordination {

Duration ToDuration(int64_t milliseconds) {
  return std::clamp<Duration>(Duration(milliseconds), Duration::zero(), std::chrono::years(50));
}

std::string NameOf(const proto::CoordinatedTask& task) { return TaskName(task.job_name(), task.task_id()); }

Status AsCoordinationError(Status status, const proto::CoordinationServiceError& details) {
  constexpr absl::string_view kUrl = "type.googleapis.com/tensorflow.CoordinationServiceError";
  if (!status.GetPayload(kUrl)) status.SetPayload(kUrl, absl::Cord(details.SerializeAsString()));
  return status;
}

Status AsBarrierError(const Status& status, const std::string& id, int64_t counter) {
  proto::BarrierError details;
  details.set_barrier_id(id);
  details.set_counter(counter);
  Status error(status.code(), WireMessage(status));
  error.SetPayload("type.googleapis.com/tensorflow.BarrierError", absl::Cord(details.SerializeAsString()));
  return AsCoordinationError(error);
}

Status ReportedError(int code, const std::string& message) {
  Require(code > 0 && code <= static_cast<int>(Code::kUnauthenticated), "an error report has the code ", code,
          "; give one from 1 to 16");
  return {static_cast<Code>(code), WireMessage({static_cast<Code>(code), message})};
}

}  // namespace runnel::coordination
