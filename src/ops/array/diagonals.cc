#include <algorithm>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/array/writable.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// The diagonals from `low` to `high`, where 0 is the main one and those above it are positive.
struct Band {
  Band() = default;
  explicit Band(const Tensor& k) {
    Require(k.rank() <= 1 && (k.elements() == 1 || k.elements() == 2),
            "diag_index must be a scalar, or a vector of one or two elements, but has shape ", k.shape());
    low = k.span<int32_t>().front();
    high = k.span<int32_t>().back();
    Require(low <= high, "lower_diag_index must not be larger than upper_diag_index: ", low, " > ", high);
  }

  int64_t count() const { return high - low + 1; }

  // Returns `matrices`, in which every diagonal must have an element.
  const Shape& Within(const Shape& matrices) const {
    const int64_t rows = matrices[matrices.rank() - 2];
    const int64_t columns = matrices.back();
    for (const int64_t diagonal : {low, high}) {
      Require(diagonal == 0 || (diagonal > -rows && diagonal < columns), "diagonal ", diagonal,
              " is out of bound: it must be between ", -rows, " and ", columns);
    }
    return matrices;
  }

  // The shape in which this band of `matrices` is stored: one row for each diagonal, the highest first.
  Shape PackedShape(const Shape& matrices) const {
    const int64_t rows = matrices[matrices.rank() - 2];
    const int64_t columns = matrices.back();
    Shape shape = matrices.Sub(0, matrices.rank() - 2);
    if (count() > 1) shape.Append(count());
    shape.Append(std::min(rows + std::min<int64_t>(high, 0), columns - std::max<int64_t>(low, 0)));
    return shape;
  }

  int64_t low = 0;
  int64_t high = 0;
};

class BandKernel : public Kernel {
 public:
  explicit BandKernel(const KernelSetup& setup) {
    if (!setup.op.ends_with("V3")) return;
    const int choice = setup.attrs.Choice("align", {"LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"});
    upper_is_right_aligned_ = choice / 2 == 1;
    lower_is_right_aligned_ = choice % 2 == 1;
  }

 protected:
  enum class Direction : uint8_t { kPack, kUnpack };

  void CopyBand(const Band& band, Direction direction, const Tensor& from, Tensor& to) const {
    if (from.elements() == 0 || to.elements() == 0) return;
    const bool packs = direction == Direction::kPack;
    const Shape& matrices = packs ? from.shape() : to.shape();
    const int64_t longest = (packs ? to : from).shape().back();
    const int64_t rows = matrices[matrices.rank() - 2];
    const int64_t columns = matrices.back();
    for (int64_t diagonal = band.low; diagonal <= band.high; ++diagonal) {
      const int64_t row = std::max<int64_t>(-diagonal, 0);
      const int64_t column = std::max<int64_t>(diagonal, 0);
      const int64_t length = std::min(rows - row, columns - column);
      if (length <= 0) continue;
      const bool is_left_aligned =
          (diagonal >= 0 && !upper_is_right_aligned_) || (diagonal <= 0 && !lower_is_right_aligned_);
      const Layout spread{row * columns + column, {rows * columns, columns + 1}};
      const Layout packed{(band.high - diagonal) * longest + (is_left_aligned ? 0 : longest - length),
                          {band.count() * longest, 1}};
      CopyStrided(Dims{matrices.elements() / (rows * columns), length}, from, packs ? spread : packed, to,
                  packs ? packed : spread);
    }
  }

  // The first versions of these ops have no input `k`, and work on the main diagonal.
  static Band BandAt(const KernelContext& c, int input) {
    return c.num_inputs() > input ? Band(c.input(input)) : Band();
  }

  static Tensor& PaddedOutput(KernelContext& c, const Shape& shape) {
    if (c.num_inputs() == 1) return c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), shape));
    FillWith(WithRank(c.input(c.num_inputs() - 1), 0, "padding_value"), c.Allocate(0, shape));
    return c.output(0);
  }

  static void CheckPacked(const Band& band, const Shape& matrices, const Tensor& diagonals) {
    const Shape expected = band.PackedShape(matrices);
    Require(diagonals.shape() == expected, "first dimensions of diagonal don't match: diagonals ", band.low,
            " to ", band.high, " of matrices ", matrices, " must have shape ", expected, ", but have ",
            diagonals.shape());
  }

 private:
  bool upper_is_right_aligned_ = false;
  bool lower_is_right_aligned_ = false;
};

class MatrixDiagPart : public BandKernel {
 public:
  using BandKernel::BandKernel;

  void Run(KernelContext& c) const override {
    const Tensor& x = WithRankAtLeast(c.input(0), 2, "input");
    const Band band = BandAt(c, 1);
    CopyBand(band, Direction::kPack, x, PaddedOutput(c, band.PackedShape(band.Within(x.shape()))));
  }
};

class MatrixSetDiag : public BandKernel {
 public:
  using BandKernel::BandKernel;

  void Run(KernelContext& c) const override {
    const Band band = BandAt(c, 2);
    const Shape& matrices = band.Within(WithRankAtLeast(c.input(0), 2, "input").shape());
    CheckPacked(band, matrices, WithRankAtLeast(c.input(1), 1, "diagonal"));
    CopyBand(band, Direction::kUnpack, c.input(1), WritableCopy(c, 0, 0));
  }
};

