#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "base/cancellation.h"
#include "base/timer.h"

namespace runnel {

// Cancels a step that outlasts operation_timeout_in_ms, while this lives. Zero means no limit.
class OperationDeadline {
 public:
  OperationDeadline(std::chrono::milliseconds timeout, std::shared_ptr<Cancellation> cancellation) {
    if (timeout.count() <= 0) return;
    timer_.emplace(timeout, [timeout, cancellation = std::move(cancellation)] {
      cancellation->Cancel(DeadlineExceeded("the step took over ", timeout.count(),
                                            " ms; raise its timeout, or operation_timeout_in_ms")
                               .status());
    });
  }

 private:
  std::optional<Timer> timer_;
};

}  // namespace runnel
