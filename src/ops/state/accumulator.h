#pragma once

#include <functional>
#include <list>
#include <map>

#include "base/cancellation.h"
#include "runtime/resources.h"

namespace runnel {

// Dense `values`, or with `rows` those rows of a larger tensor.
struct Gradient {
  Tensor values;
  std::vector<int64_t> rows;
};

// Sums the gradients of the current global step, and drops stale ones. Thread-safe.
class Accumulator : public Resource, public std::enable_shared_from_this<Accumulator> {
 public:
  static constexpr std::string_view kKind = "accumulator";

  struct Options {
    DType dtype = DType::kInvalid;
    PartialShape shape;
    bool is_sparse = false;
    bool takes_mean = true;

    friend bool operator==(const Options&, const Options&) = default;
  };
  // Called once, with no lock held.
  using Callback = std::function<void(Status status, Gradient result)>;

  explicit Accumulator(Options options) : options_(std::move(options)) {}

  const Options& options() const { return options_; }
  int32_t count() const;
  void SetGlobalStep(int64_t step);

  void Apply(int64_t local_step, const Gradient& gradient);
  // Waits, in order and on no thread, for `count` gradients; then empties the sum and advances the step.
  // `cancellation` must live until `done` is called.
  void Take(int32_t count, Cancellation& cancellation, Callback done);
  void OnCleared() override;

 private:
  struct Taker {
    int32_t count = 0;
    Callback done;
    Cancellation* cancellation = nullptr;
    Cancellation::Token token = 0;
    uint64_t id = 0;
    Status status;
    Gradient result;
  };
  struct Row {
    Tensor sum;
    // How many gradients had it, which is what its mean divides by.
    double count = 0;
  };

  void AddDense(const Tensor& values);
  void AddRows(const Gradient& gradient);
  Gradient TakeSum();
  // Ends the taker `id`, or with 0 all of them.
  void Dismiss(uint64_t id, const Status& reason);
  // Serves the takers that can be served, unlocks, and calls them back along with `ended`.
  void Settle(std::unique_lock<std::mutex> lock, std::list<Taker> ended = {});

  const Options options_;
  mutable std::mutex mutex_;
  int64_t global_step_ = 0;
  int32_t count_ = 0;
  // For a sparse sum: no rows, of the shape that all must have.
  Tensor sum_;
  std::map<int64_t, Row> rows_;
  std::list<Taker> takers_;
  uint64_t last_id_ = 0;
};

}  // namespace runnel
