#include "ops/random/rejection.h"

#include "base/error.h"
#include "ops/random/words.h"

namespace runnel {
namespace {

// The numbers of one block.
struct Block {
  double values[kBlockWords];
  int size = 0;
};

template <class T>
Block NextBlock(Philox& stream, bool is_normal) {
  uint32_t words[kBlockWords];
  stream.Generate(1, words);
  stream = stream.After(1);
  Block block;
  for (const uint32_t* next = words; next < words + kBlockWords; next += 2 * kWords<T>) {
    const std::array<Widened<T>, 2> pair =
        is_normal ? NormalPair<Widened<T>>(next)
                  : std::array{UnitInterval<T>(next), UnitInterval<T>(next + kWords<T>)};
    for (const auto value : pair) block.values[block.size++] = static_cast<Widened<T>>(T(value));
  }
  return block;
}

// Doubles one at a time, which TensorFlow takes from the end of each block.
class Draws {
 public:
  Draws(const Philox& stream, uint64_t skipped_blocks) : stream_(stream.After(skipped_blocks)) {}

  double Uniform() { return Next(uniform_, false); }
  double Normal() { return Next(normal_, true); }

 private:
  double Next(Block& block, bool is_normal) {
    if (block.size == 0) block = NextBlock<double>(stream_, is_normal);
    return block.values[--block.size];
  }

  Philox stream_;
  Block uniform_;
  Block normal_;
};

constexpr uint64_t kStretchBlocks = 256;

double LogFactorial(double k) {
  int sign = 0;
  return lgamma_r(k + 1, &sign);
}

// What Stirling's formula leaves out of log(k!).
double StirlingError(double k) {
  const double n = k + 1;
  if (k <= 9) return LogFactorial(k) - ((k + 0.5) * std::log(n) - n + std::log(2 * std::numbers::pi) / 2);
  return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (n * n)) / (n * n)) / n;
}

// Counts the geometric waits that fit in `count` trials.
double BinomialByWaiting(Draws draws, double count, double chance) {
  double successes = -1;
  double trials = 0;
  while (trials <= count && successes < count) {
    trials += std::ceil(std::log(draws.Uniform()) / std::log1p(-chance));
    ++successes;
  }
  return successes;
}

// Hormann's BTRS (1993), with his names.
double BinomialByRejection(Draws draws, double n, double p) {
  const double spq = std::sqrt(n * p * (1 - p));
  const double b = 1.15 + 2.53 * spq;
  const double a = -0.0873 + 0.0248 * b + 0.01 * p;
  const double odds = p / (1 - p);
  const double m = std::floor((n + 1) * p);
  for (;;) {
    const double u = draws.Uniform() - 0.5;
    const double v = draws.Uniform();
    const double us = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / us + b) * u + (n * p + 0.5));
    if (us >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    if (k < 0 || k > n) continue;
    const double log_ratio_to_mode = (m + 0.5) * std::log((m + 1) / (odds * (n - m + 1))) +
                                     (n + 1) * std::log((n - m + 1) / (n - k + 1)) +
                                     (k + 0.5) * std::log(odds * (n - k + 1) / (k + 1)) + StirlingError(m) +
                                     StirlingError(n - m) - StirlingError(k) - StirlingError(n - k);
    if (std::log(v * (2.83 + 5.1 / b) * spq / (a / (us * us) + b)) <= log_ratio_to_mode) return k;
  }
}

double RoundedTo(DType dtype, double value) {
  if (dtype == DType::kDouble) return value;
  return dtype == DType::kHalf ? static_cast<float>(Half(value)) : static_cast<float>(value);
}

}  // namespace

// Marsaglia and Tsang (2000).
double DrawGamma(const Philox& stream, int64_t index, double alpha) {
  Draws draws(stream, index * kStretchBlocks);
  if (alpha == 1) return -std::log(1 - draws.Uniform());
  const double d = alpha < 1 ? alpha + 2.0 / 3 : alpha - 1.0 / 3;
  const double c = 1.0 / 3 / std::sqrt(d);
  for (;;) {
    const double x = draws.Normal();
    const double root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root;
    const double u = draws.Uniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x) || std::log(u) < x * x / 2 + d * (1 - v + std::log(v))) {
      return alpha < 1 ? d * v * std::pow(draws.Uniform(), 1 / alpha) : d * v;
    }
  }
}

