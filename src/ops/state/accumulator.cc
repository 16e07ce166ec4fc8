#include "ops/state/accumulator.h"

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/math/add.h"
#include "ops/math/divide_rows.h"
#include "ops/state/handles.h"

namespace runnel {

int32_t Accumulator::count() {
  int32_t count = 0;
  Now([&] { count = count_; });
  return count;
}

void Accumulator::SetGlobalStep(int64_t step) {
  Now([&] { global_step_ = step; });
}

void Accumulator::Apply(int64_t local_step, const Gradient& gradient) {
  Now([&] {
    if (local_step < global_step_) return;
    Require(gradient.values.dtype() == options_.dtype, "the accumulator holds ", options_.dtype,
            " but is given ", gradient.values);
    options_.is_sparse ? AddRows(gradient) : AddDense(gradient.values);
    ++count_;
  });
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
  const Shape no_rows = JoinShapes({0}, values.shape(), 1);
  PartialShape declared = options_.shape;
  if (!declared.dims.empty()) {
    for (const int64_t& row : gradient.rows) {
      Require(declared.dims[0] < 0 || row < declared.dims[0], "Shape mismatch: index of slice ",
              &row - gradient.rows.data(), " exceeded limits of shape; index is ", row, " exceeded ",
              declared.dims[0]);
    }
  }
  if (count_ > 0) declared.dims.assign(sum_.shape().begin(), sum_.shape().end());
  Require(count_ > 0 ? sum_.rank() == values.rank() : std::ssize(declared.dims) <= values.rank(),
          "Shape mismatch: expected values rank ", count_ > 0 ? "" : "at least ", declared.dims.size(),
          ", got ", values.rank());
  for (int axis = 1; axis < std::ssize(declared.dims); ++axis) {
    Require(declared.dims[axis] < 0 || declared.dims[axis] == values.dim(axis),
            "Shape mismatch: expected values dim ", axis, " to be ", declared.dims[axis], ", got ",
            values.dim(axis));
  }
  sum_ = Tensor(options_.dtype, no_rows);
  const Shape one_row = JoinShapes({1}, values.shape(), 1);
  for (int64_t index = 0; index < std::ssize(gradient.rows); ++index) {
    const Tensor value = values.View(index * one_row.elements(), one_row);
    Row& row = rows_[gradient.rows[index]];
    row.sum = row.count++ == 0 ? Stable(value) : AddTensors(row.sum, value);
  }
}

std::optional<Gradient> Accumulator::TryToTake(int32_t count) {
  if (count_ < count) return std::nullopt;
  Gradient result;
  std::vector<double> counts;
  if (options_.is_sparse) {
    result.values = Tensor(options_.dtype, JoinShapes({std::ssize(rows_)}, sum_.shape(), 1));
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

}  // namespace runnel
