#pragma once

#include "kernels/dnn/matmul.h"
#include "kernels/dnn/softmax.h"

namespace runnel {

// One head of softmax(map(query * key)) * value, on floats.
struct AttentionHead {
  const float* query;  // [queries, depth]
  const float* key;    // [depth, keys]
  const float* value;  // [keys, width]
  const void* mask;    // [queries, keys], or null.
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
  int64_t output_row_stride = 0;
  // Each head has a mask of its own.
  ScoreMap map;
};

// Holds the scores of only a few queries at a time, and skips the keys that the mask shuts for all of them.
void Attend(const AttentionShape& shape, absl::FunctionRef<AttentionHead(int64_t)> head_at);

}  // namespace runnel
