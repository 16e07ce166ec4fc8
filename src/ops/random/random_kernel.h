#pragma once

#include <optional>

#include "kernels/philox.h"
#include "runtime/node_state.h"

namespace runnel {

// How far TensorFlow moves a stream for each value.
inline constexpr uint64_t kBlocksPerValue = 256;
inline constexpr int32_t kPhiloxAlgorithm = 1;

Philox StreamOfSeed(const Tensor& seed);
// Moves on the state variable in input 0, whose algorithm is input 1, and returns where it stood.
Philox AdvanceGenerator(KernelContext& c, uint64_t blocks);

// A distribution has one kernel, wherever its op takes its randomness from.
class RandomKernel : public Kernel {
 public:
  // A stateless op's seed, or its key, counter and algorithm, come after `leading_inputs` others.
  explicit RandomKernel(const KernelSetup& setup, int leading_inputs = 1);

 protected:
  // The stream for one call. A stateful source moves on by `blocks`.
  Philox Take(KernelContext& c, uint64_t blocks) const;
  Shape AskedShape(const KernelContext& c) const;
  // The inputs after the shape and the source.
  const Tensor& Parameter(const KernelContext& c, int index) const {
    return c.input(first_parameter_ + index);
  }

 private:
  enum class Source : uint8_t { kNode, kSeed, kCounter, kGenerator };

  Source source_ = Source::kNode;
  int first_source_input_;
  int first_parameter_;
  Philox start_;
  // Blocks taken so far. An unseeded stream is this kernel's alone, and so is its count.
  std::optional<NodeState<NodeCounter>> seeded_blocks_;
  mutable NodeCounter unseeded_blocks_;
};

}  // namespace runnel
