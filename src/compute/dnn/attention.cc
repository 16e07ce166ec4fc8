#include "compute/dnn/attention.h"

#include <algorithm>

#include "base/allocator.h"
#include "base/parallel.h"
#include "compute/dnn/softmax.h"

namespace runnel {
namespace {

constexpr int64_t kBlockQueries = 48;

// A right-hand matrix, packed whole.
class Panels {
 public:
  Panels(int64_t depth, int64_t columns)
      : depth_(depth), columns_(columns), memory_(depth * format_.Padded(columns)) {}

  void Pack(const float* b, MatrixStrides strides) const {
    for (int64_t column = 0; column < columns_; column += format_.width) {
      PackPanel(b + column * strides.column, strides.row, strides.column, depth_,
                std::min(format_.width, columns_ - column), memory_.data() + column * depth_);
    }
  }

  void Multiply(const float* a, MatrixStrides strides, int64_t rows, float* c, int64_t c_stride) const {
    for (int64_t column = 0; column < columns_; column += format_.width) {
      const int64_t columns = std::min(format_.width, columns_ - column);
      MultiplyPanel({.rows = rows,
                     .depth = depth_,
                     .columns = columns,
                     .a = a,
                     .a_row_stride = strides.row,
                     .a_depth_stride = strides.column,
                     .b = memory_.data() + column * depth_,
                     .b_stride = format_.Padded(columns),
                     .c = c + column,
                     .c_stride = c_stride});
    }
  }

 private:
  const PanelFormat& format_ = NativePanelFormat();
  int64_t depth_;
  int64_t columns_;
  Scratch<float> memory_;
};

}  // namespace

void Attend(const AttentionShape& s, absl::FunctionRef<AttentionHead(int64_t)> head_at) {
  const BinaryLoop scale = FindVectorLoop(s.scaling, DType::kFloat);
  const BinaryLoop add = FindVectorLoop(VectorBinary::kAdd, DType::kFloat);
  const int64_t blocks = (s.queries + kBlockQueries - 1) / kBlockQueries;
  const int64_t most_rows = (s.queries + blocks - 1) / blocks;
  const double block_ns =
      static_cast<double>((most_rows + 8) * s.keys) * (0.4 + static_cast<double>(s.depth + s.width) / 80);
  ParallelFor(s.heads * blocks, block_ns, [&](int64_t begin, int64_t end) {
    const Panels keys(s.depth, s.keys);
    const Panels values(s.keys, s.width);
    const Scratch<float> memory(most_rows * s.keys);
    float* const scores = memory.data();
    AttentionHead head{};
    for (int64_t job = begin; job < end; ++job) {
      if (job == begin || job % blocks == 0) {
        head = head_at(job / blocks);
        keys.Pack(head.key, s.key);
        values.Pack(head.value, s.value);
      }
      const int64_t first = job % blocks * s.queries / blocks;
      const int64_t rows = (job % blocks + 1) * s.queries / blocks - first;
      keys.Multiply(head.query + first * s.query.row, s.query, rows, scores, s.keys);
      if (scale != nullptr) scale(scores, &s.factor, scores, rows * s.keys, Repeat::kRight);
      for (int64_t row = 0; head.mask != nullptr && row < rows; ++row) {
        add(scores + row * s.keys, head.mask + (first + row) * s.mask.row, scores + row * s.keys, s.keys,
            s.mask.column == 0 ? Repeat::kRight : Repeat::kNeither);
      }
      SoftmaxRows(SoftmaxKind::kPlain, scores, rows, s.keys, scores);
      values.Multiply(scores, {s.keys, 1}, rows, head.output + first * s.output_row_stride,
                      s.output_row_stride);
    }
  });
}

}  // namespace runnel
