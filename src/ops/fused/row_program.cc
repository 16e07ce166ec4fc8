#include "ops/fused/row_program.h"

#include <algorithm>

#include "base/error.h"

namespace runnel {
namespace {

constexpr int64_t kBlockFloats = 1024;
// Below this, a call for each row costs more than fusion saves.
constexpr int64_t kFewestBroadcastColumns = 8;

struct RowOperand {
  const float* data;
  int64_t width;
  bool has_rows;
};

void CombineRows(BinaryLoop loop, RowOperand a, RowOperand b, int64_t rows, int64_t width, float* to) {
  const int64_t count = rows * width;
  const int64_t a_count = a.has_rows ? rows * a.width : a.width;
  const int64_t b_count = b.has_rows ? rows * b.width : b.width;
  const auto repeat = [](int64_t x, int64_t y) {
    return x == y ? Repeat::kNeither : x == 1 ? Repeat::kLeft : Repeat::kRight;
  };
  if ((a_count == count || a_count == 1) && (b_count == count || b_count == 1)) {
    return loop(a.data, b.data, to, count, repeat(a_count, b_count));
  }
  for (int64_t row = 0; row < rows; ++row) {
    loop(a.has_rows ? a.data + row * a.width : a.data, b.has_rows ? b.data + row * b.width : b.data,
         to + row * width, width, repeat(a.width, b.width));
  }
}

}  // namespace

RowProgram::RowProgram(const Attrs& attrs, int inputs)
    : inputs_(inputs), outputs_(static_cast<int>(attrs.Ints("results").size())) {
  const std::vector<std::string>& ops = attrs.Strings("ops");
  const std::vector<std::string>& names = attrs.Strings("names");
  const std::vector<int64_t>& operands = attrs.Ints("operands");
  const std::vector<int64_t>& results = attrs.Ints("results");
  Require(names.size() == ops.size() && operands.size() == 3 * ops.size(),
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

bool RowProgram::IsElementwise() const {
  return std::ranges::all_of(lines_, [](const Line& line) { return line.step.is_elementwise(); });
}

RowProgram::Schedule RowProgram::Plan(std::span<const Shape> inputs) const {
  Schedule schedule{ValuesFor(inputs)};
  // With no row in sight, every element is one.
  schedule.is_by_rows =
      (IsElementwise() && DivideIntoRows(schedule, true)) || DivideIntoRows(schedule, false);
  if (schedule.is_by_rows) PlaceValues(schedule, kBlockFloats);
  return schedule;
}

RowProgram::Schedule RowProgram::PlanBlock(std::span<const Shape> inputs) const {
  Schedule schedule{ValuesFor(inputs)};
  schedule.is_by_rows = MeasureRows(schedule, false);
  PlaceValues(schedule, INT32_MAX);
  return schedule;
}

void RowProgram::RunBlock(const Schedule& schedule, std::span<float* const> starts, int64_t row, int64_t rows,
                          float* scratch, int64_t columns) const {
  const std::vector<Value>& values = schedule.values;
  const auto width = [&](size_t index) {
    return columns != 0 && values[index].width > 1 ? columns : values[index].width;
  };
  const auto place = [&](size_t index) {
    const Value& value = values[index];
    if (value.scratch_offset != kAbsent) return scratch + value.scratch_offset;
    return value.has_rows ? starts[index] + row * value.width : starts[index];
  };
  const auto operand = [&](size_t index) {
    return RowOperand{place(index), width(index), values[index].has_rows};
  };
  size_t made = inputs_;
  for (const Line& line : lines_) {
    const int64_t made_rows = values[made].has_rows ? rows : 1;
    if (line.step.is_binary()) {
      CombineRows(line.step.binary, operand(line.a), operand(line.b), made_rows, width(made), place(made));
    } else {
      line.step.ApplyToRows(place(line.a), made_rows, width(line.a), place(made));
    }
    ++made;
  }
}

std::vector<RowProgram::Value> RowProgram::ValuesFor(std::span<const Shape> inputs) const {
  std::vector<Value> values;
  for (const Shape& shape : inputs) values.push_back({shape});
  for (const Line& line : lines_) {
    InContext([&] { values.push_back({line.step.ResultShape(values[line.a].shape, values[line.b].shape)}); },
              line.label);
  }
  return values;
}

bool RowProgram::MeasureRows(Schedule& schedule, bool is_flat) {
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
  return true;
}

bool RowProgram::DivideIntoRows(Schedule& schedule, bool is_flat) const {
  if (!MeasureRows(schedule, is_flat)) return false;
  for (size_t index = 0; index < lines_.size() && schedule.rows > 1; ++index) {
    const Value& made = schedule.values[inputs_ + index];
    if (lines_[index].output != kAbsent && !made.has_rows) return false;
    if (made.has_rows && made.width > 1 && made.width < kFewestBroadcastColumns) return false;
  }
  return true;
}

void RowProgram::PlaceValues(Schedule& schedule, int64_t block_floats) const {
  std::vector<Value>& values = schedule.values;
  const int64_t width = std::ranges::max(values, {}, &Value::width).width;
  schedule.block_rows = std::clamp<int64_t>(block_floats / width, 1, schedule.rows);
  const int64_t register_floats = (schedule.block_rows * width + 15) & -16;
  std::vector<int64_t> free_offsets;
  schedule.overwrites.resize(outputs_, kAbsent);
  for (int index = 0; index < std::ssize(lines_); ++index) {
    const Line& line = lines_[index];
    Value& made = values[inputs_ + index];
    schedule.row_ns += line.step.element_ns * static_cast<double>(std::max(made.width, values[line.a].width));
    if (line.output != kAbsent) {
      schedule.overwrites[line.output] = InputToOverwrite(schedule, index);
    } else if (free_offsets.empty()) {
      made.scratch_offset = std::exchange(schedule.scratch_floats, schedule.scratch_floats + register_floats);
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

int RowProgram::InputToOverwrite(const Schedule& schedule, int line) const {
  const int last_reader = lines_[line].step.is_elementwise() ? line : line - 1;
  for (int input = 0; input < inputs_; ++input) {
    if (schedule.values[input].shape == schedule.values[inputs_ + line].shape &&
        last_readers_[input] <= last_reader && std::ranges::count(schedule.overwrites, input) == 0) {
      return input;
    }
  }
  return kAbsent;
}

}  // namespace runnel
