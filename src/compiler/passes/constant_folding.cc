#include <algorithm>
#include <cmath>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"

namespace runnel {
namespace {

// Beyond this much growth in all, only folds that shrink the graph go on.
constexpr double kMostTotalGrowth = 256 << 20;

class Folder {
 public:
  Folder(Editor& editor, const PassOptions& options) : editor_(editor), options_(options) {}

  void Visit(Node& node) {
    const Traits& traits = editor_.traits(node);
    if (node.op == "EnsureShape") DropProvenCheck(node);
    if (!traits.is_pure || node.inputs.empty() || traits.types.outputs.empty()) return;
    // Such an Identity anchors a value in a branch or a loop. Its readers fold through it anyway.
    if (node.op == "Identity" && !editor_.traits(*node.inputs[0].node).is_pure) return;
    if (Evaluate(node) || UseShapes(node) || UseEqualSizes(node) || FillKnownShape(node)) return;
    DropNeutralOp(editor_, node, options_.is_aggressive);
  }

 private:
  void DropProvenCheck(Node& node) {
    const PartialShape& wanted = node.attrs.ShapeValue("shape");
    const PartialShape& given = editor_.ShapeOf(node.inputs[0]);
    const auto fits = [](int64_t asked, int64_t size) { return asked < 0 || asked == size; };
    if (!wanted.known_rank || (given.known_rank && std::ranges::equal(wanted.dims, given.dims, fits))) {
      Patch(editor_, node, "drop a check that must pass").Discarding().Forward(node.inputs[0]);
    }
  }

  bool MayGrow(double from_bytes, double to_bytes) const {
    return to_bytes <= from_bytes || (to_bytes <= static_cast<double>(options_.run.config.max_folded_bytes) &&
                                      growth_ + to_bytes <= kMostTotalGrowth);
  }

  // The size of the node's outputs, as far as it is known without computing them.
  double OutputBytes(Node& node) const {
    if (node.op == "Range") {
      const auto number = [&](int index) { return UniformValue(editor_, node.inputs[index]).value_or(1); };
      return std::abs((number(1) - number(0)) / number(2)) *
             static_cast<double>(PlainSize(editor_.Type({&node, 0})));
    }
    double bytes = 0;
    for (int port = 0; port < std::ssize(editor_.traits(node).types.outputs); ++port) {
      auto size = static_cast<double>(ElementSize(editor_.Type({&node, port})));
      for (const int64_t extent : editor_.ShapeOf({&node, port}).dims)
        size *= extent >= 0 ? static_cast<double>(extent) : 1;
      bytes += size;
    }
    return bytes;
  }

  bool IsFoldable(const Node& node) const {
    const auto is_data = [](PortType type) { return IsPlain(type.dtype) || type.dtype == DType::kString; };
    return std::ranges::all_of(node.inputs,
                               [&](Endpoint input) { return editor_.Value(input) != nullptr; }) &&
           std::ranges::all_of(editor_.traits(node).types.outputs, is_data) &&
           (options_.run.config.folds_fake_quantization || !editor_.traits(node).op.fake_quantization);
  }

  // A node that fails is left to fail in a step that reaches it.
  bool Evaluate(Node& node) {
    if (!IsFoldable(node)) return false;
    double input_bytes = 0;
    for (const Endpoint input : node.inputs)
      input_bytes += static_cast<double>(editor_.Value(input)->byte_size());
    std::vector<Tensor> results;
    if (!MayGrow(input_bytes, OutputBytes(node)) || !Capture([&] { results = Run(node); }).ok()) return false;
    double bytes = 0;
    for (const Tensor& result : results) bytes += static_cast<double>(result.byte_size());
    if (!MayGrow(input_bytes, bytes)) return false;
    growth_ += std::max(bytes - input_bytes, 0.0);
    return Patch(editor_, node, "evaluate").BecomeConstants(std::move(results));
  }

  std::vector<Tensor> Run(const Node& node) const {
    if (node.op == "Identity") return {*editor_.Value(node.inputs[0])};
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const Endpoint input : node.inputs) inputs.push_back(*editor_.Value(input));
    return EvaluateNode(node, inputs, std::ssize(editor_.traits(node).types.outputs));
  }

  // Shape, Size and Rank, and what is cut from a shape or joined to one.
  bool UseShapes(Node& node) {
    // With constant inputs, evaluation has just failed, and inference would hide the error.
    if (IsFoldable(node)) return false;
    std::vector<Tensor> values;
    for (int port = 0; port < std::ssize(editor_.traits(node).types.outputs); ++port) {
      std::optional<Tensor> value = InferredValue(editor_.Facts({&node, port}), editor_.Type({&node, port}));
      if (!value) return false;
      values.push_back(std::move(*value));
    }
    return Patch(editor_, node, "use known sizes").BecomeConstants(std::move(values));
  }

  // The axes over which the gradients of a broadcast are summed, when no unknown size can be stretched.
  bool UseEqualSizes(Node& node) {
    if (node.op != "BroadcastGradientArgs") return false;
    const auto& a = editor_.Facts(node.inputs[0]).elements;
    const auto& b = editor_.Facts(node.inputs[1]).elements;
    if (!a || !b || a != b ||
        !std::ranges::all_of(*a, [](std::optional<int64_t> size) { return size.has_value(); }))
      return false;
    const Tensor none(editor_.Type({&node, 0}), {0});
    return Patch(editor_, node, "use equal shapes").BecomeConstants({none, none});
  }

  bool FillKnownShape(Node& node) {
    const PartialShape& shape = editor_.ShapeOf({&node, 0});
    if (node.op != "ZerosLike" || !shape.IsFullyKnown() || !IsPlain(editor_.Type({&node, 0})) ||
        !MayGrow(0, OutputBytes(node)))
      return false;
    growth_ += OutputBytes(node);
    return Patch(editor_, node, "use known sizes")
        .BecomeConstants({Tensor::Zeros(editor_.Type({&node, 0}), shape.ToShape())});
  }

  Editor& editor_;
  const PassOptions& options_;
  double growth_ = 0;
};

}  // namespace

void FoldConstants(Editor& editor, const PassOptions& options) {
  Folder folder(editor, options);
  editor.Sweep([&](Node& node) { folder.Visit(node); });
}

}  // namespace runnel
