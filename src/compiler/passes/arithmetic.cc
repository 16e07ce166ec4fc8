#include <algorithm>
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"
#include "kernels/cast.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;

// Each rule tries one node, and says whether it patched it.
class Rules {
 public:
  Rules(Editor& editor, Node& node, bool is_aggressive)
      : editor_(editor), node_(node), dtype_(editor.Type({&node, 0})), is_aggressive_(is_aggressive) {}

  bool Apply() {
    const std::string& op = node_.op;
    if (editor_.traits(node_).op.involution) return CancelPair() || InvertComparison();
    if (editor_.traits(node_).op.idempotent) return DropRepeat();
    if (op == "Transpose") return JoinTransposes();
    if (op == "Reshape") return JoinReshapes();
    if (op == "Cast") return JoinCasts();
    if (op == "Pack") return RestoreUnpacked();
    if (op == "Slice") return TakePartOfSplit();
    if (op == "StridedSlice") return PickPacked();
    if (IsOneOf(op, {"MatMul", "BatchMatMul", "BatchMatMulV2"})) return AbsorbTransposes();
    if (IsOneOf(op, {"Add", "AddV2", "Sub"}))
      return AbsorbNegation() || GroupConstants() || UseExpm1() || SumAtOnce();
    if (op == "Mul") return GroupConstants();
    if (op == "Square") return UseSquaredDifference();
    if (op == "Pow") return SpellPower();
    if (op == "RealDiv") return MultiplyInstead();
    return op == "Log" && UseLog1p();
  }

 private:
  Patch Propose(std::string_view rule) { return {editor_, node_, rule}; }
  const Node* Sole(int input, std::initializer_list<std::string_view> ops) const {
    return editor_.SoleProducer(node_, input, ops);
  }
  bool MayRegroup() const { return IsInteger(dtype_) || (is_aggressive_ && IsRealFloat(dtype_)); }
  bool MayApproximate() const { return is_aggressive_ && IsRealFloat(dtype_); }

  // The value of a uniform constant operand, if broadcasting it leaves the other's shape as it is.
  std::optional<double> Number(const Node& node, int input) const {
    return BroadcastsInto(editor_.ShapeOf(node.inputs[input]), editor_.ShapeOf(node.inputs[1 - input]))
               ? UniformValue(editor_, node.inputs[input])
               : std::nullopt;
  }

  // The order of a Transpose's axes, if it is a valid one for its input.
  std::optional<Ints> OrderOf(const Node* transpose) const {
    if (transpose == nullptr || editor_.ShapeOf(transpose->inputs[1]).dims.size() != 1) return std::nullopt;
    std::optional<Ints> order = editor_.Ints(transpose->inputs[1]);
    constexpr size_t kMostAxes = 16;
    return order && order->size() <= kMostAxes &&
                   std::ranges::is_permutation(*order, AxesInOrder(order->size()))
               ? order
               : std::nullopt;
  }

  bool CancelPair() {
    const Node* inner = editor_.Producer(node_, 0, {node_.op});
    if (inner == nullptr || (node_.op == "Reciprocal" && !MayApproximate())) return false;
    return Propose("cancel an op with its inverse").Forward(inner->inputs[0]);
  }

  bool DropRepeat() {
    return editor_.Producer(node_, 0, {node_.op}) != nullptr &&
           Propose("drop a repeated op").Forward(node_.inputs[0]);
  }

  // With NaN, "not less" is not "greater or equal".
  bool InvertComparison() {
    constexpr std::string_view kOpposites[] = {"Equal",        "NotEqual", "Less",
                                               "GreaterEqual", "Greater",  "LessEqual"};
    const Node* test = Sole(0, {"Equal", "NotEqual", "Less", "GreaterEqual", "Greater", "LessEqual"});
    if (node_.op != "LogicalNot" || test == nullptr) return false;
    const size_t index = std::ranges::find(kOpposites, test->op) - kOpposites;
    if (index >= 2 && !IsInteger(test->attrs.Type("T"))) return false;
    return Propose("invert a comparison")
        .Become(std::string(kOpposites[index ^ 1]), test->inputs, test->attrs);
  }

