#include "base/cancellable.h"

#include <memory>
#include <utility>

namespace runnel {

StatusCallback Cancellable(Cancellation& cancellation, StatusCallback done) {
  struct Wait {
    StatusCallback Claim() { return is_claimed.exchange(true) ? nullptr : std::exchange(done, nullptr); }

    StatusCallback done;
    std::atomic<bool> is_claimed{false};
  };
  const auto wait = std::make_shared<Wait>();
  wait->done = std::move(done);
  const auto cut_short = [wait](const Status& reason) {
    if (const StatusCallback claimed = wait->Claim()) claimed(reason);
  };
  const Cancellation::Token token = cancellation.Subscribe(cut_short);
  if (token == Cancellation::kAlreadyCancelled) cut_short(Status(cancellation.reason()));
  return [wait, &cancellation, token](const Status& status) {
    const StatusCallback claimed = wait->Claim();
    if (!claimed) return;
    cancellation.Unsubscribe(token);
    claimed(status);
  };
}

}  // namespace runnel
