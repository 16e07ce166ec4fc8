// Many row steps as one kernel. It takes a few rows at a time through all of them, so that what passes
// between steps stays in the first-level cache.

#include <algorithm>
#include <mutex>

#include "base/allocator.h"
#include "base/parallel.h"
#include "ops/fused/row_step.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

constexpr int64_t kBlockFloats = 1024;
constexpr int64_t kMostWidth = 16384;
// Below this, a call for each row costs more than fusion saves.
constexpr int64_t kFewestBroadcastColumns = 8;
constexpr int kAbsent = -1;

// Values are numbered with the inputs first, and then one for each step.
struct Line {
  RowStep step;
  int a;
  int b;
  std::string label;
  int output = kAbsent;
};

struct Value {
  Shape shape;
  int64_t width = 1;
  // Otherwise one row stands for all.
  bool has_rows = false;
  // Of a value that is neither an input nor an output.
  int64_t scratch_offset = kAbsent;
};

// How to run on inputs of certain shapes.
struct Schedule {
  std::vector<Value> values;
  // Otherwise the steps run one after another on whole tensors.
  bool is_by_rows = false;
  int64_t rows = 1;
  int64_t block_rows = 1;
  int64_t scratch_floats = 0;
  double row_ns = 0;
  // By output: an input that it may overwrite.
  std::vector<int> overwrites;
};

void CombineRows(BinaryLoop loop, const float* a, const Value& left, const float* b, const Value& right,
                 int64_t rows, int64_t width, float* to) {
  const int64_t count = rows * width;
  const int64_t a_count = left.has_rows ? rows * left.width : left.width;
  const int64_t b_count = right.has_rows ? rows * right.width : right.width;
  const auto repeat = [](int64_t x, int64_t y) {
    return x == y ? Repeat::kNeither : x == 1 ? Repeat::kLeft : Repeat::kRight;
  };
  if ((a_count == count || a_count == 1) && (b_count == count || b_count == 1)) {
    return loop(a, b, to, count, repeat(a_count, b_count));
  }
  for (int64_t row = 0; row < rows; ++row) {
    loop(left.has_rows ? a + row * left.width : a, right.has_rows ? b + row * right.width : b,
         to + row * width, width, repeat(left.width, right.width));
  }
}

class RowProgram : public Kernel {
 public:
  explicit RowProgram(const KernelSetup& setup) : inputs_(static_cast<int>(setup.input_types.size())) {
    const std::vector<std::string>& ops = setup.attrs.Strings("ops");
    const std::vector<std::string>& names = setup.attrs.Strings("names");
    const std::vector<int64_t>& operands = setup.attrs.Ints("operands");
    const std::vector<int64_t>& results = setup.attrs.Ints("results");
    Require(names.size() == ops.size() && operands.size() == 3 * ops.size() &&
                results.size() == setup.output_types.size(),
            "the lengths of its lists disagree");
    last_readers_.resize(inputs_ + ops.size(), kAbsent);
    for (int index = 0; index < std::ssize(ops); ++index) {
      std::optional<RowStep> step = RowStep::For(ops[index]);
      if (!step) throw Unimplemented("the op ", ops[index], " cannot be fused");
      const int64_t* given = operands.data() + int64_t{3} * index;
      const int64_t b = step->is_binary() ? given[1] : given[0];
      if (step->kind == RowStep::Kind::kSplit)
        std::tie(step->part, step->parts) = std::pair(given[1], given[2]);
      Require(std::min({given[0], b, step->part}) >= 0 && std::max(given[0], b) < inputs_ + index &&
                  step->part < step->parts,
              "step ", index, " has an operand that is out of range");
      last_readers_[given[0]] = last_readers_[b] = index;
      lines_.push_back({*step, static_cast<int>(given[0]), static_cast<int>(b),
                        Cat("node '", names[index], "' (op ", ops[index], ")")});
    }
    for (int output = 0; output < std::ssize(results); ++output) {
      const int64_t line = results[output];
      Require(line >= 0 && line < std::ssize(lines_) && lines_[line].output == kAbsent,
              "each result must be another step");
      lines_[line].output = output;
    }
  }

  void Run(KernelContext& c) const override {
    const std::shared_ptr<const Schedule> schedule = ScheduleFor(c);
    if (!schedule->is_by_rows) return RunOnTensors(c, *schedule);
    Pointers starts(schedule->values.size());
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
    ParallelFor(schedule->rows, schedule->row_ns,
                [&](int64_t begin, int64_t end) { RunOnRows(*schedule, starts, begin, end); });
  }

 private:
  using Pointers = absl::InlinedVector<float*, 32>;

  void RunOnRows(const Schedule& schedule, const Pointers& starts, int64_t begin, int64_t end) const {
    const std::vector<Value>& values = schedule.values;
    const Scratch<float> scratch(schedule.scratch_floats);
    for (int64_t row = begin; row < end; row += schedule.block_rows) {
      const auto place = [&](size_t index) {
        const Value& value = values[index];
        if (value.scratch_offset != kAbsent) return scratch.data() + value.scratch_offset;
        return value.has_rows ? starts[index] + row * value.width : starts[index];
      };
      size_t made = inputs_;
      for (const Line& line : lines_) {
        const int64_t rows = values[made].has_rows ? std::min(schedule.block_rows, end - row) : 1;
        if (line.step.is_binary()) {
          CombineRows(line.step.binary, place(line.a), values[line.a], place(line.b), values[line.b], rows,
                      values[made].width, place(made));
        } else {
          line.step.ApplyToRows(place(line.a), rows, values[line.a].width, place(made));
        }
        ++made;
      }
    }
  }

