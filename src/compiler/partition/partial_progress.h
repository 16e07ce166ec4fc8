#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "compiler/session_graph.h"

namespace runnel {

// Which of a partial run's feeds and fetches its calls have named. Thread-safe.
class PartialProgress {
 public:
  struct Call {
    // Positions in the whole run's lists.
    std::vector<size_t> feeds;
    std::vector<size_t> fetches;
    // All have now been named.
    bool is_last = false;
  };

  PartialProgress(StepRequest whole, std::vector<std::vector<size_t>> feeds_of_fetches);

  // Throws INVALID_ARGUMENT for a name that is unknown or used, or a fetch whose feeds are missing. Nothing
  // changes then, nor if `check_feed` throws.
  Call Claim(const StepRequest& part, const std::function<void(size_t given, size_t feed)>& check_feed);

 private:
  const StepRequest whole_;
  const std::vector<std::vector<size_t>> feeds_of_fetches_;
  std::mutex mutex_;
  std::vector<bool> fed_;
  std::vector<bool> fetched_;
};

}  // namespace runnel
