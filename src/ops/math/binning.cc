#include <algorithm>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/chunks.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

using CountTypes = Join<NativeFloatTypes, IndexTypes>;

class Bucketize : public Kernel {
 public:
  explicit Bucketize(const KernelSetup& setup) : boundaries_(setup.attrs.Floats("boundaries")) {
    Require(std::is_sorted(boundaries_.begin(), boundaries_.end()), "Expected sorted boundaries");
  }

  void Run(KernelContext& c) const override {
    int32_t* bucket = c.Allocate(0, c.input(0).shape()).mutable_data<int32_t>();
    Dispatch<CountTypes>(c.input(0).dtype(), [&]<class T>() {
      for (const T value : c.input(0).span<T>()) {
        *bucket++ = std::upper_bound(boundaries_.begin(), boundaries_.end(), value) - boundaries_.begin();
      }
    });
  }

 private:
  std::vector<float> boundaries_;
};

class Bincount : public Kernel {
 public:
  explicit Bincount(const KernelSetup& setup)
      : by_rows_(setup.op == "DenseBincount"), is_binary_(by_rows_ && setup.attrs.Bool("binary_output")) {}

  void Run(KernelContext& c) const override {
    const Tensor& input = c.input(0);
    const int64_t size = ReadScalarIndex(c.input(1), "size");
    const Tensor& weights = c.input(2);
    Require(size >= 0, "size (", size, ") must be non-negative");
    Require(!by_rows_ || input.rank() <= 2, "the input must be at most rank 2, but has shape ",
            input.shape());
    Require(weights.elements() == 0 || weights.shape() == input.shape(), "weights of shape ", weights.shape(),
            " must be empty or have the same shape as the input, ", input.shape());
    const bool has_rows = by_rows_ && input.rank() == 2;
    const int64_t row_length = has_rows ? input.dim(1) : input.elements();
    Tensor& bins =
        c.SetOutput(0, Tensor::Zeros(weights.dtype(), has_rows ? Shape{input.dim(0), size} : Shape{size}));
    Dispatch<CountTypes>(bins.dtype(), [&]<class T>() {
      T* const out = bins.mutable_data<T>();
      ForEachChunkAs<int64_t>(input, [&](std::span<const int64_t> values, int64_t first) {
        for (int64_t i = first; i < first + std::ssize(values); ++i) {
          const int64_t value = values[i - first];
          Require(value >= 0, "Input arr must be non-negative, but it holds ", value);
          if (value >= size) continue;
          T& bin = out[i / row_length * size + value];
          bin = is_binary_ ? 1 : bin + (weights.elements() == 0 ? 1 : weights.data<T>()[i]);
        }
      });
    });
  }

 private:
  bool by_rows_;
  bool is_binary_;
};

void HistogramFixedWidth(KernelContext& c) {
  const Tensor range = CastTo(DType::kDouble, c.input(1));
  const int64_t bins = ReadScalarIndex(c.input(2), "nbins");
  Require(range.shape() == Shape{2}, "value_range should be a vector of 2 elements, but has shape ",
          range.shape());
  const double low = range.data<double>()[0];
  const double high = range.data<double>()[1];
  Require(low < high, "value_range should satisfy value_range[0] < value_range[1], but got ", low, " and ",
          high);
  Require(bins > 0, "nbins should be a positive number, but got ", bins);
  Tensor counts = Tensor::Zeros(DType::kInt64, {bins});
  const double width = high / bins - low / bins;
  int64_t* const out = counts.mutable_data<int64_t>();
  ForEachChunkAs<double>(c.input(0), [&](std::span<const double> values, int64_t /*first*/) {
    for (const double value : values) {
      const double position = (std::clamp(value, low, high) - low) / width;
      Require(position >= 0, "Histogram values must not contain NaN, and the range must be finite");
      ++out[static_cast<int64_t>(std::min<double>(position, bins - 1))];
    }
  });
  SetIndexVector(c, 0, counts.span<int64_t>());
}

}  // namespace

void AddBinningOps(OpRegistry& ops) {
  ops.Add<Bucketize>("Bucketize(input: T) -> (output: int32) where T: type, boundaries: list(float) => {a}");
  ops.Add<Bincount>("Bincount(arr: int32, size: int32, weights: T) -> (bins: T) where T: type => {*b}");
  ops.Add<Bincount>(
      "DenseBincount(input: Tidx, size: Tidx, weights: T) -> (output: T) where Tidx: type, T: type, "
      "binary_output: bool = false => {a[:-1] *b}");
  ops.Add(
      "HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> (out: dtype) where T: type, "
      "dtype: type = int32 => {*c}",
      HistogramFixedWidth);
}

}  // namespace runnel
