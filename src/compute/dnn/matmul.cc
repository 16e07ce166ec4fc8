#include "compute/dnn/matmul.h"

#include <algorithm>
#include <optional>

#include "base/allocator.h"
#include "base/balanced_for.h"
#include "base/parallel.h"
#include "compute/cast.h"
#include "compute/dnn/channels.h"
#include "compute/dnn/onednn.h"
#include "compute/dnn/panel.h"

namespace runnel {
namespace {

// A block of `a` and one panel of `b` stay in the second-level cache together.
constexpr int64_t kBlockDepth = 1024;
constexpr int64_t kBlockFloats = 64 << 10;
// Weights this small stay there whole. Short blocks then write the result almost in order.
constexpr int64_t kSmallWeights = 32 << 10;
constexpr int64_t kRowsForSmallWeights = 48;
// From this many multiply-adds on, oneDNN's set-up no longer counts.
constexpr double kLargeProduct = 1 << 22;
// The least work that one thread takes from another.
constexpr double kPieceNs = 4000;
constexpr int64_t kManyPanels = 16;

int64_t CeilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

double MultiplyAdds(const MatMulShape& s) {
  return static_cast<double>(s.m * s.n) * static_cast<double>(s.k);
}

// The arithmetic, and reading `b` once.
double CostNs(const MatMulShape& s) { return MultiplyAdds(s) / 80 + static_cast<double>(s.k * s.n) / 16; }

// Blocks hold whole runs.
int64_t BlockDepth(const MatMulShape& s) {
  if (s.patches.row_offsets == nullptr) return std::min(s.k, kBlockDepth);
  const int64_t run_length = s.k / s.patches.runs;
  return run_length * std::clamp<int64_t>(kBlockDepth / run_length, 1, s.patches.runs);
}

// All of b's panels, one after another.
Tensor PackPanels(const MatMulShape& s, const float* b, const Tensor& scale) {
  const PanelFormat& format = NativePanelFormat();
  Tensor packed(DType::kFloat, {s.k, format.Padded(s.n)});
  const auto panel_ns = static_cast<double>(s.k * format.width) / 4;
  ParallelFor(CeilDiv(s.n, format.width), panel_ns, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * format.width; column < end * format.width; column += format.width) {
      const int64_t columns = std::min(format.width, s.n - column);
      float* panel = packed.mutable_data<float>() + column * s.k;
      PackPanel(b + column * s.b.column, s.b.row, s.b.column, s.k, columns, panel);
      if (!scale.has_value()) continue;
      float factors[kMaxPanelWidth] = {};
      std::copy_n(scale.data<float>() + column, columns, factors);
      MapChannels(panel, s.k, format.Padded(columns), {.scale = factors}, panel);
    }
  });
  return packed;
}

// One product of the batch, computed panel by panel.
class PanelMatMul {
 public:
  PanelMatMul(const MatMulShape& shape, const float* a, const float* b, bool b_is_packed,
              const Epilogue& epilogue, float* c)
      : s_(shape), a_(a), b_(b), b_is_packed_(b_is_packed), epilogue_(epilogue), c_(c) {}

  // Threads split the larger operand, so that each reads only its share of it.
  void Run() const {
    const int64_t panels = CeilDiv(s_.n, format_.width);
    if (s_.n >= s_.m && panels > 1) {
      ShareColumns(panels);
    } else {
      ShareRows();
    }
  }

 private:
  bool HasSmallWeights() const { return b_is_packed_ && s_.k * s_.n <= kSmallWeights; }
  int64_t MostBlockRows() const {
    return HasSmallWeights() ? kRowsForSmallWeights : std::max<int64_t>(kBlockFloats / block_depth_, 128);
  }

