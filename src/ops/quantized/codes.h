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

// Between a quantised tensor and its codes. They are read as int32, and written from any numeric dtype.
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

// Tells the elements of a tensor apart by their place along one axis, or with an axis of -1 does not.
class Channels {
 public:
  Channels(const Shape& shape, int64_t axis);

  int64_t count() const { return count_; }
  // That of a tensor with a value for each channel.
  const Shape& shape() const { return shape_; }
  // Returns its argument, which must have a value for each channel.
  const Tensor& Checked(const Tensor& values, std::string_view name) const;

  // Calls visit(element, channel) for every element, in order.
  template <class Visit>
  void ForEach(const Visit& visit) const {
    for (int64_t element = 0; element < elements_;) {
      for (int64_t channel = 0; channel < count_; ++channel) {
        for (const int64_t end = element + run_; element < end; ++element) visit(element, channel);
      }
    }
  }

 private:
  Shape shape_;
  int64_t elements_;
  int64_t count_ = 1;
  int64_t run_;
};

}  // namespace runnel
