#pragma once

#include <memory>

#include "base/cancellation.h"

namespace runnel {

// Sets what cancels the steps that this thread starts for a host program, and returns what did before. Either
// may be null.
std::shared_ptr<Cancellation> SetCallerCancellation(std::shared_ptr<Cancellation> cancellation);

// While it lives, `step` is cancelled when `cause` is, or by default when this thread's caller cancels. If
// that has happened already, the constructor throws the reason.
class FollowCancellation {
 public:
  explicit FollowCancellation(const std::shared_ptr<Cancellation>& step);
  FollowCancellation(const std::shared_ptr<Cancellation>& step, Cancellation* cause);
  FollowCancellation(const FollowCancellation&) = delete;
  FollowCancellation& operator=(const FollowCancellation&) = delete;
  ~FollowCancellation();

 private:
  Cancellation* const cause_;
  Cancellation::Token token_ = Cancellation::kAlreadyCancelled;
};

}  // namespace runnel
