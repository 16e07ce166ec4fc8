// A pointwise convolution with a stride, as at the start of a ResNet's stage, reads only a part of its
// input's pixels. If nothing else reads the rest, the stride moves to the layers before, which then do a
// quarter of the work.

#include <algorithm>

#include "compiler/channel_affine.h"
#include "compiler/fuse/fusions.h"
#include "ops/nn/image_attrs.h"

namespace runnel {
namespace {

AttrList StrideList(int64_t stride) { return {.ints = {1, stride, stride, 1}}; }

class StrideMover {
 public:
  explicit StrideMover(Editor& editor) : editor_(editor) {
    bool has_reader = false;
    editor.Sweep([&](Node& node) { has_reader |= OwnStride(node) > 1 && IsPointwise(node); });
    if (!has_reader) return;
    const std::vector<std::vector<Use>> uses = editor.ListUses();
    strides_.resize(uses.size(), 1);
    editor.SweepBackwards([&](Node& node) {
      if (editor.IsTarget(node) || !editor.traits(node).is_known || !CanTakeStride(node)) return;
      const int64_t wanted = WantedBy(uses[node.id][0]);
      if (std::ranges::all_of(uses[node.id], [&](const Use& use) { return WantedBy(use) == wanted; }))
        strides_[node.id] = wanted;
    });
  }

  bool Gains() const {
    return std::ranges::any_of(editor_.graph().nodes(),
                               [&](const Node* node) { return HasMoved(*node) && node->op == "Conv2D"; });
  }

  // `graph` is a copy of the editor's, with the same ids.
  void Apply(Graph& graph) const {
    for (Node* node : graph.nodes()) {
      const Node& before = *editor_.graph().node(node->id);
      if (!editor_.IsNeeded(before) || !editor_.traits(before).is_known) continue;
      if (OwnStride(before) == 0) {
        if (HasMoved(before)) SubsampleOperands(graph, before, *node);
      } else if (HasMoved(*before.inputs[0].node)) {
        node->attrs.Set("strides", StrideList(1));
      } else if (HasMoved(before)) {
        Stride(*node, FilterOf(before).shape(), strides_[node->id]);
      }
    }
  }

 private:
  static const Tensor& FilterOf(const Node& convolution) { return *ConstantValue(convolution.inputs[1]); }
  static bool IsPointwise(const Node& convolution) {
    return FilterOf(convolution).shape().Product(0, 2) == 1;
  }

  // Zero unless it is a plain convolution with a constant filter, and the same stride both ways.
  static int64_t OwnStride(const Node& node) {
    const Tensor* const filter =
        node.op == "Conv2D" && node.inputs.size() == 2 ? ConstantValue(node.inputs[1]) : nullptr;
    if (filter == nullptr || filter->rank() != 4 || filter->dtype() != DType::kFloat ||
        !HasChannelsLast(node) || node.attrs.Has(kAlongSequence) ||
        node.attrs.String("padding") == "EXPLICIT" || node.attrs.Ints("dilations") != StrideList(1).ints) {
      return 0;
    }
    const std::vector<int64_t>& strides = node.attrs.Ints("strides");
    return strides.size() == 4 && strides == StrideList(strides[1]).ints ? std::max<int64_t>(strides[1], 0)
                                                                         : 0;
  }

  bool HasMoved(const Node& node) const { return node.id < std::ssize(strides_) && strides_[node.id] > 1; }

  static bool IsForAllPixels(Endpoint value) {
    const Tensor* const constant = ConstantValue(value);
    return constant != nullptr && (constant->rank() == 0 || constant->elements() == constant->shape().back());
  }

  bool CanTakeStride(Node& node) const {
    if (OwnStride(node) == 1) return true;
    const bool is_per_pixel = editor_.traits(node).op.elementwise || node.op == "BiasAdd" ||
                              (node.op.starts_with("FusedBatchNorm") && node.attrs.Has("is_training") &&
                               !node.attrs.Bool("is_training"));
    return is_per_pixel && editor_.traits(node).is_pure && HasChannelsLast(node) &&
           RankOf(editor_, {&node}) == 4 && std::ranges::all_of(node.inputs, [&](Endpoint input) {
             return IsForAllPixels(input) || (editor_.Type(input) == DType::kFloat &&
                                              SameShape(editor_.ShapeOf(input), editor_.ShapeOf({&node})));
           });
  }

  // The stride with which a use reads its value.
  int64_t WantedBy(const Use& use) const {
    const Node& reader = *use.consumer;
    if (use.input == Use::kControl || reader.inputs[use.input].port != 0 || !editor_.traits(reader).is_known)
      return 1;
    const int64_t own = OwnStride(reader);
    if (own == 0) return strides_[reader.id];
    return IsPointwise(reader) ? own * strides_[reader.id] : 1;
  }

  // SAME would place a window with a stride differently.
  static void Stride(Node& convolution, const Shape& filter, int64_t stride) {
    convolution.attrs.Set("strides", StrideList(stride));
    if (convolution.attrs.String("padding") != "SAME") return;
    convolution.attrs.Set("padding", std::string("EXPLICIT"));
    convolution.attrs.Set("explicit_paddings", AttrList{.ints = {0, 0, (filter[0] - 1) / 2, filter[0] / 2,
                                                                 (filter[1] - 1) / 2, filter[1] / 2, 0, 0}});
  }

  void SubsampleOperands(Graph& graph, const Node& before, Node& node) const {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (IsForAllPixels(before.inputs[index]) || HasMoved(*before.inputs[index].node)) continue;
      Node* const some = graph.Add(Cat(node.name, "/subsampled"), "AvgPool", {node.inputs[index]},
                                   {{"T", DType::kFloat},
                                    {"ksize", StrideList(1)},
                                    {"strides", StrideList(strides_[node.id])},
                                    {"padding", std::string("VALID")}});
      some->device = node.device;
      node.inputs[index] = {some};
    }
  }

  Editor& editor_;
  // By node id: the stride that has moved to it, or 1.
  std::vector<int64_t> strides_;
};

}  // namespace

void MoveStridesEarlier(Editor& editor) {
  const StrideMover mover(editor);
  if (mover.Gains())
    editor.Rebuild("skip the pixels that nothing reads", [&](Graph& graph) { mover.Apply(graph); });
}

}  // namespace runnel
