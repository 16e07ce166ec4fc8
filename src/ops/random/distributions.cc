#include "ops/random/distributions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/plain_loops.h"
#include "ops/random/words.h"
#include "ops/sparse/entries.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

template <class T>
std::make_unsigned_t<T> Bits(const uint32_t* words) {
  if constexpr (sizeof(T) == 8) {
    return uint64_t{words[1]} << 32 | words[0];
  } else {
    return words[0];
  }
}

// For distributions that take a fixed number of words: convert(words, values) makes `kAtOnce` values.
template <class T, int kAtOnce = 1, class Convert>
void FillFromWords(const Philox& stream, double ns_per_value, Tensor& out, const Convert& convert) {
  constexpr int64_t kBatch = 256;
  constexpr int64_t kBatchBlocks = kBatch * kWords<T> / kBlockWords;
  const int64_t count = out.elements();
  ParallelFor((count + kBatch - 1) / kBatch, ns_per_value * kBatch, [&](int64_t begin, int64_t end) {
    uint32_t words[kBatchBlocks * kBlockWords];
    T values[kBatch];
    for (int64_t batch = begin; batch < end; ++batch) {
      const int64_t wanted = std::min(kBatch, count - batch * kBatch);
      stream.After(batch * kBatchBlocks)
          .Generate((wanted * kWords<T> + kBlockWords - 1) / kBlockWords, words);
      if (wanted == kBatch) {
        // A loop of a fixed length is vectorised.
        for (int64_t i = 0; i < kBatch; i += kAtOnce) convert(words + i * kWords<T>, values + i);
      } else {
        for (int64_t i = 0; i < wanted; i += kAtOnce) convert(words + i * kWords<T>, values + i);
      }
      std::copy_n(values, wanted, out.mutable_data<T>() + batch * kBatch);
    }
  });
}

// The same transform as NormalPair's, in place on pairs of uniform floats and with vector code.
void MakeNormal(float* pairs, int64_t count, UnaryLoop log, UnaryLoop sin, UnaryLoop cos) {
  constexpr int64_t kBatch = 256;
  ParallelFor((count + kBatch - 1) / kBatch, 4.0 * kBatch, [&](int64_t begin, int64_t end) {
    float logs[kBatch];
    float sines[kBatch];
    float cosines[kBatch];
    for (int64_t batch = begin; batch < end; ++batch) {
      float* pair = pairs + 2 * batch * kBatch;
      const int64_t length = std::min(kBatch, count - batch * kBatch);
      for (int64_t i = 0; i < length; ++i) {
        logs[i] = std::max(pair[2 * i], 1e-7F);
        cosines[i] = static_cast<float>(2 * std::numbers::pi * pair[2 * i + 1]);
      }
      log(logs, logs, length);
      sin(cosines, sines, length);
      cos(cosines, cosines, length);
      for (int64_t i = 0; i < length; ++i) {
        const float radius = std::sqrt(-2 * logs[i]);
        pair[2 * i] = radius * sines[i];
        pair[2 * i + 1] = radius * cosines[i];
      }
    }
  });
}

}  // namespace

void FillUniform(const Philox& stream, Tensor& out) {
  Dispatch<FloatTypes>(out.dtype(), [&]<class T>() {
    FillFromWords<T>(stream, 1, out,
                     [](const uint32_t* words, T* value) { *value = T(UnitInterval<T>(words)); });
  });
}

void FillUniformIntegers(const Philox& stream, const Tensor& low, const Tensor& high, Tensor& out) {
  Dispatch<IndexTypes>(out.dtype(), [&]<class T>() {
    if (out.elements() == 0) return;
    const T first = low.scalar<T>();
    Require(first < high.scalar<T>(), "Need minval < maxval, got ", first, " >= ", high.scalar<T>());
    const std::make_unsigned_t<T> range = high.scalar<T>() - first;
    FillFromWords<T>(stream, 3, out,
                     [&](const uint32_t* words, T* value) { *value = first + Bits<T>(words) % range; });
  });
}