  void ShareColumns(int64_t panels) const {
    const double panel_ns = CostNs(s_) / static_cast<double>(panels);
    if (s_.m > MostBlockRows() || !b_is_packed_) {
      return ParallelFor(panels, panel_ns, [&](int64_t begin, int64_t end) {
        RunPart(0, s_.m, begin * format_.width, std::min(s_.n, end * format_.width));
      });
    }
    // Few panels would divide unevenly, so each is cut in two.
    const int64_t tiles = CeilDiv(s_.m, format_.tile_rows);
    const int64_t cuts = panels < kManyPanels && tiles >= 4 ? 2 : 1;
    const int64_t middle = tiles / 2 * format_.tile_rows;
    const auto multiply = [&](int64_t begin, int64_t end) {
      if (cuts == 1) return RunPart(0, s_.m, begin * format_.width, std::min(s_.n, end * format_.width));
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t column = piece / 2 * format_.width;
        const bool is_top = piece % 2 == 0;
        RunPart(is_top ? 0 : middle, is_top ? middle : s_.m, column, std::min(s_.n, column + format_.width));
      }
    };
    BalancedFor(panels * cuts, static_cast<int64_t>(kPieceNs / panel_ns) + 1,
                panel_ns / static_cast<double>(cuts), multiply);
  }

  void ShareRows() const {
    const double row_ns = CostNs(s_) / static_cast<double>(s_.m);
    const auto multiply = [&](int64_t begin, int64_t end) { RunPart(begin, end, 0, s_.n); };
    if (!HasSmallWeights() || s_.m < 8 * kRowsForSmallWeights) return ParallelFor(s_.m, row_ns, multiply);
    const auto blocks = static_cast<int64_t>(kPieceNs / (row_ns * kRowsForSmallWeights)) + 1;
    BalancedFor(s_.m, blocks * kRowsForSmallWeights, row_ns, multiply);
  }

  void RunPart(int64_t first_row, int64_t end_row, int64_t first_column, int64_t end_column) const {
    const int64_t rows = end_row - first_row;
    const int64_t most_rows = MostBlockRows();
    const int64_t block_rows = rows <= most_rows ? rows : CeilDiv(rows, CeilDiv(rows, most_rows));
    std::optional<Scratch<float>> scratch;
    for (int64_t row = first_row; row < end_row; row += block_rows) {
      for (int64_t column = first_column; column < end_column; column += format_.width) {
        for (int64_t depth = 0; depth < s_.k; depth += block_depth_) {
          PanelProduct p = Block(row, depth, column);
          p.rows = std::min(block_rows, end_row - row);
          if (b_is_packed_) {
            UsePacked(p, depth, column);
          } else if (!CanReadInPlace(p)) {
            if (!scratch) scratch.emplace(block_depth_ * format_.width);
            PackPanel(p.b, s_.b.row, s_.b.column, p.depth, p.columns, scratch->data());
            p.b = scratch->data();
            p.b_stride = format_.Padded(p.columns);
          }
          MultiplyPanel(p);
        }
      }
    }
  }

  // The first block in depth adds the bias and the residual, later ones the sums so far, and the last
  // one activates.
  PanelProduct Block(int64_t row, int64_t depth, int64_t column) const {
    const int64_t offset = row * s_.c_row_stride + column;
    PanelProduct p = {.rows = 0,
                      .depth = std::min(block_depth_, s_.k - depth),
                      .columns = std::min(format_.width, s_.n - column),
                      .a = a_ + row * s_.a.row + depth * s_.a.column,
                      .a_row_stride = s_.a.row,
                      .a_depth_stride = s_.a.column,
                      .b = b_is_packed_ ? b_ : b_ + depth * s_.b.row + column * s_.b.column,
                      .b_stride = s_.b.row,
                      .c = c_ + offset,
                      .c_stride = s_.c_row_stride};
    if (const Patches& all = s_.patches; all.row_offsets != nullptr) {
      const int64_t run_length = s_.k / all.runs;
      p.a = a_;
      p.patches = {all.row_offsets + row, all.run_offsets + depth / run_length, p.depth / run_length};
    }
    if (depth > 0) {
      p.epilogue.residual = p.c;
    } else {
      if (epilogue_.bias != nullptr) p.epilogue.bias = epilogue_.bias + column;
      if (epilogue_.residual != nullptr) p.epilogue.residual = epilogue_.residual + offset;
    }
    if (depth + p.depth == s_.k) p.epilogue.activation = epilogue_.activation;
    return p;
  }

  void UsePacked(PanelProduct& p, int64_t depth, int64_t column) const {
    p.b_stride = format_.Padded(p.columns);
    p.b = b_ + column * s_.k + depth * p.b_stride;
    p.upcoming = p.b + p.depth * p.b_stride;
    p.upcoming_count = std::min(p.depth * p.b_stride, b_ + format_.Padded(s_.n) * s_.k - p.upcoming);
  }

  // Rows far apart compete for the same cache sets, which only matters if they are read many times.
  bool CanReadInPlace(const PanelProduct& p) const {
    return s_.b.column == 1 && p.columns == format_.Padded(p.columns) &&
           (p.rows <= 2 * format_.tile_rows || s_.b.row <= format_.width);
  }

  const PanelFormat& format_ = NativePanelFormat();
  const MatMulShape& s_;
  const int64_t block_depth_ = BlockDepth(s_);
  const float* a_;
  const float* b_;
  bool b_is_packed_;
  Epilogue epilogue_;
  float* c_;
};

