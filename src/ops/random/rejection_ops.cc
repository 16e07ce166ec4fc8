// The ops of distributions with parameters. They draw in double precision and round the result.
#include <absl/functional/function_ref.h>

#include <cfloat>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/random/random_kernel.h"
#include "ops/random/rejection.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

Tensor Spread(const Tensor& parameter, const Shape& batch) {
  return ReadStrided(batch, CastTo(DType::kDouble, parameter),
                     {0, BroadcastStrides(parameter.shape(), batch)});
}

void CheckEndsWith(const Shape& shape, const Shape& batch) {
  Require(batch.rank() <= shape.rank() && shape.Sub(shape.rank() - batch.rank(), shape.rank()) == batch,
          "Shape passed in must end with broadcasted shape: ", shape, " does not end with ", batch);
}

// The output ends with the axes of the `members` of the batch, but values are numbered member by member.
void DrawEach(KernelContext& c, const Shape& shape, int64_t members,
              absl::FunctionRef<double(int64_t index, int64_t member)> draw) {
  Tensor drawn(DType::kDouble, shape);
  double* out = drawn.mutable_data<double>();
  ParallelFor(drawn.elements(), 100, [&](int64_t begin, int64_t end) {
    const int64_t samples = drawn.elements() / members;
    for (int64_t i = begin; i < end; ++i) out[i] = draw(i % members * samples + i / members, i % members);
  });
  c.SetOutput(0, CastTo(c.output_dtype(0), drawn));
}

// The largest double that converts to `dtype` without overflow.
double Highest(DType dtype) {
  switch (dtype) {
    case DType::kHalf:
      return 65504;
    case DType::kInt32:
      return std::numeric_limits<int32_t>::max();
    case DType::kInt64:
      return std::nextafter(0x1p63, 0);
    case DType::kDouble:
      return DBL_MAX;
    default:
      return FLT_MAX;
  }
}

// Gamma and Poisson, which have one parameter each. The oldest ops append its shape to the one asked for.
class OneParameter : public RandomKernel {
 public:
  explicit OneParameter(const KernelSetup& setup)
      : RandomKernel(setup),
        is_gamma_(setup.op.find("Gamma") != std::string::npos),
        appends_batch_(setup.op.starts_with("Random")) {}

  void Run(KernelContext& c) const override {
    const Tensor parameter = CastTo(DType::kDouble, Parameter(c, 0));
    const Shape shape = appends_batch_ ? JoinShapes(AskedShape(c), parameter.shape(), 0) : AskedShape(c);
    CheckEndsWith(shape, parameter.shape());
    const Philox stream = Take(c, shape.elements() * kBlocksPerValue);
    const double highest = Highest(c.output_dtype(0));
    const bool is_integer = c.output_dtype(0) == DType::kInt32 || c.output_dtype(0) == DType::kInt64;
    DrawEach(c, shape, parameter.elements(), [&](int64_t index, int64_t member) {
      if (is_gamma_) return DrawGamma(stream, index, parameter.data<double>()[member]);
      const double count = DrawPoisson(stream, index, parameter.data<double>()[member], highest);
      Require(!is_integer || std::isfinite(count), "a rate is infinite or NaN, which no integer can show");
      return count;
    });
  }

 private:
  bool is_gamma_;
  bool appends_batch_;
};

class Binomial : public RandomKernel {
 public:
  using RandomKernel::RandomKernel;

  void Run(KernelContext& c) const override {
    const Shape shape = AskedShape(c);
    const Shape batch = BroadcastShapes(Parameter(c, 0).shape(), Parameter(c, 1).shape());
    CheckEndsWith(shape, batch);
    const Tensor counts = Spread(Parameter(c, 0), batch);
    const Tensor chances = Spread(Parameter(c, 1), batch);
    const DType precision = Parameter(c, 0).dtype();
    const uint64_t samples = shape.Product(0, shape.rank() - batch.rank());
    const Philox stream = Take(c, (samples + 3) * batch.elements() * 50 * kBlocksPerValue);
    DrawEach(c, shape, batch.elements(), [&](int64_t index, int64_t member) {
      return DrawBinomial(stream, index, counts.data<double>()[member], chances.data<double>()[member],
                          precision);
    });
  }
};

class ParameterizedNormal : public RandomKernel {
 public:
  using RandomKernel::RandomKernel;

 protected:
  static constexpr int kParameters = 4;

  // Each member of the batch in turn gets `run` values, until the shape is full.
  Tensor DrawRuns(KernelContext& c, const Shape& shape, const Shape& batch, int64_t run) const {
    Tensor drawn(DType::kDouble, shape);
    if (drawn.elements() == 0) return drawn;
    Tensor parameters[kParameters];
    for (int i = 0; i < kParameters; ++i) parameters[i] = Spread(Parameter(c, i), batch);
    Philox stream = Take(c, static_cast<uint64_t>(run + 3) * batch.elements() * (kMaxRejections / 2));
    for (int64_t member = 0; member < batch.elements(); ++member) {
      const auto at = [&](int i) { return parameters[i].data<double>()[member]; };
      DrawTruncatedNormal(
          stream, {at(0), at(1), at(2), at(3)}, c.output_dtype(0),
          drawn.mutable_span<double>().subspan(member * run, std::min(run, drawn.elements() - member * run)));
    }
    return drawn;
  }
};

