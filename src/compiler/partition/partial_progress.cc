#include "compiler/partition/partial_progress.h"

#include <algorithm>

#include "base/error.h"

namespace runnel {
namespace {

size_t ClaimName(const std::string& name, const std::vector<std::string>& names, std::vector<bool>& used,
                 std::string_view verb) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] != name || used[index]) continue;
    used[index] = true;
    return index;
  }
  throw InvalidArgument("'", name, "' has already been ", verb,
                        " or was not specified in partial_run_setup; set up a new partial run");
}

}  // namespace

PartialProgress::PartialProgress(StepRequest whole, std::vector<std::vector<size_t>> feeds_of_fetches)
    : whole_(std::move(whole)),
      feeds_of_fetches_(std::move(feeds_of_fetches)),
      fed_(whole_.feeds.size()),
      fetched_(whole_.fetches.size()) {}

PartialProgress::Call PartialProgress::Claim(const StepRequest& part,
                                             const std::function<void(size_t, size_t)>& check_feed) {
  const std::lock_guard lock(mutex_);
  std::vector<bool> fed = fed_;
  std::vector<bool> fetched = fetched_;
  Call call;
  for (size_t given = 0; given < part.feeds.size(); ++given)
    check_feed(given, call.feeds.emplace_back(ClaimName(part.feeds[given], whole_.feeds, fed, "fed")));
  for (const std::string& name : part.fetches) {
    const size_t fetch = call.fetches.emplace_back(ClaimName(name, whole_.fetches, fetched, "fetched"));
    for (const size_t feed : feeds_of_fetches_[fetch]) {
      Require(fed[feed], "'", name, "' can't be computed from the feeds so far; feed '", whole_.feeds[feed],
              "' first");
    }
  }
  call.is_last = std::ranges::count(fed, false) + std::ranges::count(fetched, false) == 0;
  fed_ = std::move(fed);
  fetched_ = std::move(fetched);
  return call;
}

}  // namespace runnel
