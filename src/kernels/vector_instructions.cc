#include "kernels/vector_instructions.h"

#include <hwy/targets.h>

namespace runnel {
namespace {

struct Instructions {
  const char* name;
  int bits;
};

Instructions BestInstructions() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  // Highway gives a better target a lower bit.
  const int64_t best = usable & -usable;
  if (best == HWY_AVX3 || best == HWY_AVX3_DL) return {"AVX-512", 512};
  if (best == HWY_AVX2) return {"AVX2", 256};
  return {best == HWY_NEON ? "NEON" : "none", 128};
}

}  // namespace

const char* ChosenVectorInstructions() { return BestInstructions().name; }

int WidestVectorBits() {
  static const int bits = BestInstructions().bits;
  return bits;
}

}  // namespace runnel