  bool JoinTransposes() {
    const Node* inner = editor_.Producer(node_, 0, {"Transpose"});
    const std::optional<Ints> first = OrderOf(inner);
    std::optional<Ints> order = OrderOf(&node_);
    if (!first || !order || first->size() != order->size()) return false;
    for (int64_t& axis : *order) axis = (*first)[axis];
    Patch patch = Propose("join transposes");
    if (*order == AxesInOrder(order->size())) return patch.Forward(inner->inputs[0]);
    return editor_.HasOneUse(*inner) &&
           patch.Become(
               "Transpose",
               {inner->inputs[0], patch.Constant(IntTensor(DType::kInt32, {std::ssize(*order)}, *order))});
  }

  // In an empty tensor, what a size of -1 stands for depends on the shape that it had.
  bool JoinReshapes() {
    const Node* inner = editor_.Producer(node_, 0, {"Reshape", "Squeeze", "ExpandDims"});
    const std::optional<Ints> sizes = editor_.Ints(node_.inputs[1]);
    if (inner == nullptr || (inner->op == "Reshape" && (!sizes || std::ranges::count(*sizes, 0) > 0)))
      return false;
    return Propose("join reshapes").Become("Reshape", {inner->inputs[0], node_.inputs[1]});
  }

  // Drops a pair of casts to and from a dtype that holds every value.
  bool JoinCasts() {
    const Node* inner = editor_.Producer(node_, 0, {"Cast"});
    if (inner == nullptr || inner->attrs.Type("SrcT") != dtype_) return false;
    const DType middle = inner->attrs.Type("DstT");
    const bool is_same_kind =
        (IsInteger(dtype_) && IsInteger(middle)) || (IsRealFloat(dtype_) && IsRealFloat(middle));
    return is_same_kind && PlainSize(middle) > PlainSize(dtype_) &&
           Propose("cancel casts").Forward(inner->inputs[0]);
  }

  bool RestoreUnpacked() {
    const Node* unpack = node_.inputs.empty() ? nullptr : editor_.Producer(node_, 0, {"Unpack"});
    if (unpack == nullptr || unpack->attrs.Int("axis") != node_.attrs.Int("axis") ||
        unpack->attrs.Int("num") != std::ssize(node_.inputs))
      return false;
    // Unpack checks the size.
    const Ints& sizes = editor_.ShapeOf(unpack->inputs[0]).dims;
    const int64_t axis = node_.attrs.Int("axis");
    if (axis < 0 || axis >= std::ssize(sizes) || sizes[axis] != std::ssize(node_.inputs)) return false;
    for (int index = 0; index < std::ssize(node_.inputs); ++index) {
      if (node_.inputs[index].node != unpack || node_.inputs[index].port != index) return false;
    }
    return Propose("cancel Unpack and Pack").Forward(unpack->inputs[0]);
  }

  bool PickPacked() {
    const Node* pack = editor_.Producer(node_, 0, {"Pack"});
    const std::optional<Ints> begin = editor_.Ints(node_.inputs[1]);
    if (pack == nullptr || pack->attrs.Int("axis") != 0 || !begin || begin->size() != 1 ||
        editor_.Ints(node_.inputs[3]) != Ints{1})
      return false;
    if (node_.attrs.Int("shrink_axis_mask") != 1 ||
        (node_.attrs.Int("ellipsis_mask") | node_.attrs.Int("new_axis_mask") |
         node_.attrs.Int("begin_mask")) != 0)
      return false;
    const int64_t index = begin->at(0) + (begin->at(0) < 0 ? std::ssize(pack->inputs) : 0);
    return index >= 0 && index < std::ssize(pack->inputs) &&
           Propose("pick from a Pack").Forward(pack->inputs[index]);
  }

