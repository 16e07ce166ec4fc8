#pragma once

#include <map>
#include <optional>

#include "ops/state/monitor.h"

namespace runnel {

// Dense `values`, or with `rows` those rows of a larger tensor.
struct Gradient {
  Tensor values;
  std::vector<int64_t> rows;
};

// Sums the gradients of the current global step, and drops stale ones. Thread-safe.
class Accumulator : public Monitor {
 public:
  static constexpr std::string_view kKind = "accumulator";

  struct Options {
    DType dtype = DType::kInvalid;
    PartialShape shape;
    bool is_sparse = false;
    bool takes_mean = true;

    friend bool operator==(const Options&, const Options&) = default;
  };

  explicit Accumulator(Options options) : options_(std::move(options)) { is_first_come_first_served_ = true; }

  const Options& options() const { return options_; }
  int32_t count();
  void SetGlobalStep(int64_t step);

  void Apply(int64_t local_step, const Gradient& gradient);
  // For an attempt: with `count` gradients or more, it empties the sum and advances the step.
  std::optional<Gradient> TryToTake(int32_t count);

 private:
  struct Row {
    Tensor sum;
    // How many gradients had it, which is what its mean divides by.
    double count = 0;
  };

  void AddDense(const Tensor& values);
  void AddRows(const Gradient& gradient);

  const Options options_;
  int64_t global_step_ = 0;
  int32_t count_ = 0;
  // For a sparse sum: no rows, of the shape that all must have.
  Tensor sum_;
  std::map<int64_t, Row> rows_;
};

}  // namespace runnel
