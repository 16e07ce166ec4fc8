#pragma once

#include <span>

#include "tensor/tensor.h"

namespace runnel {

enum class SoftmaxKind { kPlain, kLog };

// Along the last axis, for float and double. `out` may share the buffer of `logits`.
void Softmax(SoftmaxKind kind, const Tensor& logits, Tensor& out);

// The same on the calling thread.
void SoftmaxRows(SoftmaxKind kind, const float* x, int64_t rows, int64_t classes, float* y);

// What attention does to its scores before their softmax.
struct ScoreMap {
  enum class Masking : uint8_t { kNone, kAdded, kSelected };

  float factor = 1;
  Masking masking = Masking::kNone;
  // Floats that are added, or bools that are false where `fill` takes a score's place.
  const void* mask = nullptr;
  int64_t mask_row_stride = 0;
  // Otherwise one element stands for a whole row.
  bool mask_has_columns = true;
  float fill = 0;
};

// The softmax of dense rows, in place, short of the last step: each row is still to be multiplied by its
// scale.
void WeighScores(const ScoreMap& map, int64_t rows, int64_t keys, float* scores, float* scales);

// The span from the first to the last value that is not at most `limit`, which may be empty.
std::span<const float> TrimAtMost(float limit, std::span<const float> values);

}  // namespace runnel