  // JAX cuts a recurrent cell's gates out one by one. Their Splits are then merged, and fuse with the cell.
  bool TakePartOfSplit() {
    const Endpoint whole = node_.inputs[0];
    const Ints& sizes = editor_.ShapeOf(whole).dims;
    const Ints& part = editor_.ShapeOf({&node_, 0}).dims;
    const int64_t parts = editor_.DataUses(*whole.node);
    std::optional<Ints> begin = editor_.Ints(node_.inputs[1]);
    if (!begin || sizes.size() < 2 || part.size() != sizes.size() || begin->size() != sizes.size() ||
        parts < 2 || part.back() <= 0 || part.back() * parts != sizes.back() ||
        !std::equal(part.begin(), part.end() - 1, sizes.begin()))
      return false;
    const int64_t first = std::exchange(begin->back(), 0);
    if (std::ranges::count(*begin, 0) != std::ssize(sizes) || first < 0 || first >= sizes.back() ||
        first % part.back() != 0)
      return false;
    Patch patch = Propose("take part of a Split");
    const Endpoint split =
        patch.Add("Split", {patch.Constant(Tensor::Scalar(int32_t{-1})), whole}, {{"num_split", parts}});
    return patch.Forward(Endpoint{split.node, static_cast<int>(first / part.back())});
  }

  bool AbsorbTransposes() {
    const bool is_batched = node_.op != "MatMul";
    // A batched product can only take the adjoint.
    if (is_batched && !IsRealFloat(dtype_) && !IsInteger(dtype_)) return false;
    std::vector<Endpoint> inputs = node_.inputs;
    Attrs attrs = node_.attrs;
    for (int index = 0; index < 2; ++index) {
      const Node* transpose = editor_.Producer(node_, index, {"Transpose"});
      std::optional<Ints> order = OrderOf(transpose);
      if (!order || order->size() < 2) continue;
      std::swap(order->end()[-1], order->end()[-2]);
      if (*order != AxesInOrder(order->size())) continue;
      const char* flag =
          is_batched ? (index == 0 ? "adj_x" : "adj_y") : (index == 0 ? "transpose_a" : "transpose_b");
      attrs.Set(flag, !attrs.Bool(flag));
      inputs[index] = transpose->inputs[0];
    }
    return inputs != node_.inputs &&
           Propose("absorb a transpose").Become(node_.op, std::move(inputs), std::move(attrs));
  }

  bool AbsorbNegation() {
    const bool subtracts = node_.op == "Sub";
    for (int index = 1; index >= (subtracts ? 1 : 0); --index) {
      const Node* negation = Sole(index, {"Neg"});
      if (negation != nullptr)
        return Propose("absorb a negation")
            .Become(subtracts ? "AddV2" : "Sub", {node_.inputs[1 - index], negation->inputs[0]});
    }
    return false;
  }

  // (x + c) + d becomes x + (c + d), for the next round to fold.
  bool GroupConstants() {
    if (node_.op == "Sub" || !MayRegroup()) return false;
    const auto constant_of = [&](const Node& node) {
      const bool is_second = editor_.Value(node.inputs[1]) != nullptr;
      return is_second == (editor_.Value(node.inputs[0]) != nullptr) ? -1 : is_second ? 1 : 0;
    };
    const int outer = constant_of(node_);
    const Node* inner = outer < 0 ? nullptr : Sole(1 - outer, {node_.op});
    const int side = inner != nullptr ? constant_of(*inner) : -1;
    if (side < 0) return false;
    Patch patch = Propose("group constants");
    return patch.Become(
        node_.op, {inner->inputs[1 - side], patch.Add(node_.op, {inner->inputs[side], node_.inputs[outer]})});
  }

