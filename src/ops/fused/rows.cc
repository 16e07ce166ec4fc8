#include <memory>
#include <mutex>

#include "base/allocator.h"
#include "base/parallel.h"
#include "ops/fused/row_program.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class Rows : public Kernel {
 public:
  explicit Rows(const KernelSetup& setup)
      : inputs_(static_cast<int>(setup.input_types.size())), program_(setup.attrs, inputs_) {
    Require(setup.attrs.Ints("results").size() == setup.output_types.size(), "each output needs a result");
  }

  void Run(KernelContext& c) const override {
    const std::shared_ptr<const Schedule> schedule = ScheduleFor(c);
    if (!schedule->is_by_rows) return RunOnTensors(c, *schedule);
    absl::InlinedVector<float*, 32> starts(schedule->values.size());
    for (int input = 0; input < inputs_; ++input)
      starts[input] = const_cast<float*>(c.input(input).data<float>());
    for (size_t index = 0; index < lines_.size(); ++index) {
      const int output = lines_[index].output;
      if (output == kAbsent) continue;
      const Shape& shape = schedule->values[inputs_ + index].shape;
      const int input = schedule->overwrites[output];
      Tensor& result =
          input != kAbsent ? c.AllocateInPlace(output, shape, {input}) : c.Allocate(output, shape);
      starts[inputs_ + index] = result.mutable_data<float>();
    }
    ParallelFor(schedule->rows, schedule->row_ns, [&](int64_t begin, int64_t end) {
      const Scratch<float> scratch(schedule->scratch_floats);
      for (int64_t row = begin; row < end; row += schedule->block_rows)
        program_.RunBlock(*schedule, starts, row, std::min(schedule->block_rows, end - row), scratch.data());
    });
  }

 private:
  using Schedule = RowProgram::Schedule;
  static constexpr int kAbsent = RowProgram::kAbsent;

  void RunOnTensors(KernelContext& c, const Schedule& schedule) const {
    std::vector<Tensor> tensors(schedule.values.size());
    for (int input = 0; input < inputs_; ++input) tensors[input] = c.TakeInput(input);
    for (int index = 0; index < std::ssize(lines_); ++index) {
      const RowProgram::Line& line = lines_[index];
      const Shape& shape = schedule.values[inputs_ + index].shape;
      Tensor& result = tensors[inputs_ + index];
      for (const int operand : {line.a, line.b}) {
        const Tensor& old = tensors[operand];
        if (line.step.is_elementwise() && program_.last_reader(operand) == index && old.shape() == shape &&
            old.IsExclusive() && !old.is_volatile()) {
          result = old;
        }
      }
      if (!result.has_value()) result = Tensor(DType::kFloat, shape);
      line.step.Apply(tensors[line.a], tensors[line.b], result);
      if (line.output != kAbsent) c.SetOutput(line.output, result);
      for (const int operand : {line.a, line.b}) {
        if (program_.last_reader(operand) == index) tensors[operand].Clear();
      }
    }
  }

  std::shared_ptr<const Schedule> ScheduleFor(const KernelContext& c) const {
    const std::lock_guard lock(mutex_);
    bool fits = schedule_ != nullptr;
    for (int input = 0; fits && input < inputs_; ++input)
      fits = schedule_->values[input].shape == c.input(input).shape();
    if (fits) return schedule_;
    std::vector<Shape> shapes;
    shapes.reserve(inputs_);
    for (int input = 0; input < inputs_; ++input) shapes.push_back(c.input(input).shape());
    return schedule_ = std::make_shared<Schedule>(program_.Plan(shapes));
  }

  const int inputs_;
  const RowProgram program_;
  const std::vector<RowProgram::Line>& lines_ = program_.lines();
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Schedule> schedule_;
};

}  // namespace

// Each step has an op, its node's name and three operands: the numbers of two values, or for a Split a value,
// the part and the number of parts.
void AddRowProgramOps(OpRegistry& ops) {
  ops.Add<Rows>(
      "_RunnelRows(inputs: N * float) -> (outputs: M * float) where N: int, M: int, ops: list(string), "
      "names: list(string), operands: list(int), results: list(int)");
}

}  // namespace runnel
