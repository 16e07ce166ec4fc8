#include "backends/hexagon/rules/rules.h"
#include "base/error.h"

namespace runnel::rules {
namespace {

using device::Kernel;

constexpr std::array<int64_t, 2> kOnePixel{1, 1};

const TableValue& Codes(const RuleCall& c, int index) { return c.In(index, {DType::kQUInt8}); }

// For ops that take one tensor and then `scalars` floats.
const TableValue& Only(const RuleCall& c, std::initializer_list<DType> dtypes, int scalars) {
  c.Takes(1 + scalars);
  c.TakesScalars(1, 1 + scalars);
  return c.In(0, dtypes);
}

void Recode(RuleCall& c, Kernel kernel, const TableValue& x) {
  c.Run(kernel);
  c.Output(DType::kQUInt8, x.shape, x.rank);
  c.OutputRange();
}

void ForwardRange(RuleCall& c, int min_input) {
  c.TakesScalars(min_input, min_input + 2);
  c.Forward(min_input);
  c.Forward(min_input + 1);
}

// The range comes last.
void Clamp(RuleCall& c, device::Ceiling ceiling) {
  c.OutputLike(Only(c, {DType::kQUInt8}, ceiling == device::Ceiling::kGiven ? 3 : 2));
  c.Run(Kernel::kClampCodes, ceiling);
  ForwardRange(c, c.count() - 2);
}

void CheckChannels(const RuleCall& c, int index) {
  Require(c.In(index).shape == Shape{1, 1, 1, c.In(0).shape[3]}, "its input ", index, ", ", c.In(index).shape,
          ", does not fit the channels of ", c.In(0).shape);
}

// Into the blocks that device/image.h describes.
Tensor Packed(const Tensor& weights) {
  using device::kBlockColumns, device::kGroupRows;
  const int64_t columns = weights.dim(3);
  const int64_t rows = weights.shape().Product(0, 3);
  const int64_t block_bytes = device::BlockBytes(rows);
  Tensor packed = Tensor::Zeros(DType::kUInt8, {(columns + kBlockColumns - 1) / kBlockColumns, block_bytes});
  const auto* codes = static_cast<const uint8_t*>(weights.raw());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column, ++codes) {
      uint8_t* block = packed.mutable_data<uint8_t>() + column / kBlockColumns * block_bytes;
      const int64_t lane = column % kBlockColumns;
      reinterpret_cast<uint32_t*>(block)[lane] += *codes;
      block[device::kAlignment + (row / kGroupRows * kBlockColumns + lane) * kGroupRows + row % kGroupRows] =
          *codes;
    }
  }
  return packed;
}

// Packing pads the columns to a block, which would blow a very thin matrix up.
bool IsWorthPacking(const TableValue& filter) {
  constexpr int64_t kMostRows = 1 << 20;
  return filter.constant.has_value() && filter.shape.Product(0, 3) <= kMostRows;
}

void Multiply(RuleCall& c, std::array<int64_t, 2> stride, Tables::Padding padding, int rank) {
  c.TakesScalars(2, 6);
  const Shape image = Codes(c, 0).shape;
  const Shape filter = Codes(c, 1).shape;
  device::Instruction& instruction = c.Run(Kernel::kConvolveCodes);
  c.Output(
      DType::kQInt32,
      PlaceWindow(image, {filter[0], filter[1]}, stride, kOnePixel, padding, filter[3], instruction.window),
      rank);
  c.OutputRange();
  if (c.wants_reference()) return;
  if (filter[2] == image[3] && IsWorthPacking(c.In(1))) {
    instruction.kernel = Kernel::kConvolvePackedCodes;
    c.result().scratch_bytes = device::kPatchesAtOnce * device::PatchBytes(filter.Product(0, 3));
    c.SetOperand(1, Packed(c.In(1).constant.Reshaped(filter)));
  } else if (filter[2] == 1 && filter[3] == image[3]) {
    instruction.kernel = Kernel::kConvolveDepthwiseCodes;
  }
}

}  // namespace

