#include "ops/state/accumulator.h"

#include "kernels/cast.h"
#include "ops/math/add.h"
#include "ops/math/divide_rows.h"
#include "ops/state/handles.h"

namespace runnel {
namespace {

Shape WithRows(const Shape& shape, int64_t rows) {
  Shape result{rows};
  for (int axis = 1; axis < shape.rank(); ++axis) result.Append(shape[axis]);
  return result;
}

}  // namespace

int32_t Accumulator::count() const {
  const std::lock_guard lock(mutex_);
  return count_;
}

void Accumulator::SetGlobalStep(int64_t step) {
  const std::lock_guard lock(mutex_);
  global_step_ = step;
}

void Accumulator::Apply(int64_t local_step, const Gradient& gradient) {
  std::unique_lock lock(mutex_);
  if (local_step < global_step_) return;
  Require(gradient.values.dtype() == options_.dtype, "the accumulator holds ", options_.dtype,
          " but is given ", gradient.values);
  options_.is_sparse ? AddRows(gradient) : AddDense(gradient.values);
  ++count_;
  Settle(std::move(lock));
}

void Accumulator::AddDense(const Tensor& values) {
  Require(options_.shape.Admits(values.shape()), "Shape mismatch: expected ", options_.shape, ", got ",
          values.shape());
  Require(count_ == 0 || sum_.shape() == values.shape(), "Shape mismatch: expected ", sum_.shape(), ", got ",
          values.shape());
  sum_ = count_ == 0 ? Stable(values) : AddTensors(sum_, values);
}

void Accumulator::AddRows(const Gradient& gradient) {
  const Tensor& values = gradient.values;
  const Shape no_rows = WithRows(values.shape(), 0);
  PartialShape declared = options_.shape;
  if (!declared.dims.empty()) {
    for (const int64_t row : gradient.rows) {
      Require(declared.dims[0] < 0 || row < declared.dims[0], "Shape mismatch: row ", row, " is not in ",
              declared);
    }
    declared.dims[0] = -1;
  }
  Require(declared.dims.empty() || declared.Admits(no_rows), "Shape mismatch: expected rows of ",
          options_.shape, ", got ", values.shape());
  Require(count_ == 0 || sum_.shape() == no_rows, "Shape mismatch: expected rows like ", sum_.shape(),
          ", got ", values.shape());
  sum_ = Tensor(options_.dtype, no_rows);
  const Shape one_row = WithRows(values.shape(), 1);
  for (int64_t index = 0; index < std::ssize(gradient.rows); ++index) {
    const Tensor value = values.View(index * one_row.elements(), one_row);
    Row& row = rows_[gradient.rows[index]];
    row.sum = row.count++ == 0 ? Stable(value) : AddTensors(row.sum, value);
  }
}

Gradient Accumulator::TakeSum() {
  Gradient result;
  std::vector<double> counts;
  if (options_.is_sparse) {
    result.values = Tensor(options_.dtype, WithRows(sum_.shape(), std::ssize(rows_)));
    for (const auto& [index, row] : rows_) {
      CopyElements(row.sum, 0, result.values, std::ssize(counts) * row.sum.elements(), row.sum.elements());
      result.rows.push_back(index);
      counts.push_back(row.count);
    }
  } else {
    result.values = sum_.IsExclusive() ? sum_ : sum_.Clone();
    counts.push_back(count_);
  }
  if (options_.takes_mean && result.values.elements() > 0) {
    Tensor wide = WidenFloat16(result.values);
    DivideRows(wide, counts);
    result.values = CastTo(options_.dtype, wide);
  }
  sum_.Clear();
  rows_.clear();
  count_ = 0;
  ++global_step_;
  return result;
}

void Accumulator::Take(int32_t count, Cancellation& cancellation, Callback done) {
  Require(count > 0, "num_required must be positive, but is ", count);
  std::unique_lock lock(mutex_);
  const uint64_t id = ++last_id_;
  const Cancellation::Token token = cancellation.Subscribe(
      [self = shared_from_this(), id](const Status& reason) { self->Dismiss(id, reason); });
  if (token == Cancellation::kAlreadyCancelled) throw Error(cancellation.reason());
  takers_.push_back({count, std::move(done), &cancellation, token, id});
  Settle(std::move(lock));
}

void Accumulator::OnCleared() {
  Dismiss(0, absl::CancelledError("the accumulator was deleted during the wait"));
}

void Accumulator::Dismiss(uint64_t id, const Status& reason) {
  std::unique_lock lock(mutex_);
  std::list<Taker> ended;
  for (auto next = takers_.begin(); next != takers_.end();) {
    const auto taker = next++;
    if (id != 0 && taker->id != id) continue;
    taker->status = reason;
    ended.splice(ended.end(), takers_, taker);
  }
  Settle(std::move(lock), std::move(ended));
}

void Accumulator::Settle(std::unique_lock<std::mutex> lock, std::list<Taker> ended) {
  while (!takers_.empty() && takers_.front().count <= count_) {
    Taker& taker = takers_.front();
    taker.status = Capture([&] { taker.result = TakeSum(); });
    ended.splice(ended.end(), takers_, takers_.begin());
  }
  lock.unlock();
  for (Taker& taker : ended) {
    taker.cancellation->Unsubscribe(taker.token);
    taker.done(std::move(taker.status), std::move(taker.result));
  }
}

}  // namespace runnel
