#include "compiler/expand_fused.h"

#include <algorithm>
#include <map>
#include <numbers>

#include "base/error.h"
#include "graph/replace.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

// The plain ops that stand for one fused node. The last one added takes the node's place.
class Expansion {
 public:
  Expansion(Graph& graph, const Node& node, NodeReplacement& replacement)
      : graph_(graph), node_(node), replacement_(replacement), dtype_(node.attrs.Type("T")) {
    replacement.outputs.resize(1);
  }

  const Attrs& attrs() const { return node_.attrs; }
  void AddOutput(Endpoint value) { replacement_.outputs.push_back(value); }

  // The fused node's inputs, each once and in order.
  Endpoint NextInput() {
    Require(HasInputsLeft(), "it has only ", node_.inputs.size(), " inputs, too few for its fused ops");
    return node_.inputs[inputs_taken_++];
  }
  bool HasInputsLeft() const { return inputs_taken_ < node_.inputs.size(); }

  Endpoint Op(std::string op, std::vector<Endpoint> inputs, Attrs attrs = {}) {
    if (!attrs.Has("T")) attrs.Set("T", dtype_);
    return Add(std::move(op), std::move(inputs), std::move(attrs));
  }

  Endpoint Constant(const Tensor& value) {
    const Endpoint constant = Add("Const", {}, {{"dtype", value.dtype()}, {"value", value}});
    constant.node->controls = {node_.inputs.at(0).node};  // This puts it in the node's frame.
    return constant;
  }

  Endpoint Cast(Endpoint x, DType from, DType to) {
    return from == to ? x : Add("Cast", {x}, {{"SrcT", from}, {"DstT", to}, {"Truncate", false}});
  }

  Endpoint Number(double value) { return Cast(Constant(Tensor::Scalar(value)), DType::kDouble, dtype_); }

  // The node's attributes of these names, where it has them.
  Attrs Inherit(std::initializer_list<std::string_view> names, Attrs attrs = {}) const {
    for (const std::string_view name : names) {
      if (const Attr* value = node_.attrs.Find(name)) attrs.Set(name, *value);
    }
    return attrs;
  }

 private:
  Endpoint Add(std::string op, std::vector<Endpoint> inputs, Attrs attrs) {
    Node* added = replacement_.done =
        graph_.Add(node_.name, std::move(op), std::move(inputs), std::move(attrs));
    added->device = node_.device;
    added->controls = node_.controls;
    return replacement_.outputs[0] = {added};
  }

  Graph& graph_;
  const Node& node_;
  NodeReplacement& replacement_;
  DType dtype_;
  size_t inputs_taken_ = 0;
};

Attrs ImageFormat(const Expansion& e) {
  return e.Inherit({"data_format"}, {{"data_format", std::string("NHWC")}});
}

