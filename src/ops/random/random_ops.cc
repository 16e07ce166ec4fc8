#include "ops/arguments.h"
#include "ops/random/distributions.h"
#include "ops/random/random_kernel.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

template <void (*kFill)(const Philox&, Tensor&)>
class Sample : public RandomKernel {
 public:
  using RandomKernel::RandomKernel;

  void Run(KernelContext& c) const override {
    Tensor& out = c.Allocate(0, AskedShape(c));
    kFill(Take(c, out.elements() * kBlocksPerValue), out);
  }
};

class SampleIntegers : public RandomKernel {
 public:
  using RandomKernel::RandomKernel;

  void Run(KernelContext& c) const override {
    const Tensor& low = Parameter(c, 0);
    const Tensor& high = Parameter(c, 1);
    Require(low.rank() == 0, "minval must be 0-D, got shape ", low.shape());
    Require(high.rank() == 0, "maxval must be 0-D, got shape ", high.shape());
    Tensor& out = c.Allocate(0, AskedShape(c));
    FillUniformIntegers(Take(c, out.elements() * kBlocksPerValue), low, high, out);
  }
};

class Shuffle : public RandomKernel {
 public:
  using RandomKernel::RandomKernel;

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    const int64_t words = x.elements() <= 1 ? 0 : x.dim(0) - 1;
    c.SetOutput(0, Shuffled(Take(c, (words + 3) / 4), x));
  }
};

class Multinomial : public RandomKernel {
 public:
  explicit Multinomial(const KernelSetup& setup) : RandomKernel(setup, 2) {}

  void Run(KernelContext& c) const override {
    const Tensor& logits = WithRank(c.input(0), 2, "logits");
    const int64_t samples = ReadScalarIndex(c.input(1), "num_samples");
    Require(samples >= 0, "num_samples should be nonnegative, got ", samples);
    Require(logits.dim(1) > 0, "num_classes should be positive, but logits has shape ", logits.shape());
    Tensor& out = c.Allocate(0, {logits.dim(0), samples});
    const uint64_t row_values = (samples + 3) / 4 * 4 * 2;
    FillCategories(Take(c, logits.dim(0) * row_values * kBlocksPerValue), logits, out);
  }
};

void SkipAhead(KernelContext& c) {
  const auto values = static_cast<uint64_t>(ReadIndices(WithRank(c.input(2), 0, "delta"))[0]);
  const Philox before = AdvanceGenerator(c, values * kBlocksPerValue);
  if (c.num_outputs() == 0) return;
  c.SetOutput(0, Tensor::Vector<uint64_t>({before.low, before.high, before.key}).Bitcast(DType::kInt64, {3}));
}

void GetKeyCounter(KernelContext& c) {
  const Philox stream = StreamOfSeed(c.input(0));
  c.SetOutput(0, Tensor::Vector<uint64_t>({stream.key}));
  c.SetOutput(1, Tensor::Vector<uint64_t>({stream.low, stream.high}));
  if (c.num_outputs() > 2) c.SetOutput(2, Tensor::Scalar(kPhiloxAlgorithm));
}

#define RUNNEL_SEEDS " where seed: int = 0, seed2: int = 0, T: type"
#define RUNNEL_STATEFUL(name) \
  "stateful transient " name "(shape: T) -> (output: dtype)" RUNNEL_SEEDS ", dtype: type => {*a}"

void AddStateful(OpRegistry& ops) {
  ops.Add<Sample<FillUniform>>(RUNNEL_STATEFUL("RandomUniform"));
  ops.Add<Sample<FillNormal>>(RUNNEL_STATEFUL("RandomStandardNormal"));
  ops.Add<Sample<FillTruncatedNormal>>(RUNNEL_STATEFUL("TruncatedNormal"));
  ops.Add<SampleIntegers>(
      "stateful transient RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> (output: "
      "Tout)" RUNNEL_SEEDS ", Tout: type => {*a}");
  ops.Add<Shuffle>("stateful transient RandomShuffle(value: T) -> (output: T)" RUNNEL_SEEDS " => {a}");
  ops.Add<Multinomial>(
      "stateful transient Multinomial(logits: T, num_samples: int32) -> (output: output_dtype)" RUNNEL_SEEDS
      ", output_dtype: type = int64 => {a[0] *b}");
}

