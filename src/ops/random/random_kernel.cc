#include "ops/random/random_kernel.h"

#include "base/hash.h"
#include "ops/arguments.h"
#include "ops/state/locked_variables.h"

namespace runnel {
namespace {

void CheckAlgorithm(const Tensor& given) {
  constexpr int32_t kThreeFry = 2;
  constexpr int32_t kAnyAlgorithm = 3;
  Require(given.rank() == 0, "algorithm must be of shape [], not ", given.shape());
  const int64_t algorithm = given.ToInt();
  if (algorithm == kThreeFry) throw Unimplemented("ThreeFry is not supported; use 'philox' or 'auto_select'");
  Require(algorithm == kPhiloxAlgorithm || algorithm == kAnyAlgorithm,
          "Unsupported algorithm id: ", algorithm, "; use 'philox' or 'auto_select'");
}

Philox StreamOfCounter(const Tensor& key, const Tensor& counter) {
  Require(key.shape() == Shape{1} && counter.rank() == 1 && counter.elements() >= 2,
          "key must have shape [1] and counter be a vector of at least 2 elements, but they are ",
          key.shape(), " and ", counter.shape());
  return {key.scalar<uint64_t>(), counter.data<uint64_t>()[0], counter.data<uint64_t>()[1]};
}

}  // namespace

// One block under a fixed key spreads a user's small seeds over the key and the counter.
Philox StreamOfSeed(const Tensor& seed) {
  Require(seed.shape() == Shape{2}, "seed must have shape [2], not ", seed.shape());
  const Dims halves = ReadIndices(seed);
  uint32_t mixed[4];
  Philox{0x02461e29'3ec8f720, static_cast<uint64_t>(halves[0]), static_cast<uint64_t>(halves[1])}.Generate(
      1, mixed);
  return {uint64_t{mixed[1]} << 32 | mixed[0], 0, uint64_t{mixed[3]} << 32 | mixed[2]};
}

Philox AdvanceGenerator(KernelContext& c, uint64_t blocks) {
  CheckAlgorithm(c.input(1));
  const LockedVariables variables(c, 1, DType::kInt64);
  Require(variables[0].rank() == 1, "RNG state must have one and only one dimension, not ",
          variables[0].rank());
  Require(variables[0].elements() >= 3, "the size of the state must be at least 3; got ",
          variables[0].elements());
  auto* state = static_cast<uint64_t*>(variables[0].mutable_raw());
  const Philox before{state[2], state[0], state[1]};
  const Philox after = before.After(blocks);
  state[0] = after.low;
  state[1] = after.high;
  return before;
}

RandomKernel::RandomKernel(const KernelSetup& setup, int leading_inputs)
    : first_source_input_(leading_inputs), first_parameter_(leading_inputs) {
  if (setup.op.starts_with("Stateful")) {
    source_ = Source::kGenerator;
    first_parameter_ += 2;
  } else if (setup.op.starts_with("Stateless") && setup.attrs.Has("Tseed")) {
    source_ = Source::kSeed;
    first_parameter_ += 1;
  } else if (setup.op.starts_with("Stateless")) {
    source_ = Source::kCounter;
    first_parameter_ += 3;
  } else {
    if (setup.attrs.Has("seed")) {
      start_.key = setup.attrs.Int("seed");
      start_.high = setup.attrs.Int("seed2");
    }
    // Two seeds of zero ask for a fresh stream.
    if (start_.key == 0 && start_.high == 0) {
      start_ = {RandomId(), 0, RandomId()};
    } else {
      seeded_blocks_.emplace(setup, Cat(start_.key, " ", start_.high));
    }
  }
}

Philox RandomKernel::Take(KernelContext& c, uint64_t blocks) const {
  if (source_ == Source::kNode)
    return start_.After((seeded_blocks_ ? seeded_blocks_->In(c) : unseeded_blocks_).Add(blocks));
  if (source_ == Source::kGenerator) return AdvanceGenerator(c, blocks);
  if (source_ == Source::kSeed) return StreamOfSeed(c.input(first_source_input_));
  CheckAlgorithm(c.input(first_source_input_ + 2));
  return StreamOfCounter(c.input(first_source_input_), c.input(first_source_input_ + 1));
}

Shape RandomKernel::AskedShape(const KernelContext& c) const {
  return WithRank(c.input(source_ == Source::kGenerator ? 2 : 0), 1, "shape").ToShape();
}

}  // namespace runnel
