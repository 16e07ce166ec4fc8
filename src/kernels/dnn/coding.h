#pragma once

#include <cstdint>

#include "tensor/dtype.h"
#include "tensor/precision.h"

namespace runnel {

// How floats are stored between layers. In int8, the unsigned code c stands for (c - zero) * step.
struct Coding {
  Precision precision = Precision::kFloat32;
  uint8_t zero = 0;
  float step = 1;

  bool is_float() const { return precision == Precision::kFloat32; }
  int64_t bytes() const { return 4 >> static_cast<int>(precision); }
  // The numbers in a word of four bytes, which is what the panel kernel takes in one step.
  constexpr int64_t per_word() const { return 1 << static_cast<int>(precision); }
  DType dtype() const {
    return is_float() ? DType::kFloat : precision == Precision::kInt8 ? DType::kUInt8 : DType::kBFloat16;
  }

  friend bool operator==(const Coding&, const Coding&) = default;
};

// Rows of stored floats, whose starts lie `stride` numbers apart.
struct CodedRows {
  void* data = nullptr;
  int64_t stride = 0;
  Coding coding;

  void* At(int64_t row, int64_t column = 0) const {
    return static_cast<char*>(data) + (row * stride + column) * coding.bytes();
  }
  CodedRows From(int64_t row, int64_t column = 0) const { return {At(row, column), stride, coding}; }
  float* floats() const { return static_cast<float*>(data); }
};

}  // namespace runnel