#define RUNNEL_ADD_STATELESS(name, fill, dtype)                                                     \
  ops.Add<Sample<(fill)>>("Stateless" name                                                          \
                          "(shape: T, seed: Tseed) -> (output: dtype) where "                       \
                          "dtype: type = " dtype ", T: type = int32, Tseed: type = int64 => {*a}"); \
  ops.Add<Sample<(fill)>>("Stateless" name                                                          \
                          "V2(shape: Tshape, key: uint64, counter: uint64, "                        \
                          "alg: int32) -> (output: dtype) where dtype: type = " dtype               \
                          ", Tshape: type = int32 => {*a}")

void AddStateless(OpRegistry& ops) {
  RUNNEL_ADD_STATELESS("RandomUniform", FillUniform, "float");
  RUNNEL_ADD_STATELESS("RandomNormal", FillNormal, "float");
  RUNNEL_ADD_STATELESS("TruncatedNormal", FillTruncatedNormal, "float");
  RUNNEL_ADD_STATELESS("RandomUniformFullInt", FillBits, "uint64");
  ops.Add<SampleIntegers>(
      "StatelessRandomUniformInt(shape: T, seed: Tseed, minval: dtype, maxval: dtype) -> (output: dtype) "
      "where dtype: type, T: type, Tseed: type = int64 => {*a}");
  ops.Add<SampleIntegers>(
      "StatelessRandomUniformIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32, minval: dtype, "
      "maxval: dtype) -> (output: dtype) where dtype: type, Tshape: type = int32 => {*a}");
  ops.Add<Shuffle>(
      "StatelessShuffle(value: T, key: uint64, counter: uint64, alg: int32) -> (output: T) where T: type "
      "=> {a}");
  ops.Add<Multinomial>(
      "StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> (output: output_dtype) "
      "where T: type, Tseed: type = int64, output_dtype: type = int64 => {a[0] *b}");
  ops.Add(
      "StatelessRandomGetKeyCounter(seed: Tseed) -> (key: uint64, counter: uint64) where Tseed: type = int64 "
      "=> {1} {2}",
      GetKeyCounter);
  ops.Add(
      "StatelessRandomGetKeyCounterAlg(seed: Tseed) -> (key: uint64, counter: uint64, alg: int32) "
      "where Tseed: type = int64 => {1} {2} {}",
      GetKeyCounter);
  ops.Add("stateful StatelessRandomGetAlg() -> (alg: int32) => {}",
          [](KernelContext& c) { c.SetOutput(0, Tensor::Scalar(kPhiloxAlgorithm)); });
}

// The ops of tf.random.Generator.
void AddGenerator(OpRegistry& ops) {
  const auto op = [](std::string_view name, std::string_view dtype, std::string_view inputs = "") {
    return Cat("stateful Stateful", name, "(resource: resource, algorithm: int64, shape: shape_dtype", inputs,
               ") -> (output: dtype) where dtype: type = ", dtype, ", shape_dtype: type = int64 => {*c}");
  };
  ops.Add<Sample<FillUniform>>(op("Uniform", "float"));
  ops.Add<Sample<FillNormal>>(op("StandardNormalV2", "float"));
  ops.Add<Sample<FillTruncatedNormal>>(op("TruncatedNormal", "float"));
  ops.Add<Sample<FillBits>>(op("UniformFullInt", "uint64"));
  ops.Add<SampleIntegers>(op("UniformInt", "int64", ", minval: dtype, maxval: dtype"));
  ops.Add("stateful RngSkip(resource: resource, algorithm: int64, delta: int64) -> ()", SkipAhead);
  ops.Add("stateful RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> (value: int64) => {3}",
          SkipAhead);
  ops.Add<Sample<FillBits>>(
      "stateful NonDeterministicInts(shape: shape_dtype) -> (output: dtype) where dtype: type = int64, "
      "shape_dtype: type = int64 => {*a}");
}

}  // namespace

void AddBasicRandomOps(OpRegistry& ops) {
  AddGenerator(ops);
  AddStateful(ops);
  AddStateless(ops);
}

}  // namespace runnel