  bool SumAtOnce() {
    constexpr size_t kMostTerms = 16;
    const PartialShape& shape = editor_.ShapeOf({&node_, 0});
    const auto fits = [&](Endpoint term) {
      return SameShape(editor_.ShapeOf(term), shape) && editor_.Value(term) == nullptr;
    };
    // Scalars have a faster way through the executor, and not every dtype has an AddN.
    const bool has_kernel = dtype_ == DType::kInt32 || dtype_ == DType::kInt64 || IsRealFloat(dtype_);
    if (node_.op == "Sub" || !MayRegroup() || !has_kernel || shape.dims.empty() ||
        !std::ranges::all_of(node_.inputs, fits))
      return false;
    std::vector<Endpoint> terms;
    for (int index = 0; index < 2; ++index) {
      const Node* sum = Sole(index, {"Add", "AddV2", "AddN"});
      const bool joins =
          sum != nullptr && sum->inputs.size() < kMostTerms && std::ranges::all_of(sum->inputs, fits);
      joins ? void(terms.insert(terms.end(), sum->inputs.begin(), sum->inputs.end()))
            : terms.push_back(node_.inputs[index]);
    }
    return terms.size() > 2 && Propose("sum at once").Become("AddN", std::move(terms));
  }

  // In 16 bits the difference would no longer be rounded.
  bool UseSquaredDifference() {
    const Node* difference = Sole(0, {"Sub"});
    const bool is_exact = dtype_ == DType::kFloat || dtype_ == DType::kDouble || dtype_ == DType::kInt32 ||
                          dtype_ == DType::kInt64;
    return difference != nullptr && is_exact &&
           Propose("use SquaredDifference").Become("SquaredDifference", difference->inputs);
  }

  bool SpellPower() {
    const std::optional<double> power = IsRealFloat(dtype_) ? Number(node_, 1) : std::nullopt;
    const char* op = power == 2        ? "Square"
                     : power == -1     ? "Reciprocal"
                     : !is_aggressive_ ? nullptr
                     : power == 0.5    ? "Sqrt"
                     : power == -0.5   ? "Rsqrt"
                                       : nullptr;
    return op != nullptr && Propose("spell out a power").Become(op, {node_.inputs[0]});
  }

  bool MultiplyInstead() {
    if (!MayApproximate()) return false;
    Patch patch = Propose("multiply instead of dividing");
    if (const Node* root = Sole(1, {"Sqrt"}))
      return patch.Become("Mul", {node_.inputs[0], patch.Add("Rsqrt", root->inputs)});
    return editor_.Value(node_.inputs[1]) != nullptr &&
           patch.Become("Mul", {node_.inputs[0], patch.Add("Reciprocal", {node_.inputs[1]})});
  }

  bool UseLog1p() {
    const Node* sum = MayApproximate() ? Sole(0, {"Add", "AddV2"}) : nullptr;
    for (int index = 0; sum != nullptr && index < 2; ++index) {
      if (Number(*sum, index) == 1) return Propose("use Log1p").Become("Log1p", {sum->inputs[1 - index]});
    }
    return false;
  }

  bool UseExpm1() {
    const Node* power = node_.op == "Sub" && MayApproximate() ? Sole(0, {"Exp"}) : nullptr;
    return power != nullptr && Number(node_, 1) == 1 && Propose("use Expm1").Become("Expm1", power->inputs);
  }

  Editor& editor_;
  Node& node_;
  DType dtype_;
  bool is_aggressive_;
};

}  // namespace

void SimplifyArithmetic(Editor& editor, const PassOptions& options) {
  editor.Sweep([&](Node& node) {
    if (!editor.traits(node).is_pure || node.inputs.empty() || editor.traits(node).types.outputs.empty())
      return;
    if (Rules(editor, node, options.is_aggressive).Apply()) return;
    // Runnel's own kernels scale their sums, which keeps an exact sum exact.
    if (!options.run.runs_here || options.run.offloads) FoldScaleIntoWeights(editor, node);
  });
}

}  // namespace runnel
