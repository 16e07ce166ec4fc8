// TensorFlow's own fused ops, which save a stock worker a pass over memory. Only forms that its CPU kernels
// take, with and without oneDNN, are made.
#include <algorithm>

#include "compiler/channel_affine.h"
#include "compiler/passes/passes.h"

namespace runnel {
namespace {

bool IsPlainConvolution(const Editor& editor, const Node& convolution) {
  const std::vector<int64_t>& image = editor.ShapeOf(convolution.inputs[0]).dims;
  const std::vector<int64_t>& filter = editor.ShapeOf(convolution.inputs[1]).dims;
  const std::vector<int64_t>& dilations = convolution.attrs.Ints("dilations");
  return image.size() == 4 && filter.size() == 4 && image[3] == filter[2] && HasChannelsLast(convolution) &&
         std::ranges::count(dilations, 1) == 4 && convolution.attrs.String("padding") != "EXPLICIT";
}

bool FuseBias(Editor& editor, Node& node) {
  const Node* product = node.op == "BiasAdd" && HasChannelsLast(node)
                            ? editor.SoleProducer(node, 0, {"MatMul", "Conv2D"})
                            : nullptr;
  if (product == nullptr || product->attrs.Type("T") != DType::kFloat) return false;
  // The fused kernels do not check the bias as BiasAdd does, but a variable's shape is seldom known.
  const PartialShape& bias = editor.ShapeOf(node.inputs[1]);
  const PartialShape& result = editor.ShapeOf(node.inputs[0]);
  if (bias.IsFullyKnown() && !result.dims.empty() && result.dims.back() >= 0 &&
      bias.dims != std::vector{result.dims.back()})
    return false;
  Attrs attrs = {{"num_args", int64_t{1}}, {"fused_ops", AttrList{.strings = {"BiasAdd"}}}};
  for (const char* name : {"transpose_a", "transpose_b", "strides", "padding"}) {
    if (const Attr* value = product->attrs.Find(name)) attrs.Set(name, *value);
  }
  if (product->op == "Conv2D") {
    if (!IsPlainConvolution(editor, *product)) return false;
    attrs.Set("TArgs", AttrList{.types = {DType::kFloat}});
    attrs.Set("num_host_args", int64_t{0});
  }
  return Patch(editor, node, "fuse a bias")
      .Become("_Fused" + product->op, {product->inputs[0], product->inputs[1], node.inputs[1]},
              std::move(attrs));
}

// With oneDNN, the fused activation turns NaN into 0.
bool FuseActivation(Editor& editor, Node& node) {
  const Node* fused = IsOneOf(node.op, {"Relu", "Relu6", "Elu"})
                          ? editor.SoleProducer(node, 0, {"_FusedMatMul", "_FusedConv2D"})
                          : nullptr;
  if (fused == nullptr || fused->attrs.Strings("fused_ops") != std::vector<std::string>{"BiasAdd"})
    return false;
  Attrs attrs = fused->attrs;
  attrs.Set("fused_ops", AttrList{.strings = {"BiasAdd", node.op}});
  return Patch(editor, node, "fuse an activation").Become(fused->op, fused->inputs, std::move(attrs));
}

}  // namespace

void Remap(Editor& editor, const PassOptions& options) {
  if (options.run.runs_here) return;
  editor.Sweep([&](Node& node) {
    if (!FuseBias(editor, node) && options.is_aggressive) FuseActivation(editor, node);
  });
}

}  // namespace runnel
