#pragma once

#include <initializer_list>

#include "runtime/kernel.h"

namespace runnel {

// A quantised tensor holds integer codes, which stand for evenly spaced values in a range. The formulas keep
// TensorFlow's order and precision of operations, since the last bit decides which way a tie is rounded.

struct CodeType {
  // Throws UNIMPLEMENTED unless the dtype is a quantised one.
  explicit CodeType(DType dtype);

  int64_t steps() const { return highest - lowest; }
  // NaN becomes the lowest.
  int32_t Clamp(double code) const { return code > highest ? highest : code > lowest ? code : lowest; }

  DType storage;
  int64_t lowest;
  int64_t highest;
};

// Throws UNIMPLEMENTED for any other dtype.
void CheckDType(DType dtype, std::initializer_list<DType> supported);

// Between a quantised tensor and its codes. They are read as they are stored, and written from any dtype.
Tensor ReadCodes(const Tensor& quantized);
Tensor WriteCodes(DType dtype, const Tensor& codes);

// The meaning of a tensor's codes.
struct CodeRange {
  // From two scalar inputs, with the dtype of a third.
  static CodeRange Of(const KernelContext& c, int tensor, int min_input);
  // Of the qint32 products of two ranges' codes, counted from their zeros.
  static CodeRange OfProducts(const CodeRange& a, const CodeRange& b);

  float Step() const { return (max - min) / static_cast<float>(type.steps()); }
  float Value(int64_t code) const;
  double UnclampedCode(float value) const;
  int32_t Code(float value) const { return type.Clamp(UnclampedCode(value)); }

  CodeType type;
  float min;
  float max;
};

// Sets the three outputs that most quantised ops have.
void SetQuantizedOutputs(KernelContext& c, const Tensor& codes, const CodeRange& range);

}  // namespace runnel
