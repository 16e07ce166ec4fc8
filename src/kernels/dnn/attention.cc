#include "kernels/dnn/attention.h"

#include <algorithm>
#include <utility>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/dnn/softmax.h"

namespace runnel {
namespace {

constexpr int64_t kBlockQueries = 48;
// Few heads are cut into shorter blocks, so that many cores have one each.
constexpr int64_t kShortBlockQueries = 12;
constexpr int64_t kEnoughBlocks = 48;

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
    float sums[kBlockQueries * kMaxPanelWidth];
    for (int64_t column = 0; column < columns_; column += format_.width) {
      const int64_t columns = std::min(format_.width, columns_ - column);
      const int64_t width = format_.Padded(columns);
      for (int64_t depth = 0; depth == 0 || depth < depth_; depth += kBlockDepth) {
        const bool is_last = depth + kBlockDepth >= depth_;
        MultiplyPanel({.rows = rows,
                       .depth = std::min(kBlockDepth, depth_ - depth),
                       .columns = is_last ? columns : width,
                       .a = a + depth * strides.column,
                       .a_row_stride = strides.row,
                       .a_depth_stride = strides.column,
                       .b = memory_.data() + column * depth_ + depth * width,
                       .b_stride = width,
                       .c = is_last ? c + column : sums,
                       .c_stride = is_last ? c_stride : format_.width,
                       .earlier = depth > 0 ? sums : nullptr});
      }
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
  const int64_t blocks = std::clamp(CeilDiv(kEnoughBlocks, s.heads), CeilDiv(s.queries, kBlockQueries),
                                    CeilDiv(s.queries, kShortBlockQueries));
  // Blocks hold whole tiles of the panel kernel.
  const int64_t tile_rows = NativePanelFormat().tile_rows;
  const int64_t tiles = CeilDiv(s.queries, tile_rows);
  const auto first_query = [&](int64_t block) {
    return std::min(s.queries, block * tiles / blocks * tile_rows);
  };
  const int64_t most_rows = CeilDiv(tiles, blocks) * tile_rows;
  const double block_ns =
      static_cast<double>((most_rows + 8) * s.keys) * (0.4 + static_cast<double>(s.depth + s.width) / 80);
  ParallelItems(s.heads * blocks, block_ns, [&](Items& jobs) {
    const Panels keys(s.depth, s.keys);
    const Panels values(s.keys, s.width);
    const Scratch<float> memory(most_rows * s.keys);
    float* const scores = memory.data();
    AttentionHead head{};
    int64_t packed_head = -1;
    while (const std::optional<int64_t> job = jobs.Next()) {
      if (std::exchange(packed_head, *job / blocks) != *job / blocks) {
        head = head_at(packed_head);
        keys.Pack(head.key, s.key);
        values.Pack(head.value, s.value);
      }
      const int64_t first = first_query(*job % blocks);
      const int64_t rows = first_query(*job % blocks + 1) - first;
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