void FillBits(const Philox& stream, Tensor& out) {
  Dispatch<Types<int32_t, int64_t, uint32_t, uint64_t>>(out.dtype(), [&]<class T>() {
    FillFromWords<T>(stream, 1, out, [](const uint32_t* words, T* value) { *value = Bits<T>(words); });
  });
}

void FillNormal(const Philox& stream, Tensor& out) {
  const auto loop = [&](VectorUnary function) { return FindVectorLoop(function, out.dtype()); };
  if (out.dtype() == DType::kFloat && loop(VectorUnary::kLog) != nullptr) {
    const int64_t pairs = (out.elements() + 1) / 2;
    Tensor values(DType::kFloat, {2 * pairs});
    FillUniform(stream, values);
    MakeNormal(values.mutable_data<float>(), pairs, loop(VectorUnary::kLog), loop(VectorUnary::kSin),
               loop(VectorUnary::kCos));
    out = values.View(0, out.shape());
    return;
  }
  Dispatch<FloatTypes>(out.dtype(), [&]<class T>() {
    FillFromWords<T, 2>(stream, 10, out, [](const uint32_t* words, T* values) {
      for (const auto value : NormalPair<Widened<T>>(words)) *values++ = T(value);
    });
  });
}

// Rejection takes any number of words, so each group of values has a long stretch of the stream to itself.
void FillTruncatedNormal(const Philox& stream, Tensor& out) {
  Dispatch<FloatTypes>(out.dtype(), [&]<class T>() {
    constexpr int64_t kGroup = kBlockWords / kWords<T>;
    constexpr int64_t kGroupBlocks = 64 * kGroup;
    T* values = out.mutable_data<T>();
    ParallelFor((out.elements() + kGroup - 1) / kGroup, 80, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        WordReader reader(stream.After(group * kGroupBlocks));
        const int64_t last = std::min((group + 1) * kGroup, out.elements());
        for (int64_t next = group * kGroup; next < last;) {
          for (const auto value : NormalPair<Widened<T>>(reader.Take(2 * kWords<T>))) {
            if (std::abs(value) < 2 && next < last) values[next++] = T(value);
          }
        }
      }
    });
  });
}

Tensor Shuffled(const Philox& stream, const Tensor& x) {
  if (x.elements() <= 1) return x;
  const int64_t rows = x.dim(0);
  Dims order(rows);
  std::iota(order.begin(), order.end(), 0);
  WordReader reader(stream);
  for (int64_t row = 0; row + 1 < rows; ++row)
    std::swap(order[row], order[row + *reader.Take(1) % (rows - row)]);
  return TakeRows(x, order);
}

// As in TensorFlow, a logit that is not finite is never drawn, and a row with no other gives the class count.
void FillCategories(const Philox& stream, const Tensor& logits, Tensor& out) {
  if (out.elements() == 0) return;
  const Tensor wide = CastTo(DType::kDouble, logits);
  const int64_t classes = logits.dim(1);
  std::vector<double> running(classes);
  WordReader reader(stream);
  Dispatch<IndexTypes>(out.dtype(), [&]<class T>() {
    T* drawn = out.mutable_data<T>();
    for (int64_t row = 0; row < out.dim(0); ++row) {
      const std::span<const double> scores = wide.span<double>().subspan(row * classes, classes);
      double highest = -HUGE_VAL;
      for (const double score : scores) highest = std::isfinite(score) ? std::max(highest, score) : highest;
      double total = 0;
      for (int64_t i = 0; i < classes; ++i) {
        running[i] = total += std::isfinite(scores[i]) ? std::exp(scores[i] - highest) : 0;
      }
      for (int64_t sample = 0; sample < out.dim(1); ++sample) {
        const double point = UnitInterval<double>(reader.Take(2)) * total;
        *drawn++ = std::upper_bound(running.begin(), running.end(), point) - running.begin();
      }
    }
  });
}

}  // namespace runnel
