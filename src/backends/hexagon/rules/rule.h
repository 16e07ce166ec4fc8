#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "device/image.h"
#include "formats/gti.h"

namespace runnel {

// The tables give no shape or dtype between nodes. Each op's rule works them out, and chooses a kernel.

struct TableValue {
  static constexpr int kUnknownRank = -1;

  static TableValue Of(const Tables::Constant& constant);

  int64_t bytes() const { return shape.elements() * PlainSize(dtype); }

  // Invalid for a constant that only carries a shape.
  DType dtype = DType::kInvalid;
  Shape shape;
  // Before the padding to four, where that can be told.
  int rank = kUnknownRank;
  // Has a value only for a constant.
  Tensor constant;
};

// With leading ones. Throws UNIMPLEMENTED for a rank above four.
Shape PaddedToFour(const Shape& shape);
// Throws INVALID_ARGUMENT unless the device's 32-bit sizes can hold such a tensor.
void CheckTensorSize(DType dtype, const Shape& shape);

// What a node comes to.
struct Resolution {
  static constexpr int kOwnBuffer = -1;

  std::vector<TableValue> outputs;
  // For each output: the input whose bytes it is, or kOwnBuffer.
  std::vector<int> sources;
  // Absent if every output is an input.
  std::optional<device::Instruction> instruction;
  // The kernel's inputs, where they differ from the node's. Additions are constants.
  std::vector<TableValue> operands;
  // The first output may overwrite an input of its size.
  bool works_in_place = false;
  int64_t scratch_bytes = 0;
};

// One use of a rule. Whatever does not fit throws an Error.
class RuleCall {
 public:
  RuleCall(const Tables::Node& node, std::vector<TableValue> inputs, bool wants_reference);

  const Tables::Node& node() const { return node_; }
  // The id is that of the op's plain, scalar implementation.
  bool wants_reference() const { return wants_reference_; }

  int count() const { return std::ssize(result_.operands); }
  void TakesBetween(int least, int most) const;
  void Takes(int inputs) const { TakesBetween(inputs, inputs); }

  // A tensor of any dtype, or of one of `dtypes`. A quantised dtype counts as that of its codes.
  const TableValue& In(int index) const;
  const TableValue& In(int index, std::initializer_list<DType> dtypes) const;
  const TableValue& Floats(int index) const { return In(index, {DType::kFloat}); }
  // Inputs [first, end) are one float each.
  void TakesScalars(int first, int end) const;

  // These inputs must be constants.
  std::vector<int64_t> Ints(int index) const;
  int64_t Int(int index) const;
  // The height and width of a constant whose shape is [1, height, width, 1].
  std::array<int64_t, 2> Spatial(int index) const;
  // An axis of `of`, as one of its four.
  static int Axis(int64_t axis, const TableValue& of);

  device::Instruction& Run(device::Kernel kernel) { return Run(kernel, 0U); }
  template <class Variant>
  device::Instruction& Run(device::Kernel kernel, Variant variant) {
    return result_.instruction.emplace(device::Instruction{kernel, static_cast<uint32_t>(variant)});
  }
  void Output(DType dtype, const Shape& shape, int rank);
  void OutputLike(const TableValue& value) { Output(value.dtype, value.shape, value.rank); }
  // The two ends of a quantised output's range.
  void OutputRange();
  void Forward(int input) { Forward(input, In(input).shape, In(input).rank); }
  void Forward(int input, const Shape& shape, int rank);
  // Gives the kernel this constant as its input, in place of the node's or after them.
  void SetOperand(int index, const Tensor& constant);

  Resolution& result() { return result_; }

 private:
  const Tables::Node& node_;
  bool wants_reference_;
  Resolution result_;
};

// Places a window on `image`, fills in `window`, and returns the result's shape with `depth` channels.
Shape PlaceWindow(const Shape& image, std::array<int64_t, 2> size, std::array<int64_t, 2> stride,
                  std::array<int64_t, 2> dilation, Tables::Padding padding, int64_t depth,
                  device::Window& window);

}  // namespace runnel
