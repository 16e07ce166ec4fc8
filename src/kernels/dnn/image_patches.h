#pragma once

#include <vector>

#include "kernels/dnn/matmul_shape.h"
#include "kernels/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// A padded image as a matrix with a row for each output pixel, and a column for each tap and each channel of
// the first group. The matrix is never built. Neither the image nor the output is empty.
class PatchMatrix {
 public:
  explicit PatchMatrix(const ConvShape& shape) : shape_(shape) {}

  // The product of the matrix and one group's filter, which is that group's output. This and the next point
  // into the object.
  MatMulShape TimesFilter();
  // The product of its transpose and one group's output gradient, which is that filter's gradient.
  MatMulShape TransposedTimesGradient();

 private:
  // Where each row of the output starts in the image, and where each tap lies from there.
  int64_t RowOffset(int64_t output_row) const;
  int64_t TapOffset(int64_t tap) const;

  const ConvShape shape_;
  Tensor row_offsets_;
  std::vector<int64_t> run_offsets_;
};

// The same with its float image, which is copied only to pad it.
class ImagePatches : public PatchMatrix {
 public:
  // False when the padding would dwarf the image.
  static bool Suits(const ConvShape& shape);

  ImagePatches(const ConvShape& shape, const Tensor& input);

  const Tensor& image() const { return image_; }

 private:
  const Tensor image_;
};

}  // namespace runnel
