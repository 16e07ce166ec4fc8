#pragma once

#include "kernels/dnn/matmul.h"
#include "kernels/elementwise.h"

namespace runnel {

// One head of softmax(scale(query * key) + mask) * value, on floats.
struct AttentionHead {
  const float* query;  // [queries, depth]
  const float* key;    // [depth, keys]
  const float* value;  // [keys, width]
  const float* mask;   // [queries, keys], or null.
  float* output;       // [queries, width], each row in one piece.
};

// What the heads share. Only `depth` may be zero.
struct AttentionShape {
  int64_t heads = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t width = 0;
  MatrixStrides query;
  MatrixStrides key;
  MatrixStrides value;
  MatrixStrides mask;  // Its columns are 0 or 1 apart.
  int64_t output_row_stride = 0;
  // kMul or kDiv, of each score by `factor`, or kNone.
  VectorBinary scaling = VectorBinary::kNone;
  float factor = 1;
};

// Holds the scores of only a few queries at a time. It needs vector code.
void Attend(const AttentionShape& shape, absl::FunctionRef<AttentionHead(int64_t)> head_at);

}  // namespace runnel
