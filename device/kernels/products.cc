#include "device/kernels/kernels.h"
#include "device/kernels/window.h"

namespace runnel::device {
namespace {

void Clear(float* y, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) y[i] = 0;
}

// y += x w, where the rows of w lie `pitch` apart.
void AddProduct(const float* __restrict x, const float* __restrict w, int32_t rows, int32_t columns,
                int32_t pitch, float* __restrict y) {
  int32_t i = 0;
  for (; i + 4 <= rows; i += 4, w += 4 * pitch) {
    for (int32_t j = 0; j < columns; ++j)
      y[j] += (x[i] * w[j] + x[i + 1] * w[pitch + j]) +
              (x[i + 2] * w[2 * pitch + j] + x[i + 3] * w[3 * pitch + j]);
  }
  for (; i < rows; ++i, w += pitch) {
    for (int32_t j = 0; j < columns; ++j) y[j] += x[i] * w[j];
  }
}

void AddPairs(const float* __restrict x, const float* __restrict w, int32_t count, float* __restrict y) {
  for (int32_t i = 0; i < count; ++i) y[i] += x[i] * w[i];
}

}  // namespace

// The filter is [height, width, inputs of one group, outputs], which covers depthwise ones too.
void Convolve(Call& c) {
  const int32_t depth = c.in(0).dims[3];
  const int32_t outputs = c.out().dims[3];
  const int32_t group_depth = c.in(1).dims[2];
  const int32_t groups = depth / group_depth;
  const int32_t group_outputs = outputs / groups;
  float* y = c.Write();
  ForEachRow(c.out(), [&](int32_t image, int32_t row, int32_t column) {
    Clear(y, outputs);
    ForEachTap(c.instruction.window, c.in(0), image, row, column, [&](uint32_t tap, int32_t pixel) {
      const float* x = c.Read(0) + pixel * depth;
      const float* w = c.Read(1) + tap * group_depth * outputs;
      if (group_depth == 1 && group_outputs == 1) return AddPairs(x, w, outputs, y);
      for (int32_t group = 0; group < groups; ++group) {
        const int32_t first = group * group_outputs;
        AddProduct(x + group * group_depth, w + first, group_depth, group_outputs, outputs, y + first);
      }
    });
    y += outputs;
  });
}

// The inputs are the output's sizes, the filter and the image. The window is that of the forward convolution.
void Deconvolve(Call& c) {
  const int32_t depth = c.in(2).dims[3];
  const int32_t outputs = c.out().dims[3];
  const float* x = c.Read(2);
  Clear(c.Write(), c.out().elements());
  ForEachRow(c.in(2), [&](int32_t image, int32_t row, int32_t column) {
    ForEachTap(c.instruction.window, c.out(), image, row, column, [&](uint32_t tap, int32_t pixel) {
      const float* w = c.Read(1) + tap * outputs * depth;
      for (int32_t output = 0; output < outputs; ++output, w += depth) {
        float sum = 0;
        for (int32_t i = 0; i < depth; ++i) sum += x[i] * w[i];
        c.Write()[pixel * outputs + output] += sum;
      }
    });
    x += depth;
  });
}

// The first two axes broadcast.
void MatMul(Call& c) {
  const Steps left(c.in(0));
  const Steps right(c.in(1));
  const int32_t columns = c.out().dims[3];
  float* y = c.Write();
  ForEachRow(c.out(), [&](int32_t i, int32_t j, int32_t row) {
    Clear(y, columns);
    AddProduct(c.Read(0) + left.Row(i, j, row), c.Read(1) + right.Row(i, j, 0), c.in(0).dims[3], columns,
               columns, y);
    y += columns;
  });
}

}  // namespace runnel::device
