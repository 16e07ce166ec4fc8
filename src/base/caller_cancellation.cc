#include "base/caller_cancellation.h"

#include <utility>

namespace runnel {
namespace {

thread_local std::shared_ptr<Cancellation> callers_cancellation;

}  // namespace

std::shared_ptr<Cancellation> SetCallerCancellation(std::shared_ptr<Cancellation> cancellation) {
  return std::exchange(callers_cancellation, std::move(cancellation));
}

FollowCancellation::FollowCancellation(const std::shared_ptr<Cancellation>& step)
    : FollowCancellation(step, callers_cancellation.get()) {}

FollowCancellation::FollowCancellation(const std::shared_ptr<Cancellation>& step, Cancellation* cause)
    : cause_(cause) {
  if (cause == nullptr) return;
  token_ = cause->Subscribe([step](const Status& reason) { step->Cancel(reason); });
  if (token_ == Cancellation::kAlreadyCancelled) throw Error(cause->reason());
}

FollowCancellation::~FollowCancellation() {
  if (cause_ != nullptr) cause_->Unsubscribe(token_);
}

}  // namespace runnel
