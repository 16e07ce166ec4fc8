// A model that was exported in mixed precision rounds to 16 bits after every op, which on a CPU only costs
// time. From its first layer on it becomes a float32 graph, for the other fusions. Narrowing then gives its
// bfloat16 products their own kernels back.

#include <algorithm>

#include "compiler/fuse/fusions.h"
#include "kernels/cast.h"
#include "ops/fused/row_step.h"

namespace runnel {
namespace {

// Smaller products are no layers, and may be there for their rounding.
constexpr int64_t kFewestLayerWeights = 256;

bool IsHalfFloat(DType dtype) { return WidenedDType(dtype) != dtype; }

DType TypeAttrOf(const Node& node) {
  const auto* const dtype = std::get_if<DType>(node.attrs.Find("T"));
  return dtype != nullptr ? *dtype : DType::kInvalid;
}

bool IsWeighted(const Node& node) {
  return IsOneOf(node.op, {"MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "DepthwiseConv2dNative"}) &&
         node.inputs.size() == 2;
}

bool IsHalfLayer(const Node& node) {
  const Tensor* const weights = IsWeighted(node) ? ConstantValue(node.inputs[1]) : nullptr;
  return weights != nullptr && IsHalfFloat(weights->dtype()) && weights->elements() >= kFewestLayerWeights;
}

// Its T stands for all its 16-bit inputs and outputs, and it means the same on floats.
bool CanWiden(const Node& node, const OpTraits& traits) {
  return IsHalfFloat(TypeAttrOf(node)) &&
         (IsWeighted(node) || traits.reshapes || traits.reads_shape || RowStep::For(node.op) ||
          IsOneOf(node.op, {"Identity", "Transpose", "ConcatV2", "Pad", "StridedSlice", "Slice", "SelectV2",
                            "MaxPool", "AvgPool", "LeakyRelu", "FusedBatchNormV3"}));
}

class Widener {
 public:
  Widener(Graph& graph, const Editor& editor)
      : graph_(graph), editor_(editor), follows_layer_(graph.size()), narrow_type_(graph.size()) {}

  void Run() {
    const std::vector<Node*> order = TopologicalOrder(graph_);
    for (Node* node : order) {
      follows_layer_[node->id] = IsHalfLayer(*node) || std::ranges::any_of(node->inputs, [&](Endpoint input) {
                                   return follows_layer_[input.node->id];
                                 });
      const Traits& traits = editor_.traits(*node);
      if (follows_layer_[node->id] && traits.is_known && CanWiden(*node, traits.op))
        narrow_type_[node->id] = TypeAttrOf(*node);
    }
    for (Node* node : order) {
      const DType dtype = narrow_type_[node->id];
      for (Endpoint& input : node->inputs) {
        if (!IsHalfFloat(editor_.Type(input))) continue;
        if (dtype != DType::kInvalid) {
          input = AsFloat(input);
        } else if (IsWidened(input) && node->op == "Cast" && node->attrs.Type("DstT") == DType::kFloat) {
          node->op = "Identity";
          node->attrs = {{"T", DType::kFloat}};
        } else if (IsWidened(input)) {
          input = Converted(input, DType::kFloat, editor_.Type(input));
        }
      }
      if (dtype == DType::kInvalid) continue;
      node->attrs.Set("T", DType::kFloat);
      if (dtype == DType::kBFloat16 && IsWeighted(*node)) node->attrs.Set(kWasBFloat16, true);
    }
    for (Node* node : order) {
      for (Endpoint& input : node->inputs) {
        while (input.node->op == "Identity" && input.node->controls.empty() &&
               input.node->device == node->device &&
               input.node->inputs[0].node->id < std::ssize(narrow_type_) &&
               IsWidened(input.node->inputs[0])) {
          input = input.node->inputs[0];
        }
      }
    }
  }

 private:
  bool IsWidened(Endpoint value) const { return narrow_type_[value.node->id] != DType::kInvalid; }

  Endpoint AsFloat(Endpoint value) {
    if (IsWidened(value)) return value;
    const Node& source = *value.node;
    const bool is_rounding =
        source.op == "Cast" && source.attrs.Type("SrcT") == DType::kFloat && source.controls.empty();
    return is_rounding && follows_layer_[source.id] ? source.inputs[0]
                                                    : Converted(value, editor_.Type(value), DType::kFloat);
  }

  Endpoint Converted(Endpoint value, DType from, DType to) {
    Node*& made = converted_[{value.node, value.port}];
    if (made != nullptr) return {made};
    const std::string name = Cat(value.node->name, "/", to);
    if (const Tensor* const constant = ConstantValue(value)) {
      made = graph_.AddConstant(name, CastTo(to, *constant));
      made->controls = value.node->controls;
    } else {
      made = graph_.Add(name, "Cast", {value}, {{"SrcT", from}, {"DstT", to}});
    }
    made->device = value.node->device;
    return {made};
  }

  Graph& graph_;
  // It describes the graph as it was, whose nodes had the same ids.
  const Editor& editor_;
  std::vector<bool> follows_layer_;  // These two by node id.
  std::vector<DType> narrow_type_;
  absl::flat_hash_map<std::pair<const Node*, int>, Node*> converted_;
};

}  // namespace

void WidenHalfPrecision(Editor& editor) {
  bool has_layer = false;
  editor.Sweep([&](Node& node) { has_layer |= IsHalfLayer(node); });
  if (has_layer)
    editor.Rebuild("compute a 16-bit model in float32", [&](Graph& graph) { Widener(graph, editor).Run(); });
}

}  // namespace runnel
