#pragma once

#include <span>

#include "kernels/philox.h"
#include "tensor/dtype.h"

namespace runnel {

// Distributions that draw until a value is accepted. Each reads the stream as TensorFlow does.

// The most draws for one value. With sane parameters, reaching it has a chance far below 2^-100.
inline constexpr int64_t kMaxRejections = 1000;

// `index` numbers the value within its call, and so picks its own stretch of the stream.
double DrawGamma(const Philox& stream, int64_t index, double alpha);
// Values above `highest` are drawn again.
double DrawPoisson(const Philox& stream, int64_t index, double rate, double highest);
// `precision` is the parameters' dtype, whose rounding picks the method.
double DrawBinomial(const Philox& stream, int64_t index, double count, double chance, DType precision);

struct TruncatedNormal {
  double mean;
  double deviation;
  double low;
  double high;
};
// Moves `stream` past the blocks that it uses, which hold two doubles or four narrower values each.
void DrawTruncatedNormal(Philox& stream, TruncatedNormal shape, DType precision, std::span<double> out);

}  // namespace runnel
