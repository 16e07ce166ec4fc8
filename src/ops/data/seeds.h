#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "ops/data/dataset.h"
#include "ops/random/words.h"

namespace runnel::data {

// Gives each pass over a dataset its stream, which is TensorFlow's. Thread-safe.
class Seeds : public Resource {
 public:
  // The op's seeds are its inputs `first` and `first + 1`. A dataset that is made again from its recipe, as a
  // worker's share is, goes on with the same passes. So they are kept behind the op's last input, if that is
  // a seed generator.
  static std::shared_ptr<Seeds> Of(Dataset& dataset, int first, bool differ_by_pass);
  // Those behind the op's last input, or null.
  static std::shared_ptr<Seeds> Kept(const Dataset& dataset);

  Seeds(int64_t seed, int64_t seed2, bool differ_by_pass)
      : words_(StreamOfSeeds(seed, seed2)), differ_by_pass_(differ_by_pass) {}

  // The stream of the seeds themselves, and that of the next pass.
  Philox Own();
  Philox ForPass();
  void Transfer(State& state);
  // Those of a dataset and of its inputs.
  static void TransferAll(const Dataset& dataset, State& state);

 private:
  std::mutex mutex_;
  WordReader words_;
  const bool differ_by_pass_;
};

// The random words of one pass.
class Draws {
 public:
  explicit Draws(std::shared_ptr<Seeds> seeds) : seeds_(std::move(seeds)), words_(seeds_->ForPass()) {}

  const uint32_t* Next() { return words_.Take(1); }
  // With the seeds, so that later passes are the same too.
  void Transfer(State& state);

 private:
  std::shared_ptr<Seeds> seeds_;
  WordReader words_;
};

}  // namespace runnel::data
