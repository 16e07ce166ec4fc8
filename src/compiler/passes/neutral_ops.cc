// Ops that their constant operands or their shapes leave with nothing to do.
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;

class Neutrality {
 public:
  Neutrality(const Editor& editor, Node& node, bool is_aggressive)
      : editor_(editor),
        node_(node),
        dtype_(editor.Type({&node, 0})),
        may_round_(is_aggressive || !IsRealFloat(dtype_)) {}

  // The input that equals the result, or -1.
  int EqualInput() const {
    const std::string& op = node_.op;
    if (IsOneOf(op, {"Add", "AddV2", "Sub", "BiasAdd"})) return Addend();
    if (IsOneOf(op, {"Mul", "LogicalAnd"})) return Is(1, 1) ? 0 : Is(0, 1) ? 1 : -1;
    if (op == "LogicalOr") return Is(1, 0) ? 0 : Is(0, 0) ? 1 : -1;
    if (IsOneOf(op, {"RealDiv", "Div", "Pow"})) return Is(1, 1) ? 0 : -1;
    if (IsOneOf(op, {"Select", "SelectV2"})) return Chosen();
    if (op == "Split") return node_.attrs.Int("num_split") == 1 && IsAxis(0, 1) ? 1 : -1;
    return KeepsFirstInput() ? 0 : -1;
  }

  // The constant input that equals the result whatever the other holds, or -1.
  int AbsorbingInput() const {
    const bool absorbs =
        (node_.op == "Mul" && may_round_) || node_.op == "LogicalAnd" || node_.op == "LogicalOr";
    for (int index = 0; absorbs && index < 2; ++index) {
      if (UniformValue(editor_, node_.inputs[index]) == (node_.op == "LogicalOr" ? 1 : 0) &&
          BroadcastsInto(In(1 - index), In(index)))
        return index;
    }
    return -1;
  }

 private:
  const PartialShape& In(int index) const { return editor_.ShapeOf(node_.inputs[index]); }
  bool KeepsShape() const { return SameShape(In(0), editor_.ShapeOf({&node_, 0})); }

  // Input `index` is that number throughout, and does not stretch the other.
  bool Is(int index, double number) const {
    return UniformValue(editor_, node_.inputs[index]) == number && BroadcastsInto(In(index), In(1 - index));
  }

  bool AllAre(int index, int64_t number) const {
    const std::optional<Ints> values = editor_.Ints(node_.inputs[index]);
    return values && std::ranges::count(*values, number) == std::ssize(*values);
  }

  bool HasOneEntryPerAxis(int index) const {
    return In(0).known_rank && In(index).dims == Ints{std::ssize(In(0).dims)};
  }

  bool IsAxis(int index, int of) const {
    const std::optional<Ints> axis = editor_.Ints(node_.inputs[index]);
    const int64_t rank = std::ssize(In(of).dims);
    return axis && In(index).dims.empty() && axis->at(0) >= -rank && axis->at(0) < rank;
  }

  // -0 + 0 is 0, so only the zero of the other sign changes no float.
  int Addend() const {
    const bool subtracts = node_.op == "Sub";
    const bool is_bias = node_.op == "BiasAdd";
    if (is_bias && (In(0).dims.size() < 2 || In(1).dims != Ints{In(0).dims.back()} ||
                    node_.attrs.String("data_format") != "NHWC"))
      return -1;
    for (int index = 1; index >= (subtracts || is_bias ? 1 : 0); --index) {
      if (Is(index, 0) &&
          (may_round_ || std::signbit(UniformValue(editor_, node_.inputs[index]).value_or(0)) != subtracts))
        return 1 - index;
    }
    return -1;
  }

  int Chosen() const {
    const std::optional<double> condition = UniformValue(editor_, node_.inputs[0]);
    if (!condition) return -1;
    const int chosen = *condition != 0 ? 1 : 2;
    const bool fits = node_.op == "Select"
                          ? SameShape(In(1), In(2)) && (In(0).dims.empty() || SameShape(In(0), In(1)))
                          : BroadcastsInto(In(0), In(chosen)) && BroadcastsInto(In(3 - chosen), In(chosen));
    return fits ? chosen : -1;
  }

  bool KeepsFirstInput() const {
    const std::string& op = node_.op;
    if (IsOneOf(op, {"Cast", "Bitcast"})) return editor_.Type(node_.inputs[0]) == dtype_;
    if (op == "AddN") return node_.inputs.size() == 1;
    if (op == "ConcatV2") return node_.inputs.size() == 2 && IsAxis(1, 0);
    if (IsOneOf(op, {"Sum", "Prod", "Max", "Min", "Mean", "All", "Any", "ReverseV2"}))
      return In(1).dims == Ints{0};
    if (op == "Transpose") {
      const std::optional<Ints> order = editor_.Ints(node_.inputs[1]);
      if (!order || !HasOneEntryPerAxis(1)) return false;
      return *order == AxesInOrder(order->size());
    }
    if (IsOneOf(op, {"Reshape", "Squeeze", "BroadcastTo"}))
      return KeepsShape() && (op == "Squeeze" || In(1).dims.size() == 1);
    if (op == "Tile") return HasOneEntryPerAxis(1) && AllAre(1, 1);
    if (IsOneOf(op, {"Pad", "PadV2"}))
      return KeepsShape() && In(1).dims == Ints{std::ssize(In(0).dims), 2} && AllAre(1, 0);
    if (op == "Slice") return HasOneEntryPerAxis(1) && HasOneEntryPerAxis(2) && AllAre(1, 0) && KeepsShape();
    if (op != "StridedSlice") return false;
    return node_.attrs.Int("new_axis_mask") == 0 &&
           std::has_single_bit<uint64_t>(std::max<int64_t>(node_.attrs.Int("ellipsis_mask"), 1)) &&
           AllAre(3, 1) && In(1) == In(3) && In(2) == In(3) && KeepsShape();
  }

  const Editor& editor_;
  Node& node_;
  DType dtype_;
  bool may_round_;
};

}  // namespace

bool DropNeutralOp(Editor& editor, Node& node, bool is_aggressive) {
  const Neutrality neutrality(editor, node, is_aggressive);
  int input = neutrality.EqualInput();
  if (input < 0) input = neutrality.AbsorbingInput();
  return input >= 0 && Patch(editor, node, "drop an op that changes nothing").Forward(node.inputs[input]);
}

}  // namespace runnel