  void RunOnTensors(KernelContext& c, const Schedule& schedule) const {
    std::vector<Tensor> tensors(schedule.values.size());
    for (int input = 0; input < inputs_; ++input) tensors[input] = c.TakeInput(input);
    for (int index = 0; index < std::ssize(lines_); ++index) {
      const Line& line = lines_[index];
      const Shape& shape = schedule.values[inputs_ + index].shape;
      Tensor& result = tensors[inputs_ + index];
      for (const int operand : {line.a, line.b}) {
        const Tensor& old = tensors[operand];
        if (line.step.is_elementwise() && last_readers_[operand] == index && old.shape() == shape &&
            old.IsExclusive() && !old.is_volatile()) {
          result = old;
        }
      }
      if (!result.has_value()) result = Tensor(DType::kFloat, shape);
      line.step.Apply(tensors[line.a], tensors[line.b], result);
      if (line.output != kAbsent) c.SetOutput(line.output, result);
      for (const int operand : {line.a, line.b}) {
        if (last_readers_[operand] == index) tensors[operand].Clear();
      }
    }
  }

  std::shared_ptr<const Schedule> ScheduleFor(const KernelContext& c) const {
    const std::lock_guard lock(mutex_);
    bool fits = schedule_ != nullptr;
    for (int input = 0; fits && input < inputs_; ++input)
      fits = schedule_->values[input].shape == c.input(input).shape();
    if (!fits) schedule_ = std::make_shared<Schedule>(MakeSchedule(c));
    return schedule_;
  }

  Schedule MakeSchedule(const KernelContext& c) const {
    Schedule schedule;
    std::vector<Value>& values = schedule.values;
    for (int input = 0; input < inputs_; ++input) values.push_back({c.input(input).shape()});
    for (const Line& line : lines_) {
      InContext(
          [&] { values.push_back({line.step.ResultShape(values[line.a].shape, values[line.b].shape)}); },
          line.label);
    }
    // With no row in sight, every element is one.
    const bool is_elementwise =
        std::ranges::all_of(lines_, [](const Line& line) { return line.step.is_elementwise(); });
    schedule.is_by_rows =
        (is_elementwise && DivideIntoRows(schedule, true)) || DivideIntoRows(schedule, false);
    if (schedule.is_by_rows) PlaceValues(schedule, c.num_outputs());
    return schedule;
  }

  bool DivideIntoRows(Schedule& schedule, bool is_flat) const {
    schedule.rows = 1;
    for (Value& value : schedule.values) {
      if (value.shape.elements() == 0) return false;
      value.width = is_flat || value.shape.rank() == 0 ? 1 : value.shape.back();
      const int64_t rows = value.shape.elements() / value.width;
      value.has_rows = rows > 1;
      if (value.width > kMostWidth || (value.has_rows && schedule.rows > 1 && rows != schedule.rows))
        return false;
      schedule.rows = std::max(schedule.rows, rows);
    }
    for (size_t index = 0; index < lines_.size() && schedule.rows > 1; ++index) {
      const Value& made = schedule.values[inputs_ + index];
      if (lines_[index].output != kAbsent && !made.has_rows) return false;
      if (made.has_rows && made.width > 1 && made.width < kFewestBroadcastColumns) return false;
    }
    return true;
  }

  void PlaceValues(Schedule& schedule, int outputs) const {
    std::vector<Value>& values = schedule.values;
    const int64_t width = std::ranges::max(values, {}, &Value::width).width;
    schedule.block_rows = std::clamp<int64_t>(kBlockFloats / width, 1, schedule.rows);
    const int64_t register_floats = (schedule.block_rows * width + 15) & -16;
    std::vector<int64_t> free_offsets;
    schedule.overwrites.resize(outputs, kAbsent);
    for (int index = 0; index < std::ssize(lines_); ++index) {
      const Line& line = lines_[index];
      Value& made = values[inputs_ + index];
      schedule.row_ns +=
          line.step.element_ns * static_cast<double>(std::max(made.width, values[line.a].width));
      if (line.output != kAbsent) {
        schedule.overwrites[line.output] = InputToOverwrite(schedule, index);
      } else if (free_offsets.empty()) {
        made.scratch_offset =
            std::exchange(schedule.scratch_floats, schedule.scratch_floats + register_floats);
      } else {
        made.scratch_offset = free_offsets.back();
        free_offsets.pop_back();
      }
      for (const int operand : {line.a, line.b != line.a ? line.b : kAbsent}) {
        if (operand != kAbsent && last_readers_[operand] == index &&
            values[operand].scratch_offset != kAbsent) {
          free_offsets.push_back(values[operand].scratch_offset);
        }
      }
    }
  }

  int InputToOverwrite(const Schedule& schedule, int line) const {
    const int last_reader = lines_[line].step.is_elementwise() ? line : line - 1;
    for (int input = 0; input < inputs_; ++input) {
      if (schedule.values[input].shape == schedule.values[inputs_ + line].shape &&
          last_readers_[input] <= last_reader && std::ranges::count(schedule.overwrites, input) == 0) {
        return input;
      }
    }
    return kAbsent;
  }

  int inputs_;
  std::vector<Line> lines_;
  std::vector<int> last_readers_;  // By value.
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Schedule> schedule_;
};

}  // namespace

// Each step has an op, its node's name and three operands: the numbers of two values, or for a Split a value,
// the part and the number of parts.
void AddRowProgramOps(OpRegistry& ops) {
  ops.Add<RowProgram>(
      "_RunnelRows(inputs: N * float) -> (outputs: M * float) where N: int, M: int, ops: list(string), "
      "names: list(string), operands: list(int), results: list(int)");
}

}  // namespace runnel
