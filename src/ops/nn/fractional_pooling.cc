// Pooling over cells of random sizes (Graham, 2014). The cuts between them are drawn as TensorFlow draws
// them.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cast.h"
#include "kernels/dnn/pooling.h"
#include "ops/arguments.h"
#include "ops/random/words.h"
#include "runtime/node_state.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

using PooledTypes = Join<NativeFloatTypes, IndexTypes>;

struct Cells {
  Shape PooledShape() const { return {input[0], std::ssize(rows) - 1, std::ssize(columns) - 1, input[3]}; }

  // Calls visit(place of a pooled pixel, places of its cell's pixels), which count in elements.
  void ForEach(absl::FunctionRef<void(int64_t, std::span<const int64_t>)> visit) const {
    std::vector<int64_t> pixels;
    const Shape pooled = PooledShape();
    for (int64_t cell = 0; cell * input[3] < pooled.elements(); ++cell) {
      const int64_t column = cell % pooled[2];
      const int64_t row = cell / pooled[2] % pooled[1];
      const int64_t image = cell / pooled[2] / pooled[1];
      pixels.clear();
      for (int64_t y = rows[row]; y < std::min(rows[row + 1] + overlaps, input[1]); ++y) {
        for (int64_t x = columns[column]; x < std::min(columns[column + 1] + overlaps, input[2]); ++x) {
          pixels.push_back(((image * input[1] + y) * input[2] + x) * input[3]);
        }
      }
      visit(cell * input[3], pixels);
    }
  }

  Tensor LocateMaxima(const Tensor& images) const {
    Tensor positions(DType::kInt64, PooledShape());
    Dispatch<PooledTypes>(images.dtype(), [&]<class T>() {
      const T* x = images.data<T>();
      ForEach([&](int64_t cell, std::span<const int64_t> pixels) {
        for (int64_t i = 0; i < input[3]; ++i) {
          int64_t best = -1;
          for (const int64_t pixel : pixels) best = best < 0 || x[pixel + i] > x[best] ? pixel + i : best;
          positions.mutable_data<int64_t>()[cell + i] = best;
        }
      });
    });
    return positions;
  }

  Tensor Average(const Tensor& images) const {
    Tensor means(images.dtype(), PooledShape());
    Dispatch<PooledTypes>(images.dtype(), [&]<class T>() {
      const T* x = images.data<T>();
      ForEach([&](int64_t cell, std::span<const int64_t> pixels) {
        for (int64_t i = 0; i < input[3]; ++i) {
          T sum = 0;
          for (const int64_t pixel : pixels) sum += x[pixel + i];
          means.mutable_data<T>()[cell + i] = pixels.empty() ? 0 : sum / static_cast<T>(pixels.size());
        }
      });
    });
    return means;
  }

  Tensor Spread(const Tensor& gradient) const {
    const Tensor wide = CastTo(DType::kDouble, gradient);
    Tensor result = Tensor::Zeros(DType::kDouble, input);
    double* out = result.mutable_data<double>();
    ForEach([&](int64_t cell, std::span<const int64_t> pixels) {
      const double* shared = wide.data<double>() + cell;
      for (const int64_t pixel : pixels) {
        for (int64_t i = 0; i < input[3]; ++i) out[pixel + i] += shared[i] / pixels.size();
      }
    });
    return CastTo(gradient.dtype(), result);
  }

  Shape input;
  Dims rows;
  Dims columns;
  // A cell takes in the first row and column of the next.
  bool overlaps;
};

// Cells of the two possible sizes, shuffled.
Dims ShuffledCuts(int64_t length, int64_t cells, Philox& stream) {
  WordReader words(std::exchange(stream, stream.After((cells + kBlockWords - 1) / kBlockWords)));
  Dims cuts(cells + 1);
  int64_t* sizes = cuts.data() + 1;
  for (int64_t i = 0; i < cells; ++i) sizes[i] = length / cells + (i < length % cells);
  for (int64_t i = 0; i < cells; ++i) std::swap(sizes[i], sizes[i + *words.Take(1) % (cells - i)]);
  std::partial_sum(cuts.begin(), cuts.end(), cuts.begin());
  return cuts;
}

// Even cuts with one random shift, which is small enough to leave the outer cells a usual size.
Dims ShiftedCuts(int64_t length, int64_t cells, Philox& stream) {
  WordReader words(std::exchange(stream, stream.After(1)));
  const double uniform = UnitInterval<double>(words.Take(2));
  const double step = static_cast<double>(length) / cells;
  const int64_t least = length / cells;
  const double shift = uniform * std::min((least + 2) / step - 1, (length + 1 - least) / step - (cells - 1));
  Dims cuts(cells + 1);
  for (int64_t i = 1; i < cells; ++i)
    cuts[i] = std::clamp<int64_t>(std::ceil(step * (i + shift)) - 1, 0, length);
  cuts.back() = length;
  return cuts;
}

// What a deterministic node with no seed draws from, in every call.
struct ChosenSeed : Resource {
  static constexpr std::string_view kKind = "seed";

  const uint64_t value = RandomId();
};

