// Greyscale dilation: a depthwise convolution with sums for products, and a maximum for the sum.

#include <limits>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/dnn/pooling.h"
#include "ops/arguments.h"
#include "ops/nn/image_attrs.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

class Dilation : public Kernel {
 public:
  explicit Dilation(const KernelSetup& setup)
      : pass_(setup.op.ends_with("Input")    ? ConvPass::kInputGradient
              : setup.op.ends_with("Filter") ? ConvPass::kFilterGradient
                                             : ConvPass::kForward),
        layout_(setup.attrs),
        window_(setup.attrs, layout_),
        strides_(SpatialSteps(layout_.AxisValues(setup.attrs.Ints("strides"), "strides"), "strides")) {}

  void Run(KernelContext& c) const override {
    const Tensor input = WidenFloat16(WithRank(c.input(0), 4, "input"));
    const Tensor filter = WidenFloat16(WithRank(c.input(1), 3, "filter"));
    Require(input.dim(3) == filter.dim(2), "input and filter must have the same depth: ", input.dim(3),
            " vs ", filter.dim(2));
    const Window window = window_.Place(input.shape(), filter.shape().dims().first(2), strides_);
    Tensor maxima(input.dtype(), OutputShape(window, 4, input.dim(3)));
    Tensor winners(DType::kInt64, maxima.shape());
    FillWith(Tensor::Scalar<int64_t>(-1), winners);
    const auto slide = Dispatch<Join<NativeFloatTypes, IntegerTypes>>(
        input.dtype(), []<class T>() { return &Dilation::Slide<T>; });
    const int64_t pixels = maxima.elements() == 0 ? 0 : window.batch * window.OutputPixels();
    ParallelFor(pixels, filter.elements(), [&](int64_t begin, int64_t end) {
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        std::vector<Tap> taps;
        window.ForEachTap(pixel, [&](int64_t tap, int64_t source) { taps.push_back({tap, source}); });
        (this->*slide)(input, filter, pixel, taps, maxima, winners.mutable_data<int64_t>());
      }
    });
    if (pass_ == ConvPass::kForward) {
      c.SetOutput(0, CastTo(c.output_dtype(0), maxima));
    } else {
      Require(c.input(2).shape() == maxima.shape(),
              "out_backprop has incompatible size: ", c.input(2).shape(), " is not ", maxima.shape());
      c.SetOutput(0, ScatterToMaxima(c.input(2), winners,
                                     (pass_ == ConvPass::kInputGradient ? input : filter).shape()));
    }
  }

 private:
  struct Tap {
    int64_t in_filter;
    int64_t in_input;
  };

  // For one pixel: the maxima, and where each first occurs in the tensor whose gradient is wanted.
  template <class T>
  void Slide(const Tensor& input, const Tensor& filter, int64_t pixel, std::span<const Tap> taps,
             Tensor& maxima, int64_t* winners) const {
    const int64_t depth = filter.dim(2);
    T* best = maxima.mutable_data<T>() + pixel * depth;
    std::fill_n(best, depth, std::numeric_limits<T>::lowest());
    for (const Tap& tap : taps) {
      const T* x = input.data<T>() + tap.in_input * depth;
      const T* weights = filter.data<T>() + tap.in_filter * depth;
      const int64_t first = (pass_ == ConvPass::kInputGradient ? tap.in_input : tap.in_filter) * depth;
      for (int64_t i = 0; i < depth; ++i) {
        const T sum = x[i] + weights[i];
        if (sum > best[i] || &tap == taps.data()) winners[pixel * depth + i] = first + i;
        if (sum > best[i]) best[i] = sum;
      }
    }
  }

  ConvPass pass_;
  ImageLayout layout_;
  WindowAttrs window_;
  std::vector<int64_t> strides_;
};

}  // namespace

#define ATTRS " where T: type, strides: list(int), rates: list(int), padding: string"

void AddDilationOps(OpRegistry& ops) {
  ops.Add<Dilation>("Dilation2D(input: T, filter: T) -> (output: T)" ATTRS, shapes::Dilation);
  ops.Add<Dilation>("Dilation2DBackpropInput(input: T, filter: T, out_backprop: T) -> (in_backprop: T)" ATTRS
                    " => {a}");
  ops.Add<Dilation>(
      "Dilation2DBackpropFilter(input: T, filter: T, out_backprop: T) -> (filter_backprop: T)" ATTRS
      " => {b}");
}

}  // namespace runnel
