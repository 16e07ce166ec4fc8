#pragma once

// Many row steps as one loop. It takes a few rows at a time through all of them, so that what passes between
// steps stays in the first-level cache.

#include <span>
#include <string>
#include <vector>

#include "graph/attrs.h"
#include "ops/fused/row_step.h"

namespace runnel {

// Values are numbered with the inputs first, and then one for each step.
class RowProgram {
 public:
  static constexpr int kAbsent = -1;
  static constexpr int64_t kMostWidth = 16384;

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

  // The attributes are those of _RunnelRows.
  RowProgram(const Attrs& attrs, int inputs);

  const std::vector<Line>& lines() const { return lines_; }
  int last_reader(int value) const { return last_readers_[value]; }
  bool IsElementwise() const;

  // Throws as the steps would.
  Schedule Plan(std::span<const Shape> inputs) const;
  // For a caller that cuts its own blocks. Each input is one block, one row of it, or one column.
  Schedule PlanBlock(std::span<const Shape> inputs) const;

  // At most block_rows rows, from `row` on. `starts` has the inputs and outputs, by value. Unless `columns`
  // is zero, it takes the place of every width but 1.
  void RunBlock(const Schedule& schedule, std::span<float* const> starts, int64_t row, int64_t rows,
                float* scratch, int64_t columns = 0) const;

 private:
  std::vector<Value> ValuesFor(std::span<const Shape> inputs) const;
  static bool MeasureRows(Schedule& schedule, bool is_flat);
  bool DivideIntoRows(Schedule& schedule, bool is_flat) const;
  void PlaceValues(Schedule& schedule, int64_t block_floats) const;
  int InputToOverwrite(const Schedule& schedule, int line) const;

  int inputs_;
  int outputs_;
  std::vector<Line> lines_;
  std::vector<int> last_readers_;  // By value.
};

}  // namespace runnel