// Knuth's product of uniforms for small rates, and otherwise Hormann's PTRS (1993).
double DrawPoisson(const Philox& stream, int64_t index, double rate, double highest) {
  Draws draws(stream, index * kStretchBlocks);
  if (rate < 10) {
    const double limit = std::exp(-rate);
    double events = 0;
    double product = draws.Uniform();
    while (product > limit) {
      product *= draws.Uniform();
      ++events;
    }
    return events;
  }
  if (!std::isfinite(rate)) return rate;
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const double a = -0.059 + 0.02483 * b;
  for (int64_t tries = 0; tries < kMaxRejections; ++tries) {
    const double u = draws.Uniform() - 0.5;
    const double v = draws.Uniform();
    const double us = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / us + b) * u + rate + 0.43);
    if (k > highest) continue;
    if (us >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return k;
    if (k < 0 || (us < 0.013 && v > us)) continue;
    const double height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (us * us) + b);
    if (std::log(height) <= k * std::log(rate) - rate - LogFactorial(k)) return k;
  }
  throw InvalidArgument("a rate of ", rate, " gives counts above ", highest, "; ask for a wider dtype");
}

double DrawBinomial(const Philox& stream, int64_t index, double count, double chance, DType precision) {
  constexpr uint64_t kWaitingBlocks = 42;
  if (count <= 0 || chance <= 0) return 0;
  if (std::isnan(chance)) return chance;
  if (chance >= 1 || !std::isfinite(count)) return count;
  const double rarer = std::min(chance, 1 - chance);
  const double drawn = RoundedTo(precision, count * rarer) >= 10
                           ? BinomialByRejection({stream, index * kStretchBlocks}, count, rarer)
                           : BinomialByWaiting({stream, index * kWaitingBlocks}, count, rarer);
  return chance <= 0.5 ? drawn : count - drawn;
}

// Robert (1995): the proposals are normal, uniform or exponential, whichever is accepted most often.
void DrawTruncatedNormal(Philox& stream, TruncatedNormal shape, DType precision, std::span<double> out) {
  Require(
      shape.deviation > 0 && shape.low < shape.high &&
          (std::isfinite(shape.low) || std::isfinite(shape.high)),
      "Invalid parameters; give a positive deviation, and a minimum below the maximum, one of them finite");
  if (std::isinf(shape.low) || shape.high < shape.mean) {
    std::swap(shape.low, shape.high);
    shape.deviation = -shape.deviation;
  }
  // Half is so coarse that its rounding decides what is accepted, so each step is rounded as TensorFlow's is.
  const auto round = [&](double x) { return RoundedTo(precision, x); };
  const double low = round(round(shape.low - shape.mean) / shape.deviation);
  const double high = round(round(shape.high - shape.mean) / shape.deviation);
  const double width = round(high - low);
  const double root = round(std::sqrt(round(round(low * low) + 4)));
  const double rate = round(low + root) / 2;
  const double margin = round(1.3);
  const bool is_wide = (low < -margin && high >= 0) || (high > margin && low <= 0);
  const bool is_narrow =
      width < round(round(std::exp(round(0.5 + round(low * round(low - root)) / 4))) / rate);

  const auto next_block = precision == DType::kDouble ? NextBlock<double>
                          : precision == DType::kHalf ? NextBlock<Half>
                                                      : NextBlock<float>;
  size_t filled = 0;
  int64_t rejections = 0;
  const auto offer = [&](double z, bool is_accepted) {
    if (filled == out.size()) return;
    if (is_accepted) out[filled++] = round(z * shape.deviation) + shape.mean;
    rejections = is_accepted ? 0 : rejections + 1;
    if (rejections > kMaxRejections) {
      throw Internal("the rejection sampler failed to accept a sample; check the mean and the bounds");
    }
  };
  while (filled < out.size()) {
    const Block first = next_block(stream, is_wide);
    if (is_wide) {
      for (const double z : std::span(first.values, first.size)) offer(z, z >= low && z <= high);
    } else if (is_narrow) {
      const Block second = next_block(stream, false);
      for (int i = 0; i < first.size; ++i) {
        const double z = round(round(first.values[i] * width) + low);
        offer(z, second.values[i] <=
                     round(std::exp(round((low < 0 ? 0 : round(low * low)) - round(z * z)) / 2)));
      }
    } else {
      for (int i = 0; i < first.size; i += 2) {
        const double z = round(low - round(round(std::log(first.values[i])) / rate));
        const double gap = round(rate - z);
        offer(z, first.values[i + 1] <= round(std::exp(-round(gap * gap) / 2)) && z < high);
      }
    }
  }
}

}  // namespace runnel
