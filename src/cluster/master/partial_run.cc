#include "cluster/master/partial_run.h"

namespace runnel {

PartialRun::PartialRun(std::shared_ptr<const RegisteredStep> step)
    : step_(std::move(step)), progress_(step_->request, step_->feeds_of_fetches) {}

StepCall PartialRun::Next(const StepRequest& request, std::vector<Tensor> feeds) {
  const PartialProgress::Call claimed =
      progress_.Claim(request, [&](size_t given, size_t feed) { CheckFeed(*step_, feed, feeds[given]); });
  StepCall call{step_, step_id_, std::vector<Tensor>(step_->request.feeds.size()),
                std::vector<bool>(step_->request.fetches.size())};
  for (size_t given = 0; given < feeds.size(); ++given)
    call.feeds[claimed.feeds[given]] = std::move(feeds[given]);
  for (const size_t fetch : claimed.fetches) call.wanted_fetches[fetch] = true;
  call.is_last = claimed.is_last;
  return call;
}

}  // namespace runnel