class FractionalPool : public Kernel {
 public:
  explicit FractionalPool(const KernelSetup& setup)
      : is_max_(setup.op == "FractionalMaxPool"),
        overlaps_(setup.attrs.Bool("overlapping")),
        cut_(setup.attrs.Bool("pseudo_random") ? ShiftedCuts : ShuffledCuts),
        ratios_(setup.attrs.Floats("pooling_ratio")),
        repeats_(setup.attrs.Bool("deterministic")),
        start_{static_cast<uint64_t>(setup.attrs.Int("seed")), 0,
               static_cast<uint64_t>(setup.attrs.Int("seed2"))},
        chosen_seed_(setup) {
    Require(ratios_.size() == 4, "pooling_ratio field must specify 4 dimensions");
    for (const float ratio : ratios_)
      Require(ratio >= 1, "pooling_ratio cannot be smaller than 1, got: ", ratio);
    if (ratios_[0] != 1 || ratios_[3] != 1) {
      throw Unimplemented("fractional pooling is not supported on the batch nor channel dimension");
    }
    Require(repeats_ || !is_seeded(), "Both seed and seed2 should be 0 if deterministic is false.");
  }

  void Run(KernelContext& c) const override {
    const Tensor& images = WithRank(c.input(0), 4, "tensor_in");
    for (int axis = 0; axis < 4; ++axis) {
      Require(ratios_[axis] <= images.dim(axis),
              "Pooling ratio is higher than input dimension size for dimension ", axis, " of ",
              images.shape());
    }
    Philox stream = is_seeded() ? start_ : Philox{repeats_ ? chosen_seed_.In(c).value : RandomId()};
    const auto cuts = [&](int axis) {
      const int64_t length = images.dim(axis);
      return cut_(length, std::clamp<int64_t>(length / ratios_[axis], 1, length), stream);
    };
    const Cells cells{images.shape(), cuts(1), cuts(2), overlaps_};
    c.SetOutput(0, is_max_ ? GatherMaxima(images, cells.LocateMaxima(images)) : cells.Average(images));
    SetIndexVector(c, 1, cells.rows);
    SetIndexVector(c, 2, cells.columns);
  }

 private:
  bool is_seeded() const { return start_.key != 0 || start_.high != 0; }

  bool is_max_;
  bool overlaps_;
  Dims (*cut_)(int64_t length, int64_t cells, Philox& stream);
  std::vector<float> ratios_;
  bool repeats_;
  Philox start_;
  NodeState<ChosenSeed> chosen_seed_;
};

class FractionalPoolGrad : public Kernel {
 public:
  explicit FractionalPoolGrad(const KernelSetup& setup)
      : is_max_(setup.op == "FractionalMaxPoolGrad"), overlaps_(setup.attrs.Bool("overlapping")) {}

  void Run(KernelContext& c) const override {
    const int last = c.num_inputs() - 1;
    const Tensor& gradient = WithRank(c.input(last - 2), 4, "out_backprop");
    const Shape input =
        is_max_ ? c.input(0).shape() : WithRank(c.input(0), 1, "orig_input_tensor_shape").ToShape();
    Require(input.rank() == 4 && input.elements() > 0,
            "orig_input must be 4-dimensional and must not be empty, but has shape ", input);
    const Cells cells{input, ReadCuts(c.input(last - 1), "row_pooling_sequence", gradient.dim(1), input[1]),
                      ReadCuts(c.input(last), "col_pooling_sequence", gradient.dim(2), input[2]), overlaps_};
    Require(gradient.shape() == cells.PooledShape() && (!is_max_ || c.input(1).shape() == gradient.shape()),
            "out_backprop and orig_output must have shape ", cells.PooledShape());
    c.SetOutput(0, is_max_ ? ScatterToMaxima(gradient, cells.LocateMaxima(c.input(0)), input)
                           : cells.Spread(gradient));
  }

 private:
  static Dims ReadCuts(const Tensor& tensor, std::string_view name, int64_t cells, int64_t length) {
    Dims cuts = ReadIndexVector(tensor, name);
    Require(std::ssize(cuts) > cells, name, " must have at least ", cells + 1, " elements, but has ",
            cuts.size());
    cuts.resize(cells + 1);
    Require(cuts.front() >= 0 && cuts.back() <= length && std::is_sorted(cuts.begin(), cuts.end()), name,
            " must not be negative, decrease or pass ", length);
    return cuts;
  }

  bool is_max_;
  bool overlaps_;
};

}  // namespace

#define SEQUENCES "row_pooling_sequence: int64, col_pooling_sequence: int64)"
#define POOL                                                                                                 \
  "Pool(value: T) -> (output: T, " SEQUENCES                                                                 \
  " where pooling_ratio: list(float), pseudo_random: bool = false, "                                         \
  "overlapping: bool = false, deterministic: bool = false, seed: int = 0, seed2: int = 0, T: type => {a[0] " \
  "? ? a[3]} {?}"
#define GRADIENT "out_backprop: T, " SEQUENCES " -> (output: T) where overlapping: bool = false, T: type"

void AddFractionalPoolingOps(OpRegistry& ops) {
  ops.Add<FractionalPool>("stateful FractionalAvg" POOL);
  ops.Add<FractionalPool>("stateful FractionalMax" POOL);
  ops.Add<FractionalPoolGrad>("FractionalAvgPoolGrad(orig_input_tensor_shape: int64, " GRADIENT " => {*a}");
  ops.Add<FractionalPoolGrad>("FractionalMaxPoolGrad(orig_input: T, orig_output: T, " GRADIENT " => {a}");
}

}  // namespace runnel
