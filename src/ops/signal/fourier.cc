#include "kernels/fourier.h"

#include <numeric>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// All of these ops work in double precision, on the last `kAxes` axes.

Tensor TransformAxes(Tensor x, int first, int last, bool is_inverse) {
  for (int axis = first; axis < last; ++axis) {
    Dims swap(x.rank());
    std::iota(swap.begin(), swap.end(), 0);
    std::swap(swap[axis], swap.back());
    x = Transposed(x, swap);
    if (!x.IsExclusive()) x = x.Clone();
    const int64_t length = x.shape().back();
    TransformRows(x.mutable_data<Complex128>(), x.elements() / length, length, is_inverse);
    x = Transposed(x, swap);
  }
  return x;
}

template <int kAxes, bool kInverse>
void ComplexTransform(KernelContext& c) {
  Tensor x = CastTo(DType::kComplex128, WithRankAtLeast(c.input(0), kAxes, "input"));
  const int rank = x.rank();
  if (x.elements() > 0) x = TransformAxes(std::move(x), rank - kAxes, rank, kInverse);
  c.SetOutput(0, CastTo(c.output_dtype(0), x));
}

// The shapes of the real and the complex side of a transform.
struct RealShapes {
  RealShapes(const KernelContext& c, int axes) {
    const Shape& input = WithRankAtLeast(c.input(0), axes, "input").shape();
    const Dims lengths = ReadIndexVector(c.input(1), "fft_length");
    Require(std::ssize(lengths) == axes, "fft_length must have shape [", axes, "], but it is ", lengths);
    signal = spectrum = JoinShapes(input.Sub(0, input.rank() - axes), Shape(lengths), 0);
    if (signal.back() > 0) spectrum.Set(signal.rank() - 1, signal.back() / 2 + 1);
  }

  Shape signal;
  Shape spectrum;
};

// Returns false, with the output set to zeros, if there is nothing to transform.
bool CropInput(KernelContext& c, const Shape& needed, const Shape& result, Tensor& cropped) {
  const Tensor& x = c.input(0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    Require(x.dim(axis) == 0 || x.dim(axis) >= needed[axis], "Input dimension ", axis,
            " must have length of at least ", needed[axis], " but got: ", x.dim(axis), "; pad it with zeros");
  }
  if (x.elements() == 0 || needed.elements() == 0) {
    c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), result));
    return false;
  }
  cropped = ReadRegion(x, BoxIn(x.shape(), Dims(x.rank()), needed.dims()));
  return true;
}

template <int kAxes>
void RealTransform(KernelContext& c) {
  const RealShapes shapes(c, kAxes);
  Tensor x;
  if (!CropInput(c, shapes.signal, shapes.spectrum, x)) return;
  Tensor y(DType::kComplex128, shapes.spectrum);
  const int64_t length = x.shape().back();
  TransformRealRows(CastTo(DType::kDouble, x).data<double>(), x.elements() / length, length,
                    y.mutable_data<Complex128>());
  c.SetOutput(0,
              CastTo(c.output_dtype(0), TransformAxes(std::move(y), x.rank() - kAxes, x.rank() - 1, false)));
}

template <int kAxes>
void InverseRealTransform(KernelContext& c) {
  const RealShapes shapes(c, kAxes);
  Tensor x;
  if (!CropInput(c, shapes.spectrum, shapes.signal, x)) return;
  x = TransformAxes(CastTo(DType::kComplex128, x), x.rank() - kAxes, x.rank() - 1, true);
  Tensor y(DType::kComplex128, shapes.signal);
  const int64_t length = y.shape().back();
  const int64_t kept = x.shape().back();
  const int64_t rows = y.elements() / length;
  for (int64_t row = 0; row < rows; ++row) {
    const Complex128* half = x.data<Complex128>() + row * kept;
    Complex128* whole = y.mutable_data<Complex128>() + row * length;
    for (int64_t i = 0; i < length; ++i) whole[i] = i < kept ? half[i] : std::conj(half[length - i]);
  }
  TransformRows(y.mutable_data<Complex128>(), rows, length, true);
  c.SetOutput(0, CastTo(c.output_dtype(0), y));
}

}  // namespace

#define RUNNEL_COMPLEX_PORTS "(input: Tcomplex) -> (output: Tcomplex) where Tcomplex: type = complex64 => {a}"
#define RUNNEL_REAL_PORTS(from, to)                      \
  "(input: " from ", fft_length: int32) -> (output: " to \
  ") where Treal: type = float, Tcomplex: type = complex64"
#define RUNNEL_ADD_TRANSFORMS(suffix, axes)                                                                \
  ops.Add("FFT" suffix RUNNEL_COMPLEX_PORTS, ComplexTransform<axes, false>);                               \
  ops.Add("IFFT" suffix RUNNEL_COMPLEX_PORTS, ComplexTransform<axes, true>);                               \
  ops.Add("RFFT" suffix RUNNEL_REAL_PORTS("Treal", "Tcomplex"), RealTransform<axes>, shapes::RealFourier); \
  ops.Add("IRFFT" suffix RUNNEL_REAL_PORTS("Tcomplex", "Treal"), InverseRealTransform<axes>,               \
          shapes::RealFourier)

void AddFourierOps(OpRegistry& ops) {
  RUNNEL_ADD_TRANSFORMS("", 1);
  RUNNEL_ADD_TRANSFORMS("2D", 2);
  RUNNEL_ADD_TRANSFORMS("3D", 3);
}

}  // namespace runnel
