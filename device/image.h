#pragma once

#include <stdint.h>

namespace runnel::device {

// A model as the executor reads it: a Header, its Instructions, its Buffers, and then the constants. The host
// makes it from checked tables, with every shape and offset worked out. All words are little-endian.

// Change it with anything in this file.
inline constexpr uint32_t kImageMagic = 0x31495452;  // "RTI1"
// Of an image and of an arena. It is the length of an HVX vector.
inline constexpr uint32_t kAlignment = 128;

enum class Kernel : uint32_t {
  kUnary,
  kBinary,
  kCastToFloat,
  kReduce,
  kFindBest,
  kSoftmax,
  kLocalResponse,
  kConvolution,
  kDeconvolution,
  kMatMul,
  kPool,
  kResize,
  kCopyStrided,
  kPad,
  kConcat,
  kGather,
  kQuantize,
  kDequantize,
  kRequantize,
  kRequantizeChannels,
  kUsedRange,
  kShrinkRange,
  kClampCodes,
  kAddBiasCodes,
  kConcatCodes,
  kPoolCodes,
  kConvolveCodes,
  kConvolvePackedCodes,
  kConvolveDepthwiseCodes,
};

// The variants of the kernels.
// clang-format off
enum class Unary : uint32_t {
  kRelu, kElu, kSelu, kSoftplus, kSoftsign, kTanh, kSigmoid,
  kNeg, kAbs, kFloor, kSqrt, kRsqrt, kExp, kLog, kErf, kErfc,
};
enum class Binary : uint32_t { kAdd, kSub, kMul, kDiv, kMinimum, kMaximum, kSquaredDifference, kReluX, kPRelu };
// clang-format on
enum class Fold : uint32_t { kSum, kMean, kProduct, kMin, kMax };
enum class Border : uint32_t { kReflect, kSymmetric, kConstant };
enum class Sampling : uint32_t { kNearest, kBilinear };
enum class Ceiling : uint32_t { kNone, kSix, kGiven };
enum class Scale : uint32_t { kLinear, kLog };

// Each member holds the height's number and then the width's. Output p reads the input at
// p * stride - padding + tap * dilation.
struct Window {
  int32_t size[2];
  int32_t stride[2];
  int32_t dilation[2];
  int32_t padding[2];
};

// In elements of the input, for each axis of the output.
struct View {
  int32_t first;
  int32_t steps[4];
};

struct Corners {
  uint32_t are_aligned;
  uint32_t has_half_pixels;
};

struct Instruction {
  Kernel kernel;
  uint32_t variant;
  // Its inputs, and then its outputs. Working space counts as a last output.
  uint32_t first_buffer;
  uint32_t input_count;
  union {
    Window window;
    View view;
    Corners corners;
    int32_t before[4];
    int32_t axis;
    uint32_t axis_mask;
  };
};

struct Buffer {
  // In the image for a constant, and else in the arena.
  uint32_t offset;
  uint32_t is_constant;
  uint32_t element_bytes;
  int32_t dims[4];

  uint32_t Product(int first, int last) const {
    uint32_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= dims[axis];
    return product;
  }
  uint32_t elements() const { return Product(0, 4); }
  uint32_t bytes() const { return elements() * element_bytes; }
};

struct Header {
  uint32_t magic;
  // Both leave room for a vector load at the last byte of any buffer.
  uint32_t image_bytes;
  uint32_t arena_bytes;
  uint32_t instruction_count;
  // The first buffers are the model's inputs, and the next its outputs.
  uint32_t input_count;
  uint32_t output_count;
};

// Packed 8-bit weights come in blocks of columns. A block has a vector of the columns' sums, and then one for
// each group of rows, in which a column's codes are adjacent. What is left over is zero.
inline constexpr uint32_t kBlockColumns = 32;
inline constexpr uint32_t kGroupRows = 4;
// So many patches of the input share each load of weights.
inline constexpr uint32_t kPatchesAtOnce = 4;

constexpr uint32_t RoundUp(uint32_t count, uint32_t unit) { return (count + unit - 1) / unit * unit; }
constexpr uint32_t BlockBytes(uint32_t rows) {
  return kAlignment + RoundUp(rows, kGroupRows) * kBlockColumns;
}
constexpr uint32_t PatchBytes(uint32_t rows) { return RoundUp(rows, kAlignment); }

}  // namespace runnel::device
