// Folds inference batch norm, and other constant maps of each channel, into the weights of the product
// before.
#include <algorithm>
#include <cmath>

#include "compiler/channel_affine.h"
#include "compiler/passes/passes.h"

namespace runnel {
namespace {

// The input of a map that is not constant, or -1.
int VariableInput(const Node& map) {
  if (map.inputs.size() < 2) return -1;
  const int input = ConstantValue(map.inputs[0]) != nullptr ? 1 : 0;
  return ConstantValue(map.inputs[input]) != nullptr ? -1 : input;
}

// The channel of a weight is its position along the last axes, or for a transposed matrix along the first.
std::optional<Tensor> Scaled(const Node& product, const Tensor& scale) {
  Tensor weights = ConstantValue(product.inputs[1])->Clone();
  const bool is_transposed = product.op == "MatMul" && product.attrs.Bool("transpose_b");
  const std::span<const float> factors = scale.span<float>();
  const size_t run = is_transposed ? weights.dim(1) : 1;
  const std::span<float> values = weights.mutable_span<float>();
  for (size_t first = 0; first < values.size();) {
    for (const float factor : factors) {
      for (const size_t end = first + run; first < end; ++first) values[first] *= factor;
    }
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return std::nullopt;
  return weights;
}

}  // namespace

bool FoldScaleIntoWeights(Editor& editor, Node& node) {
  if (VariableInput(node) < 0 || !editor.OnlyFirstOutputIsRead(node)) return false;
  // An earlier map has become one BiasAdd by now.
  std::vector<const Node*> maps{&node};
  if (const Node* bias = editor.SoleProducer(node, VariableInput(node), {"BiasAdd", "Add", "AddV2"});
      bias != nullptr && VariableInput(*bias) >= 0) {
    maps.insert(maps.begin(), bias);
  }
  const Node* product = editor.SoleProducer(*maps[0], VariableInput(*maps[0]),
                                            {"MatMul", "Conv2D", "Conv3D", "DepthwiseConv2dNative"});
  std::optional<ChannelAffine> affine = product != nullptr ? ChannelAffine::After(*product) : std::nullopt;
  if (!affine ||
      !std::ranges::all_of(maps, [&](const Node* map) { return affine->Append(*map, VariableInput(*map)); }))
    return false;
  const std::optional<Tensor> scale = affine->scale();
  const std::optional<Tensor> offset = affine->offset();
  if (scale && affine->may_be_exact()) return false;
  // Shared weights would have to be stored twice.
  if (scale ? !editor.HasOneUse(*product->inputs[1].node) : maps.size() == 1 || !offset) return false;

  Patch patch(editor, node, "fold a scale into weights");
  std::vector<Endpoint> operands = product->inputs;
  if (scale) {
    std::optional<Tensor> weights = Scaled(*product, *scale);
    if (!weights) return false;
    operands[1] = patch.Constant(std::move(*weights));
  }
  if (!offset) return patch.Become(product->op, std::move(operands), product->attrs);
  return patch.Become("BiasAdd",
                      {patch.Add(product->op, std::move(operands), product->attrs), patch.Constant(*offset)});
}

}  // namespace runnel
