#include "kernels/dnn/matmul.h"

#include <algorithm>
#include <optional>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/dnn/channels.h"
#include "kernels/dnn/tiled_product.h"

namespace runnel {
namespace {

// A matrix times a few vectors, with both contiguous along the depth or the vectors copied so.
struct ThinProduct {
  // Panels would waste their lanes on one column, and their time on transposing `b` for a few rows.
  static std::optional<ThinProduct> Of(const MatMulShape& s) {
    constexpr int64_t kLeastDepth = 16;
    constexpr int64_t kMostVectors = 4;
    if (s.has_patches() || s.k < kLeastDepth) return std::nullopt;
    if (s.n == 1 && s.a.column == 1)
      return ThinProduct{true, s.m, s.a.row, 1, {0, s.b.row}, {0, s.c_row_stride}};
    if (s.m <= kMostVectors && s.b.row == 1 && s.b.column != 1)
      return ThinProduct{false, s.n, s.b.column, s.m, s.a, {s.c_row_stride, 1}};
    return std::nullopt;
  }

  void Run(int64_t depth, const float* a, const float* b, float* c) const {
    const float* const matrix = is_matrix_left ? a : b;
    const float* from = is_matrix_left ? b : a;
    int64_t step = vector.row;
    std::optional<Scratch<float>> gathered;
    if (vector.column != 1) {
      float* to = gathered.emplace(vectors * depth).data();
      for (int64_t index = 0; index < vectors; ++index) {
        for (int64_t k = 0; k < depth; ++k) *to++ = from[index * vector.row + k * vector.column];
      }
      from = gathered->data();
      step = depth;
    }
    if (depth <= kSplitDepth) return RunSplits(depth, 1, matrix, from, step, c, result);
    const int64_t splits = CeilDiv(depth, kSplitDepth);
    const Scratch<float> partial(splits * vectors * rows);
    RunSplits(depth, splits, matrix, from, step, partial.data(), {rows, 1});
    SumChannels({.x = partial.data()}, splits, vectors * rows, partial.data());
    for (int64_t index = 0; index < vectors * rows; ++index)
      c[index / rows * result.row + index % rows * result.column] = partial[index];
  }

  void RunSplits(int64_t depth, int64_t splits, const float* matrix, const float* from, int64_t step,
                 float* to, MatrixStrides to_strides) const {
    constexpr int64_t kRowsAtOnce = 4;
    const int64_t blocks = CeilDiv(rows, kRowsAtOnce);
    const auto floats = static_cast<double>(std::min(rows, kRowsAtOnce) * std::min(depth, kSplitDepth));
    ParallelFor(splits * blocks, 10 + floats * static_cast<double>(3 + vectors) / 40,
                [&](int64_t begin, int64_t end) {
                  for (int64_t part = begin; part < end;) {
                    const int64_t split = splits == 1 ? 0 : part / blocks;
                    // Several vectors take turns at a few rows, which stay in the cache meanwhile.
                    const int64_t count = vectors > 1 ? 1 : std::min(end, (split + 1) * blocks) - part;
                    const int64_t row = (part - split * blocks) * kRowsAtOnce;
                    const int64_t first = split * kSplitDepth;
                    for (int64_t index = 0; index < vectors; ++index) {
                      MultiplyByVector(
                          matrix + row * row_stride + first, std::min(count * kRowsAtOnce, rows - row),
                          row_stride, from + index * step + first, std::min(kSplitDepth, depth - first),
                          to + (split * vectors + index) * to_strides.row + row * to_strides.column,
                          to_strides.column);
                    }
                    part += count;
                  }
                });
  }

  // Each lane of the kernel then adds up no more than kBlockDepth products.
  static constexpr int64_t kSplitDepth = 4096;

  bool is_matrix_left;
  int64_t rows;
  int64_t row_stride;
  int64_t vectors;
  // The rows of these two go with the vectors.
  MatrixStrides vector;
  MatrixStrides result;
};

void ForEachProduct(const MatMulShape& s, double product_ns,
                    absl::FunctionRef<void(const LoopNest::Offsets&)> multiply) {
  if (s.batch.depth() == 0) return multiply({});
  ParallelFor(s.batch.turns(), 30 + product_ns,
              [&](int64_t begin, int64_t end) { s.batch.ForEach(begin, end, multiply); });
}

// For the products that have no use for a packed `b`. Returns whether this is one.
bool MultiplyThin(const MatMulShape& s, const float* a, const float* b, const Epilogue& epilogue, Tensor& c) {
  const std::optional<ThinProduct> thin = ThinProduct::Of(s);
  // A transposed matrix times a column is a row times that matrix.
  const bool is_turned =
      !thin && s.n == 1 && s.m > 1 && s.a.row == 1 && s.c_row_stride == 1 && !s.has_patches();
  if (!thin && !is_turned) return false;
  // The result may hold the residual.
  std::optional<Scratch<float>> apart;
  float* const out = c.mutable_data<float>();
  float* const sums = epilogue.residual == out ? apart.emplace(c.elements()).data() : out;
  if (thin) {
    ForEachProduct(s, s.MultiplyAdds() / 10,
                   [&](const LoopNest::Offsets& at) { thin->Run(s.k, a + at[0], b + at[1], sums + at[2]); });
  } else {
    const MatMulShape turned = {1, s.k, s.m, {0, s.b.row}, {s.a.column, 1}, s.m, s.batch};
    ForEachProduct(s, ProductCostNs(turned), [&](const LoopNest::Offsets& at) {
      MultiplyInTiles(turned, b + at[1], {a + at[0]}, {}, {sums + at[2]});
    });
  }
  if (!epilogue.IsEmpty()) MapChannels(sums, c.elements() / s.n, s.n, {.epilogue = epilogue}, out);
  return true;
}

bool BatchSharesB(const LoopNest& batch) {
  for (int level = 0; level < batch.depth(); ++level) {
    if (batch.level(level).strides[1] != 0) return false;
  }
  return true;
}

}  // namespace

bool CanPackInPlace(int64_t columns) { return columns > 0 && NativePanelFormat().Padded(columns) == columns; }

void PackInPlace(Tensor& b) {
  const int64_t columns = b.shape().back();
  const Tensor packed =
      PackPanels({.k = b.elements() / columns, .n = columns, .b = {columns, 1}}, b.data<float>());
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
  const float* const left = a.data<float>();
  if (!is_packed_ && MultiplyThin(s, left, b.data<float>(), epilogue, c)) return;
  Tensor packed = is_packed_ ? b : Tensor();
  if (!is_packed_ && BatchSharesB(s.batch))
    packed =
        packed_b_.Find(b, {s.k, s.n, s.b.row, s.b.column}, [&] { return PackPanels(s, b.data<float>()); });
  const float* const right = (packed.has_value() ? packed : b).data<float>();
  ForEachProduct(s, ProductCostNs(s), [&](const LoopNest::Offsets& at) {
    MultiplyInTiles(s, left + at[0], {right + at[1], packed.has_value()}, epilogue.From(0, at[2]),
                    {out + at[2]});
  });
}

}  // namespace runnel