// A matrix as sgemm takes it, with one axis contiguous.
struct GemmOperand {
  GemmOperand(const MatrixStrides& strides, int64_t rows, int64_t columns)
      : transposed(columns > 1 && strides.column != 1),
        is_valid(!transposed || rows == 1 || strides.row == 1),
        stride(transposed ? std::max(strides.column, rows) : std::max(strides.row, columns)) {}

  bool transposed;
  bool is_valid;
  int64_t stride;
};

// For a `b` that is used once. Panels would waste lanes on one column, or time on transposing for one row.
bool PrefersOneDnn(const MatMulShape& s) {
  if (s.patches.row_offsets != nullptr) return false;
  const bool is_thin = s.n == 1 || (s.m == 1 && s.b.column != 1);
  return MultiplyAdds(s) >= (is_thin ? 4096 : kLargeProduct) && GemmOperand(s.a, s.m, s.k).is_valid &&
         GemmOperand(s.b, s.k, s.n).is_valid;
}

void MultiplyWithOneDnn(const MatMulShape& s, const float* a, const float* b, Epilogue epilogue, float* c) {
  const GemmOperand left(s.a, s.m, s.k);
  const GemmOperand right(s.b, s.k, s.n);
  const bool accumulate = epilogue.residual == c;
  const int64_t turns = s.batch.turns();
  const ThreadLease lease(CostNs(s) * static_cast<double>(turns));
  const auto multiply = [&](int64_t begin, int64_t end) {
    const ThreadLease own_lease(CostNs(s));
    s.batch.ForEach(begin, end, [&](const LoopNest::Offsets& at) {
      onednn::Gemm(s.m, s.n, s.k, a + at[0], left.transposed, left.stride, b + at[1], right.transposed,
                   right.stride, accumulate, c + at[2], std::max(s.c_row_stride, s.n));
    });
  };
  ParallelFor(turns, turns >= lease.threads() ? CostNs(s) : 0, multiply);
  if (accumulate) epilogue.residual = nullptr;
  if (!epilogue.IsEmpty()) MapChannels(c, turns * s.m, s.n, {.epilogue = epilogue}, c);
}

bool BatchSharesB(const LoopNest& batch) {
  for (int level = 0; level < batch.depth(); ++level) {
    if (batch.level(level).strides[1] != 0) return false;
  }
  return true;
}

}  // namespace

bool CanPackInPlace(int64_t columns) { return columns > 0 && NativePanelFormat().Padded(columns) == columns; }

