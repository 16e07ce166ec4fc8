#include "ops/data/seeds.h"

#include "ops/arguments.h"
#include "ops/state/containers.h"
#include "ops/state/handles.h"
#include "runtime/anonymous.h"

namespace runnel::data {
namespace {

void TransferWords(State& state, WordReader& words) {
  Philox stream = words.stream();
  int64_t used = words.used();
  state.Keep(stream.key, stream.low, stream.high, used);
  State::Check(used >= 0);
  words = WordReader(stream, used);
}

void SetOwnedResource(KernelContext& c, std::shared_ptr<Resource> resource) {
  c.SetOutput(0, AnonymousHandle(c.device(), "Dummy", std::move(resource)));
  // The handles own the resource, so a deleter has nothing to hold.
  if (c.num_outputs() > 1) c.SetOutput(1, Tensor::Scalar<Variant>(std::make_shared<Optional>()));
}

// As in TensorFlow, the handle names nothing, and the dataset that takes it makes its own seeds or cache.
void DummyHandle(KernelContext& c) { SetOwnedResource(c, nullptr); }

void MakeSeeds(KernelContext& c) {
  SetOwnedResource(
      c, std::make_shared<Seeds>(ReadScalarIndex(c.input(0), "seed"), ReadScalarIndex(c.input(1), "seed2"),
                                 c.num_inputs() == 2 || c.input(2).scalar<bool>()));
}

void DeleteOwnedResource(KernelContext& c) { c.Slot(c.handle(0))->Take(); }

}  // namespace

std::shared_ptr<Seeds> Seeds::Kept(const Dataset& dataset) {
  const Tensor& generator = dataset.recipe.inputs.back();
  if (generator.dtype() != DType::kResource) return nullptr;
  return std::dynamic_pointer_cast<Seeds>(FindAnonymousSlot(generator.scalar<ResourceHandle>().name)->Get());
}

std::shared_ptr<Seeds> Seeds::Of(Dataset& dataset, int first, bool differ_by_pass) {
  dataset.may_draw = true;
  auto seeds =
      std::make_shared<Seeds>(dataset.Int(first, "seed"), dataset.Int(first + 1, "seed2"), differ_by_pass);
  if (auto kept = Kept(dataset)) return dataset.seeds = kept;
  dataset.seeds = seeds;
  Tensor& generator = dataset.recipe.inputs.back();
  if (generator.dtype() != DType::kResource) return seeds;
  ResourceHandle handle = generator.scalar<ResourceHandle>();
  handle.slot = NewAnonymousSlot(handle.name);
  handle.slot->SetIfEmpty(seeds);
  generator = Tensor::Scalar(std::move(handle));
  return seeds;
}

Philox Seeds::Own() {
  const std::lock_guard lock(mutex_);
  return words_.stream();
}

Philox Seeds::ForPass() {
  const std::lock_guard lock(mutex_);
  return differ_by_pass_ ? Philox{*words_.Take(1), 0, *words_.Take(1)} : words_.stream();
}

void Seeds::Transfer(State& state) {
  const std::lock_guard lock(mutex_);
  TransferWords(state, words_);
}

void Seeds::TransferAll(const Dataset& dataset, State& state) {
  if (!dataset.may_draw) return;
  if (dataset.seeds) dataset.seeds->Transfer(state);
  for (const Tensor& input : dataset.recipe.inputs) {
    if (Dataset::Is(input)) TransferAll(*Dataset::From(input), state);
  }
}

void Draws::Transfer(State& state) {
  seeds_->Transfer(state);
  TransferWords(state, words_);
}

void AddSeedOps(OpRegistry& ops) {
  for (const std::string_view kind : {"SeedGenerator", "MemoryCache", "IterationCounter"})
    ops.Add(Cat("stateful Dummy", kind, "() -> (handle: resource) => {}"), DummyHandle);
  constexpr std::string_view kOwned = " -> (handle: resource, deleter: variant) => {}";
  ops.Add(Cat("stateful AnonymousMemoryCache()", kOwned), DummyHandle);
  ops.Add(Cat("stateful AnonymousRandomSeedGenerator(seed: int64, seed2: int64)", kOwned), MakeSeeds);
  ops.Add(Cat("stateful AnonymousSeedGenerator(seed: int64, seed2: int64, reshuffle: bool)", kOwned),
          MakeSeeds);
  for (const std::string_view kind : {"MemoryCache", "RandomSeedGenerator", "SeedGenerator"})
    ops.Add(Cat("stateful Delete", kind, "(handle: resource, deleter: variant) -> ()"), DeleteOwnedResource);
}

}  // namespace runnel::data
