#include "kernels/vector_instructions.h"

#include <hwy/targets.h>

#include <string_view>

namespace runnel {

const char* ChosenVectorInstructions() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  // Highway gives a better target a lower bit.
  const int64_t best = usable & -usable;
  if (best == HWY_AVX3 || best == HWY_AVX3_DL) return "AVX-512";
  if (best == HWY_AVX2) return "AVX2";
  return best == HWY_NEON ? "NEON" : "none";
}

int WidestVectorBits() {
  static const int bits = [] {
    const std::string_view chosen = ChosenVectorInstructions();
    return chosen == "AVX-512" ? 512 : chosen == "AVX2" ? 256 : 128;
  }();
  return bits;
}

}  // namespace runnel