void PackInPlace(Tensor& b, const Tensor& scale) {
  const int64_t columns = b.shape().back();
  const Tensor packed =
      PackPanels({.k = b.elements() / columns, .n = columns, .b = {columns, 1}}, b.data<float>(), scale);
  CopyElements(packed, 0, b, 0, b.elements());
}

Tensor Unpacked(const Tensor& b) {
  const int64_t columns = b.shape().back();
  const int64_t rows = b.elements() / columns;
  Tensor plain(DType::kFloat, b.shape());
  const float* next = b.data<float>();
  for (int64_t first = 0, width = 0; first < columns; first += width) {
    width = std::min(NativePanelFormat().width, columns - first);
    for (int64_t row = 0; row < rows; ++row, next += width)
      std::copy_n(next, width, plain.mutable_data<float>() + row * columns + first);
  }
  return plain;
}

void MatMulShape::AbsorbBatch() {
  if (batch.depth() == 0) return;
  const LoopNest::Offsets& strides = batch.level(batch.depth() - 1).strides;
  if (strides[1] != 0) return;
  if (m == 1) {
    a.row = strides[0];
    c_row_stride = strides[2];
  }
  if (strides[0] == m * a.row && strides[2] == m * c_row_stride) m *= batch.TakeInnermost().size;
}

void MatMul::Run(const MatMulShape& shape, const Tensor& a, const Tensor& b, const Epilogue& epilogue,
                 Tensor& c) const {
  const DType dtype = c.dtype();
  if (dtype == DType::kFloat) return RunFloat(shape, a, b, epilogue, c);
  if (shape.k == 0) {
    c = Tensor::Zeros(dtype, c.shape());
    return;
  }
  if (dtype == DType::kDouble || dtype == DType::kInt64 || dtype == DType::kComplex64 ||
      dtype == DType::kComplex128) {
    return MultiplyWide(shape, a, b, c);
  }
  // Integers wrap, so narrowing the 64-bit result gives what narrow arithmetic would.
  const DType wide = WidenedDType(dtype) == DType::kFloat ? DType::kFloat : DType::kInt64;
  Tensor wide_c(wide, c.shape());
  MatMul().Run(shape, CastTo(wide, a), CastTo(wide, b), {}, wide_c);
  c = CastTo(dtype, wide_c);
}

void MatMul::RunFloat(const MatMulShape& s, const Tensor& a, const Tensor& b, const Epilogue& epilogue,
                      Tensor& c) const {
  float* out = c.mutable_data<float>();
  if (s.k == 0) {
    const Tensor zeros = Tensor::Zeros(DType::kFloat, c.shape());
    return MapChannels(zeros.data<float>(), c.elements() / s.n, s.n, {.epilogue = epilogue}, out);
  }
  Tensor packed = is_packed_ ? b : Tensor();
  if (!is_packed_ && BatchSharesB(s.batch) &&
      (s.n > 1 || scale_.has_value() || s.patches.row_offsets != nullptr)) {
    const auto pack = [&] { return PackPanels(s, b.data<float>(), scale_); };
    packed = packed_b_.Find(b, {s.k, s.n, s.b.row, s.b.column}, pack);
    if (!packed.has_value() && scale_.has_value()) packed = pack();
  }
  const float* left = a.data<float>();
  const float* right = (packed.has_value() ? packed : b).data<float>();
  if (!packed.has_value() && PrefersOneDnn(s)) return MultiplyWithOneDnn(s, left, right, epilogue, out);

  const auto multiply = [&](const LoopNest::Offsets& at) {
    Epilogue own = epilogue;
    if (own.residual != nullptr) own.residual += at[2];
    PanelMatMul(s, left + at[0], right + at[1], packed.has_value(), own, out + at[2]).Run();
  };
  if (s.batch.depth() == 0) return multiply({});
  ParallelFor(s.batch.turns(), 30 + CostNs(s),
              [&](int64_t begin, int64_t end) { s.batch.ForEach(begin, end, multiply); });
}

}  // namespace runnel
