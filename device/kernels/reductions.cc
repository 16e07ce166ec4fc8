#include "device/kernels/kernels.h"
#include "device/kernels/maths.h"

namespace runnel::device {
namespace {

// Kahan's summation, without which a long sum stalls once its terms fall below its last place.
class Sum {
 public:
  void Add(float term) {
    const float corrected = term - lost_;
    const float next = total_ + corrected;
    lost_ = Abs(next) < kInfinity ? (next - total_) - corrected : 0;
    total_ = next;
  }
  float total() const { return total_; }

 private:
  float total_ = 0;
  float lost_ = 0;
};

// Folds the elements that `span` reaches from `x`.
float FoldSpan(Fold fold, const float* x, const Buffer& span, const Steps& steps) {
  Sum sum;
  float result = fold == Fold::kMin ? kInfinity : fold == Fold::kMax ? -kInfinity : 1;
  ForEachRow(span, [&](int32_t i, int32_t j, int32_t k) {
    const float* row = x + steps.Row(i, j, k);
    for (int32_t l = 0; l < span.dims[3]; ++l) {
      if (fold == Fold::kSum || fold == Fold::kMean) {
        sum.Add(row[l]);
      } else {
        result = fold == Fold::kProduct ? result * row[l]
                 : fold == Fold::kMin   ? Min(result, row[l])
                                        : Max(result, row[l]);
      }
    }
  });
  if (fold == Fold::kMean) return sum.total() / static_cast<float>(span.elements());
  return fold == Fold::kSum ? sum.total() : result;
}

}  // namespace

void Reduce(Call& c) {
  Buffer kept = c.in(0);
  Buffer folded = c.in(0);
  for (int axis = 0; axis < 4; ++axis)
    ((c.instruction.axis_mask >> axis & 1) != 0 ? kept : folded).dims[axis] = 1;
  const Steps steps(c.in(0));
  float* y = c.Write();
  ForEachRow(kept, [&](int32_t i, int32_t j, int32_t k) {
    for (int32_t l = 0; l < kept.dims[3]; ++l)
      *y++ = FoldSpan(c.variant<Fold>(), c.Read(0) + steps.Row(i, j, k) + l, folded, steps);
  });
}

// The first of equals wins, and NaN never does.
void FindBest(Call& c) {
  const int32_t axis = c.instruction.axis;
  const int32_t length = c.in(0).dims[axis];
  const uint32_t inner = c.in(0).Product(axis + 1, 4);
  const float sign = c.variant<Fold>() == Fold::kMax ? 1 : -1;
  for (uint32_t at = 0, count = c.out().elements(); at < count; ++at) {
    const float* x = c.Read(0) + at / inner * length * inner + at % inner;
    int32_t best = 0;
    float best_value = -kInfinity;
    for (int32_t i = 0; i < length; ++i) {
      if (!(sign * x[i * inner] > best_value)) continue;
      best = i;
      best_value = sign * x[i * inner];
    }
    if (c.out().element_bytes == 4) {
      c.Write<int32_t>()[at] = best;
    } else {
      c.Write<int64_t>()[at] = best;
    }
  }
}

void Softmax(Call& c) {
  const int32_t length = c.out().dims[3];
  for (uint32_t first = 0, count = c.out().elements(); first < count; first += length) {
    const float* x = c.Read(0) + first;
    float* y = c.Write() + first;
    float largest = -kInfinity;
    for (int32_t i = 0; i < length; ++i) largest = Max(largest, x[i]);
    Sum sum;
    for (int32_t i = 0; i < length; ++i) sum.Add(y[i] = Exp(x[i] - largest));
    if (c.variant<Scale>() == Scale::kLog) {
      const float offset = Log(sum.total());
      for (int32_t i = 0; i < length; ++i) y[i] = x[i] - largest - offset;
    } else {
      for (int32_t i = 0; i < length; ++i) y[i] /= sum.total();
    }
  }
}

// The inputs are x, the radius, the bias, alpha and beta.
void LocalResponse(Call& c) {
  const int32_t depth = c.out().dims[3];
  const int32_t radius = *c.Read<int32_t>(1);
  const float beta = *c.Read(4);
  for (uint32_t first = 0, count = c.out().elements(); first < count; first += depth) {
    const float* x = c.Read(0) + first;
    for (int32_t i = 0; i < depth; ++i) {
      float squares = 0;
      for (int32_t j = i > radius ? i - radius : 0; j < depth && j - i <= radius; ++j) squares += x[j] * x[j];
      const float base = *c.Read(2) + *c.Read(3) * squares;
      c.Write()[first + i] = beta == 0 ? x[i] : x[i] * Exp(-beta * Log(base));
    }
  }
}

}  // namespace runnel::device
