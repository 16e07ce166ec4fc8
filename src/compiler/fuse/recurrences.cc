// A recurrent layer multiplies each frame by one matrix and its state by another. The first product needs no
// loop. Done for all frames at once it is several times as fast, and leaves the cache to the other matrix.

#include <array>

#include "compiler/channel_affine.h"
#include "compiler/fuse/fusions.h"

namespace runnel {
namespace {

// The products of all frames are held at once, so they may be only so much larger than the frames, or else
// few.
constexpr int64_t kMostGrowth = 16;
constexpr int64_t kFewProducts = 64 << 10;

Node* LoopConstant(Endpoint value) {
  return value.node->op == "Enter" && value.node->attrs.Bool("is_constant") ? value.node : nullptr;
}

// Op(frames[i], constant) becomes Op(frames, constant)[i].
void HoistFromFrame(Editor& editor, Node& node) {
  const bool is_product = node.op == "MatMul";
  if (is_product ? node.attrs.Bool("transpose_a") || node.attrs.Bool("transpose_b")
                 : node.op != "BiasAdd" || !HasChannelsLast(node))
    return;
  Node* const item = PartFor(editor, node, 0, {"TensorListGetItem"});
  const Node* const enter = item != nullptr ? LoopConstant(item->inputs[0]) : nullptr;
  const Node* const entered = LoopConstant(node.inputs[1]);
  const Tensor* const weights =
      ConstantValue(entered != nullptr && entered->controls.empty() ? entered->inputs[0] : node.inputs[1]);
  if (enter == nullptr || weights == nullptr || weights->dtype() != DType::kFloat ||
      weights->rank() != (is_product ? 2 : 1))
    return;
  const Node* const list = editor.Producer(*enter, 0, {"TensorListFromTensor"});
  if (list == nullptr || editor.Type(list->inputs[0]) != DType::kFloat) return;
  const Endpoint frames = list->inputs[0];
  const std::vector<int64_t>& dims = editor.ShapeOf(frames).dims;
  const int64_t columns = weights->shape().back();
  if (dims.size() != 3 || dims[2] != weights->dim(0) || dims[2] == 0 ||
      (columns > kMostGrowth * dims[2] && (dims[0] < 0 || dims[0] > kFewProducts / columns))) {
    return;
  }
  Patch patch(editor, node, "multiply all frames before the loop");
  const auto outside = [&](const Tensor& value) {
    return patch.AddAfter({list->inputs[1].node}, "Const", {}, {{"dtype", value.dtype()}, {"value", value}});
  };
  const Tensor item_shape = Tensor::Vector<int32_t>({-1, static_cast<int32_t>(columns)});
  const Endpoint all =
      patch.AddAfter({}, is_product ? "BatchMatMulV2" : "BiasAdd", {frames, outside(*weights)});
  const Endpoint items = patch.AddAfter({}, "TensorListFromTensor", {all, outside(item_shape)});
  const Endpoint inside = patch.AddAfter(enter->controls, "Enter", {items}, enter->attrs);
  patch.Fuse(std::array{item}, "TensorListGetItem", {inside, item->inputs[1], patch.Constant(item_shape)},
             item->attrs);
}

}  // namespace

void HoistFromRecurrences(Editor& editor) {
  editor.Sweep([&](Node& node) { HoistFromFrame(editor, node); });
}

}  // namespace runnel