class MatrixDiag : public BandKernel {
 public:
  using BandKernel::BandKernel;

  void Run(KernelContext& c) const override {
    const Band band = BandAt(c, 1);
    const int packed_rank = band.count() > 1 ? 2 : 1;
    const Tensor& diagonals = WithRankAtLeast(c.input(0), packed_rank, "diagonal");
    const int64_t least_rows = diagonals.shape().back() - std::min<int64_t>(band.high, 0);
    const int64_t least_columns = diagonals.shape().back() + std::max<int64_t>(band.low, 0);
    int64_t rows = c.num_inputs() > 1 ? ReadScalarIndex(c.input(2), "num_rows") : -1;
    int64_t columns = c.num_inputs() > 1 ? ReadScalarIndex(c.input(3), "num_cols") : -1;
    if (rows == -1 && columns == -1) rows = columns = std::max(least_rows, least_columns);
    Shape shape = diagonals.shape().Sub(0, diagonals.rank() - packed_rank);
    shape.Append(Shape{rows == -1 ? least_rows : rows, columns == -1 ? least_columns : columns});
    CheckPacked(band, shape, diagonals);
    CopyBand(band, Direction::kUnpack, diagonals, PaddedOutput(c, shape));
  }
};

void MatrixBandPart(KernelContext& c) {
  const Tensor& x = WithRankAtLeast(c.input(0), 2, "input");
  const int64_t rows = x.dim(x.rank() - 2);
  const int64_t columns = x.shape().back();
  const int64_t below = ReadScalarIndex(c.input(1), "num_lower");
  const int64_t above = ReadScalarIndex(c.input(2), "num_upper");
  Require(below <= rows && above <= columns, "num_lower ", below, " and num_upper ", above,
          " must be negative or at most the numbers of rows and columns, ", rows, " and ", columns);
  Tensor& out = c.SetOutput(0, Tensor::Zeros(x.dtype(), x.shape()));
  const int64_t area = rows * columns;
  for (int64_t row = 0; row < rows && x.elements() > 0; ++row) {
    const int64_t first = below < 0 ? 0 : std::max<int64_t>(row - below, 0);
    const int64_t last = above < 0 ? columns : std::min(row + above + 1, columns);
    const int64_t offset = row * columns + first;
    if (first < last) CopyRows(x.elements() / area, last - first, x, offset, area, out, offset, area);
  }
}

void Diag(KernelContext& c) {
  const Tensor& diagonal = WithRankAtLeast(c.input(0), 1, "diagonal");
  Tensor& out =
      c.SetOutput(0, Tensor::Zeros(diagonal.dtype(), JoinShapes(diagonal.shape(), diagonal.shape(), 0)));
  CopyRows(diagonal.elements(), 1, diagonal, 0, 1, out, 0, diagonal.elements() + 1);
}

void DiagPart(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Shape half = x.shape().Sub(0, x.rank() / 2);
  Require(x.rank() > 0 && JoinShapes(half, half, 0) == x.shape(), "Invalid shape ", x.shape(),
          ": its two halves must be equal");
  CopyRows(half.elements(), 1, x, 0, half.elements() + 1, c.Allocate(0, half), 0, 1);
}

}  // namespace

void AddDiagonalOps(OpRegistry& ops) {
  // Graphs from before TensorFlow 0.11 have the names that begin with Batch.
  for (const char* age : {"", "Batch"}) {
    ops.Add<MatrixDiag>(Cat(age, "MatrixDiag(diagonal: T) -> (output: T) where T: type => {a a[-1]}"));
    ops.Add<MatrixDiagPart>(Cat(age, "MatrixDiagPart(input: T) -> (diagonal: T) where T: type"),
                            shapes::MatrixDiagPart);
    ops.Add<MatrixSetDiag>(
        Cat(age, "MatrixSetDiag(input: T, diagonal: T) -> (output: T) where T: type => {a}"));
  }
  ops.Add(
      "BatchMatrixBandPart(input: T, num_lower: int64, num_upper: int64) -> (band: T) where T: type => {a}",
      MatrixBandPart);
  for (const auto& [version, align] : {std::pair("V2", ""), {"V3", ", align: string = 'RIGHT_LEFT'"}}) {
    ops.Add<MatrixDiag>(
        Cat("MatrixDiag", version, "(diagonal: T, k: int32, num_rows: int32, num_cols: int32, ",
            "padding_value: T) -> (output: T) where T: type", align),
        shapes::MatrixDiag);
    ops.Add<MatrixDiagPart>(Cat("MatrixDiagPart", version, "(input: T, k: int32, padding_value: T) ",
                                "-> (diagonal: T) where T: type", align),
                            shapes::MatrixDiagPart);
    ops.Add<MatrixSetDiag>(Cat("MatrixSetDiag", version, "(input: T, diagonal: T, k: int32) ",
                               "-> (output: T) where T: type", align, " => {a}"));
  }
  ops.Add(
      "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> (band: T) where T: type, "
      "Tindex: type = int64 => {a}",
      MatrixBandPart);
  ops.Add("Diag(diagonal: T) -> (output: T) where T: type => {a a}", Diag);
  ops.Add("DiagPart(input: T) -> (diagonal: T) where T: type", DiagPart, shapes::DiagPart);
}

}  // namespace runnel
