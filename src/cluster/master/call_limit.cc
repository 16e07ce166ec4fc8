#include "cluster/master/call_limit.h"

#include <cmath>
#include <optional>

#include "base/timer.h"

namespace runnel {
namespace {

struct Limit {
  ~Limit() {
    for (size_t index = 0; index < tokens.size(); ++index) causes[index]->Unsubscribe(tokens[index]);
  }

  Cancellation cancellation;
  std::vector<std::shared_ptr<Cancellation>> causes;
  std::vector<Cancellation::Token> tokens;
  std::optional<Timer> timer;
};

}  // namespace

std::shared_ptr<Cancellation> LimitCall(std::vector<std::shared_ptr<Cancellation>> causes,
                                        std::chrono::duration<double> timeout) {
  const auto limit = std::make_shared<Limit>();
  const auto cancel = [weak = std::weak_ptr(limit)](const Status& reason) {
    if (const auto held = weak.lock()) held->cancellation.Cancel(reason);
  };
  limit->causes = std::move(causes);
  for (const auto& cause : limit->causes) {
    if (limit->tokens.emplace_back(cause->Subscribe(cancel)) == Cancellation::kAlreadyCancelled)
      cancel(cause->reason());
  }
  if (timeout.count() > 0) {
    limit->timer.emplace(timeout, [cancel, timeout] {
      cancel(
          DeadlineExceeded("the call timed out after ", std::llround(timeout.count() * 1e3), " ms").status());
    });
  }
  return {limit, &limit->cancellation};
}

}  // namespace runnel
