#include "kernels/vector_instructions.h"

#include <hwy/targets.h>

namespace runnel {

const char* ChosenVectorInstructions() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  // Highway gives a better target a lower bit.
  const int64_t best = usable & -usable;
  if (best == HWY_AVX3 || best == HWY_AVX3_DL) return "AVX-512";
  if (best == HWY_AVX2) return "AVX2";
  return best == HWY_NEON ? "NEON" : "none";
}

}  // namespace runnel