// The parameters go with the first axis.
class NormalByRow : public ParameterizedNormal {
 public:
  using ParameterizedNormal::ParameterizedNormal;

  void Run(KernelContext& c) const override {
    constexpr int64_t kSharedRun = 100;
    const Shape shape = AskedShape(c);
    Require(shape.rank() > 0, "Shape tensor must not be empty; ask for at least one dimension");
    bool is_shared = Parameter(c, 2).rank() == 0 && Parameter(c, 3).rank() == 0;
    for (int i = 0; i < kParameters; ++i) {
      const Tensor& given = Parameter(c, i);
      Require(given.rank() <= 1 && (given.elements() == 1 || given.elements() == shape[0]),
              "each parameter should be a scalar or a vector of length 1 or ", shape[0], ", but one is ",
              given);
      is_shared &= given.elements() == 1;
    }
    const int64_t run = is_shared ? kSharedRun : shape.Product(1, shape.rank());
    const int64_t runs = is_shared ? (shape.elements() - 1) / run + 1 : shape[0];
    c.SetOutput(0, CastTo(c.output_dtype(0), DrawRuns(c, shape, {runs}, run)));
  }
};

// The parameters go with the last axes.
class NormalByColumn : public ParameterizedNormal {
 public:
  using ParameterizedNormal::ParameterizedNormal;

  void Run(KernelContext& c) const override {
    const Shape shape = AskedShape(c);
    Shape batch;
    for (int i = 0; i < kParameters; ++i) batch = BroadcastShapes(batch, Parameter(c, i).shape());
    CheckEndsWith(shape, batch);
    const int64_t run = shape.Product(0, shape.rank() - batch.rank());
    const Tensor drawn = Transposed(DrawRuns(c, {batch.elements(), run}, batch, run), Dims{1, 0});
    c.SetOutput(0, CastTo(c.output_dtype(0), drawn.Reshaped(shape)));
  }
};

}  // namespace

void AddRejectionSamplingOps(OpRegistry& ops) {
  const auto seeded = [](std::string_view head, std::string_view attrs) {
    return Cat("stateful transient ", head, " where seed: int = 0, seed2: int = 0, ", attrs);
  };
  const auto stateless = [](std::string_view head, std::string_view attrs) {
    return Cat("Stateless", head, " -> (output: dtype) where Tseed: type = int64, ", attrs, " => {*a}");
  };
  ops.Add<OneParameter>(
      seeded("RandomGamma(shape: S, alpha: T) -> (output: T)", "S: type, T: type => {*a b}"));
  ops.Add<OneParameter>(
      stateless("RandomGammaV2(shape: T, seed: Tseed, alpha: dtype)", "dtype: type, T: type"));
  ops.Add<OneParameter>(
      "StatelessRandomGammaV3(shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype) "
      "-> (output: dtype) where dtype: type, shape_dtype: type = int32 => {*a}");
  ops.Add<OneParameter>(
      seeded("RandomPoisson(shape: S, rate: dtype) -> (output: dtype)", "S: type, dtype: type => {*a b}"));
  ops.Add<OneParameter>(seeded("RandomPoissonV2(shape: S, rate: R) -> (output: dtype)",
                               "S: type, R: type = double, dtype: type = int64 => {*a b}"));
  ops.Add<OneParameter>(
      stateless("RandomPoisson(shape: T, seed: Tseed, lam: Rtype)", "Rtype: type, dtype: type, T: type"));
  constexpr std::string_view kBinomialTypes = "S: type, T: type = double, dtype: type = int64";
  ops.Add<Binomial>(stateless("RandomBinomial(shape: S, seed: Tseed, counts: T, probs: T)", kBinomialTypes));
  ops.Add<Binomial>(Cat("stateful StatefulRandomBinomial(resource: resource, algorithm: int64, shape: S, ",
                        "counts: T, probs: T) -> (output: dtype) where ", kBinomialTypes, " => {*c}"));
  ops.Add<NormalByRow>(
      seeded("ParameterizedTruncatedNormal(shape: T, means: dtype, stdevs: dtype, "
             "minvals: dtype, maxvals: dtype) -> (output: dtype)",
             "dtype: type, T: type => {*a}"));
  ops.Add<NormalByColumn>(
      stateless("ParameterizedTruncatedNormal(shape: S, seed: Tseed, means: dtype, "
                "stddevs: dtype, minvals: dtype, maxvals: dtype)",
                "S: type, dtype: type"));
}

}  // namespace runnel