Endpoint Gelu(Expansion& e, Endpoint x, bool approximate) {
  Endpoint twice_probability;
  if (approximate) {
    const Endpoint cubic = e.Op("Mul", {e.Op("Mul", {e.Op("Square", {x}), e.Number(0.044715)}), x});
    const Endpoint slope = e.Number(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    twice_probability =
        e.Op("AddV2", {e.Op("Tanh", {e.Op("Mul", {e.Op("AddV2", {cubic, x}), slope})}), e.Number(1)});
  } else {
    twice_probability = e.Op("Erfc", {e.Op("Mul", {x, e.Number(-std::numbers::sqrt2 / 2)})});
  }
  return e.Op("Mul", {e.Op("Mul", {twice_probability, e.Number(0.5)}), x});
}

Endpoint InferenceBatchNorm(Expansion& e, Endpoint x) {
  std::vector<Endpoint> inputs = {x};
  while (inputs.size() < 5) inputs.push_back(e.Cast(e.NextInput(), e.attrs().Type("T"), DType::kFloat));
  Attrs attrs = e.Inherit({"epsilon"}, ImageFormat(e));
  attrs.Set("U", DType::kFloat);
  attrs.Set("is_training", false);
  attrs.Set("exponential_avg_factor", 1.0F);
  return e.Op("FusedBatchNormV3", std::move(inputs), std::move(attrs));
}

// One entry of a fused_ops attribute.
Endpoint ApplyStep(Expansion& e, const std::string& step, Endpoint x) {
  if (IsOneOf(step, {"Relu", "Relu6", "Elu", "Selu", "Tanh", "Sigmoid", "Softplus"})) return e.Op(step, {x});
  if (step == "LeakyRelu") return e.Op(step, {x}, {{"alpha", e.attrs().Float("leakyrelu_alpha")}});
  if (IsOneOf(step, {"Add", "AddV2"})) return e.Op("AddV2", {x, e.NextInput()});
  if (step == "Mul") return e.Op(step, {x, e.NextInput()});
  if (step == "FusedBatchNorm") return InferenceBatchNorm(e, x);
  if (IsOneOf(step, {"GeluExact", "GeluApproximate"})) return Gelu(e, x, step == "GeluApproximate");
  if (step == "_MklSwish") return e.Op("Mul", {x, e.Op("Sigmoid", {x})});
  if (IsOneOf(step, {"_MklFusedMish", "Mish"}))
    return e.Op("Mul", {x, e.Op("Tanh", {e.Op("Softplus", {x})})});
  if (step == "_FusedHardSwish") {
    return e.Op("Mul",
                {e.Op("Mul", {e.Op("Relu6", {e.Op("AddV2", {x, e.Number(3)})}), e.Number(1.0 / 6)}), x});
  }
  if (step == "BiasAdd") {
    // With the channels last it may have been an Add, whose bias can have leading axes of size 1.
    if (!ImageFormat(e).String("data_format").starts_with("NC")) return e.Op("AddV2", {x, e.NextInput()});
    return e.Op(step, {x, e.NextInput()}, {{"data_format", std::string("NCHW")}});
  }
  throw Unimplemented("the fused step '", step,
                      "' is not supported; set remapping to OFF in the client's RewriterConfig");
}

void ApplySteps(Expansion& e, Endpoint x) {
  for (const std::string& step : e.attrs().Strings("fused_ops")) x = ApplyStep(e, step, x);
}

void ExpandProduct(Expansion& e, std::string op, Attrs attrs) {
  ApplySteps(e, e.Op(std::move(op), {e.NextInput(), e.NextInput()}, std::move(attrs)));
}

void ExpandConvolution(Expansion& e, std::string op, Attrs defaults) {
  if (e.attrs().Has("filter_format") && e.attrs().String("filter_format") != "HWIO") {
    throw Unimplemented("only the filter format HWIO is supported");
  }
  Endpoint image = e.NextInput();
  if (e.attrs().Has("padding_list") && !e.attrs().Ints("padding_list").empty()) {
    const Endpoint amounts = e.Constant(Tensor::Of({5, 2}, e.attrs().Ints("padding_list")));
    image = e.Op("Pad", {image, amounts}, {{"Tpaddings", DType::kInt64}});
  }
  Attrs attrs =
      e.Inherit({"strides", "padding", "explicit_paddings", "data_format", "dilations"}, std::move(defaults));
  ApplySteps(e, e.Op(std::move(op), {image, e.NextInput()}, std::move(attrs)));
}

// (x - mean) / deviation * scale + offset, with the moments taken over `axes`.
Endpoint Normalize(Expansion& e, Endpoint x, const std::vector<int64_t>& axes, Endpoint scale,
                   Endpoint offset) {
  const Endpoint over = e.Constant(Tensor::Vector(axes));
  const Attrs mean = {{"keep_dims", true}, {"Tidx", DType::kInt64}};
  const Endpoint centered = e.Op("Sub", {x, e.Op("Mean", {x, over}, mean)});
  const Endpoint variance = e.Op("Mean", {e.Op("Square", {centered}), over}, mean);
  const Endpoint inverse = e.Op("Rsqrt", {e.Op("AddV2", {variance, e.Number(e.attrs().Float("epsilon"))})});
  return e.Op("AddV2", {e.Op("Mul", {e.Op("Mul", {centered, inverse}), scale}), offset});
}

void ExpandLayerNorm(Expansion& e) {
  const Endpoint x = e.NextInput();
  const Endpoint scale = e.NextInput();
  Normalize(e, x, {-1}, scale, e.NextInput());
}

void ExpandInstanceNorm(Expansion& e) {
  const std::vector<int64_t>& axes = e.attrs().Ints("reduction_axes");
  const bool channels_first = std::find(axes.begin(), axes.end(), 1) == axes.end();
  std::vector<int64_t> sizes(channels_first ? axes.size() + 1 : 1, 1);
  sizes[0] = -1;
  const Endpoint shape = e.Constant(Tensor::Vector(sizes));
  const Endpoint x = e.NextInput();
  const Endpoint scale = e.Op("Reshape", {e.NextInput(), shape}, {{"Tshape", DType::kInt64}});
  const Endpoint offset = e.Op("Reshape", {e.NextInput(), shape}, {{"Tshape", DType::kInt64}});
  ApplySteps(e, Normalize(e, x, axes, scale, offset));
}

void ExpandComposition(Expansion& e) {
  Endpoint x = e.Op("Identity", {e.NextInput()});
  for (const std::string& op : e.attrs().Strings("op_names")) {
    const Signature* signature = AllOps().FindSignature(op);
    Require(signature != nullptr && signature->traits.elementwise && signature->inputs.size() == 1, "'", op,
            "' in op_names is no unary op that can be composed");
    x = e.Op(op, {x});
  }
}

void ExpandBatchNormEx(Expansion& e) {
  Endpoint y =
      e.Op("FusedBatchNormV3", {e.NextInput(), e.NextInput(), e.NextInput(), e.NextInput(), e.NextInput()},
           e.Inherit({"U", "epsilon", "exponential_avg_factor", "data_format", "is_training"}));
  for (int statistic = 1; statistic <= 5; ++statistic) e.AddOutput({y.node, statistic});
  while (e.HasInputsLeft()) y = e.Op("AddV2", {y, e.NextInput()});
  const std::string& activation = e.attrs().String("activation_mode");
  if (activation != "Identity") ApplyStep(e, activation, y);
}

struct Rule {
  std::string_view op;
  void (*expand)(Expansion& e);
};

constexpr Rule kRules[] = {
    {"_FusedMatMul",
     [](Expansion& e) {
       ExpandProduct(e, "MatMul",
                     e.Inherit({"transpose_a", "transpose_b"}, {{"grad_a", false}, {"grad_b", false}}));
     }},
    {"_MklFusedBatchMatMulV2",
     [](Expansion& e) {
       ExpandProduct(e, "BatchMatMulV2",
                     e.Inherit({"adj_x", "adj_y"}, {{"grad_x", false}, {"grad_y", false}}));
     }},
    {"_FusedConv2D",
     [](Expansion& e) {
       ExpandConvolution(e, "Conv2D", {{"use_cudnn_on_gpu", true}});
     }},
    {"_FusedConv3D", [](Expansion& e) { ExpandConvolution(e, "Conv3D", {}); }},
    {"_FusedDepthwiseConv2dNative",
     [](Expansion& e) {
       ExpandConvolution(e, "DepthwiseConv2dNative", {{"explicit_paddings", AttrList()}});
     }},
    {"_FusedBatchNormEx", ExpandBatchNormEx},
    {"_MklFusedInstanceNorm", ExpandInstanceNorm},
    {"_MklFusedMish", [](Expansion& e) { ApplyStep(e, "_MklFusedMish", e.NextInput()); }},
    {"_MklLayerNorm", ExpandLayerNorm},
    {"_MklSwish", [](Expansion& e) { ApplyStep(e, "_MklSwish", e.NextInput()); }},
    {"_UnaryOpsComposition", ExpandComposition},
};

}  // namespace

void ExpandFusedOps(Graph& graph) {
  std::map<const Node*, NodeReplacement> replacements;
  for (const Node* node : graph.nodes()) {
    const Rule* rule = std::ranges::find(kRules, node->op, &Rule::op);
    if (rule == std::end(kRules)) continue;
    Expansion expansion(graph, *node, replacements[node]);
    InContext([&] { rule->expand(expansion); }, *node);
    Require(!expansion.HasInputsLeft(), *node, " has more inputs than its fused ops use");
  }
  if (!replacements.empty()) ReplaceNodes(graph, replacements);
}

}  // namespace runnel