void Quantize(RuleCall& c) { Recode(c, Kernel::kQuantize, Only(c, {DType::kFloat}, 2)); }
void Requantize(RuleCall& c) { Recode(c, Kernel::kRequantize, Only(c, {DType::kQInt32}, 4)); }
void ShrinkRange(RuleCall& c) { Recode(c, Kernel::kShrinkRange, Only(c, {DType::kQInt32}, 2)); }

void Dequantize(RuleCall& c) {
  const TableValue& x = Only(c, {DType::kQUInt8, DType::kQInt32}, 2);
  c.Run(Kernel::kDequantize);
  c.Output(DType::kFloat, x.shape, x.rank);
}

void RequantizeChannels(RuleCall& c) {
  c.Takes(7);
  c.TakesScalars(1, 5);
  for (const int index : {5, 6}) {
    c.Floats(index);
    CheckChannels(c, index);
  }
  Recode(c, Kernel::kRequantizeChannels, c.In(0, {DType::kQInt32}));
}

void RequantizationRange(RuleCall& c) {
  Only(c, {DType::kQInt32}, 2);
  c.Run(Kernel::kUsedRange);
  c.OutputRange();
}

void QuantizedRelu(RuleCall& c) { Clamp(c, device::Ceiling::kNone); }

void QuantizedReluX(RuleCall& c) {
  Clamp(c, c.node().type == "QuantizedRelu6" ? device::Ceiling::kSix : device::Ceiling::kGiven);
}

void QuantizedBiasAdd(RuleCall& c) {
  c.Takes(6);
  c.TakesScalars(2, 6);
  Codes(c, 1);
  CheckChannels(c, 1);
  c.Run(Kernel::kAddBiasCodes);
  c.Output(DType::kQInt32, Codes(c, 0).shape, c.In(0).rank);
  c.OutputRange();
}

void QuantizedConcat(RuleCall& c) {
  const int parts = c.count() / 3;
  c.Takes(3 * parts + 1);
  c.TakesScalars(parts + 1, c.count());
  Codes(c, 1);
  JoinParts(c, Kernel::kConcatCodes, parts);
  c.OutputRange();
}

void QuantizedReshape(RuleCall& c) {
  c.Takes(4);
  Reshape(c);
  ForwardRange(c, 2);
}

void QuantizedPool(RuleCall& c, device::Fold fold) {
  c.Takes(5);
  const Shape& image = Codes(c, 0).shape;
  c.Output(DType::kQUInt8,
           PlaceWindow(image, c.Spatial(3), c.Spatial(4), kOnePixel, c.node().padding, image[3],
                       c.Run(Kernel::kPoolCodes, fold).window),
           4);
  ForwardRange(c, 1);
}

void QuantizedConvolution(RuleCall& c) {
  c.Takes(7);
  Require(c.In(0).shape[3] == c.In(1).shape[2], "the filter ", c.In(1).shape,
          " does not fit the channels of ", c.In(0).shape);
  Multiply(c, c.Spatial(6), c.node().padding, 4);
}

void QuantizedDepthwise(RuleCall& c) {
  c.Takes(7);
  Require(c.In(1).shape.elements() > 0, "its filter is empty");
  RegroupFilter(c);
  Multiply(c, c.Spatial(6), c.node().padding, 4);
}

void QuantizedMatMul(RuleCall& c) {
  c.Takes(6);
  const Shape& a = c.In(0).shape;
  const Shape& b = c.In(1).shape;
  Require(a[3] == b[2] && b[0] == 1 && b[1] == 1, "cannot multiply ", a, " by ", b);
  Multiply(c, kOnePixel, Tables::Padding::kValid, a[0] == 1 && a[1] == 1 ? 2 : c.In(0).rank);
}

}  // namespace runnel::rules
