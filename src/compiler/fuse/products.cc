// A matmul or convolution, with the padding before it and the bias, residual and activation after it.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "compiler/channel_affine.h"
#include "compiler/fuse/fusions.h"
#include "ops/nn/image_attrs.h"

namespace runnel {
namespace {

constexpr size_t kMaxAddends = 2;

// Whether a window op would read zeros where `pad` puts them, if it were given that padding itself.
bool PadsLikeWindow(const Node& node, const Node& pad, std::span<const int64_t> amounts) {
  if (node.op != "MaxPool") return node.op == "Conv2D" || node.op == "DepthwiseConv2dNative";
  // A maximum skips padding. That equals reading zeros if no value is negative and each window holds one.
  const std::vector<int64_t>& sizes = node.attrs.Ints("ksize");
  const std::string& source = pad.inputs[0].node->op;
  return (source == "Relu" || source == "Relu6") && sizes.size() == 4 &&
         std::max(amounts[2], amounts[3]) < sizes[1] && std::max(amounts[4], amounts[5]) < sizes[2];
}

// Op(Pad(x)) becomes Op(x, EXPLICIT). Several windows may so do without one Pad.
void AbsorbPad(Editor& editor, Node& node) {
  if (node.inputs.empty() || node.inputs[0].node->op != "Pad") return;
  Node* const pad = node.inputs[0].node;
  if (PartFor(editor, node, 0, {"Pad"}) == nullptr && editor.Producer(node, 0, {"Pad"}) == nullptr) return;
  const bool is_along_sequence = node.attrs.Has(kAlongSequence);
  const Tensor* paddings = ConstantValue(pad->inputs[1]);
  if (paddings == nullptr || paddings->shape() != Shape{is_along_sequence ? 3 : 4, 2}) return;
  std::vector<int64_t> amounts = editor.Ints(pad->inputs[1]).value_or(std::vector<int64_t>(8, -1));
  if (is_along_sequence) amounts.insert(amounts.begin() + 2, 2, 0);
  const auto fits = [](int64_t amount) { return amount >= 0 && amount <= INT32_MAX / 2; };
  if (!std::ranges::all_of(amounts, fits) || amounts[0] + amounts[1] + amounts[6] + amounts[7] != 0 ||
      !PadsLikeWindow(node, *pad, amounts) || !HasChannelsLast(node)) {
    return;
  }
  if (node.attrs.String("padding") != "VALID") {
    const std::vector<int64_t>& own = node.attrs.Ints("explicit_paddings");
    if (node.op == "MaxPool" || own.size() != amounts.size() || !std::ranges::all_of(own, fits)) return;
    std::ranges::transform(amounts, own, amounts.begin(), std::plus());
  }
  std::vector<Endpoint> inputs = node.inputs;
  inputs[0] = pad->inputs[0];
  Attrs attrs = node.attrs;
  attrs.Set("padding", std::string("EXPLICIT"));
  attrs.Set("explicit_paddings", AttrList{.ints = amounts});
  Patch(editor, node, "absorb padding").Fuse(std::array{pad}, node.op, std::move(inputs), std::move(attrs));
}

bool IsProduct(const Node& node) {
  return IsOneOf(node.op,
                 {"MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D", "DepthwiseConv2dNative"}) &&
         node.inputs.size() == 2 && node.attrs.Type("T") == DType::kFloat && HasChannelsLast(node);
}

// A product and the run of nodes after it that one kernel can do. Each reads only the one before it.
class Chain {
 public:
  Chain(Editor& editor, const std::vector<std::vector<Use>>& uses, Node& product)
      : editor_(editor), uses_(uses), nodes_{&product} {}

  void Fuse() {
    TakeConstantMaps();
    while (addends_.size() < kMaxAddends && TakeAddend()) {
    }
    TakeActivation();
    if (nodes_.size() > 1) ReplaceLast();
  }

 private:
  // The one use of the last node, if that reads its first output on the same device; else null. A reader that
  // another chain has taken is a fused node or a NoOp by now, and so ends this one.
  const Use* Next() const {
    const Node& last = *nodes_.back();
    if (!editor_.HasOneUse(last) || !editor_.OnlyFirstOutputIsRead(last)) return nullptr;
    const Use& use = uses_[last.id][0];
    return use.consumer->device == last.device ? &use : nullptr;
  }

  void TakeConstantMaps() {
    std::optional<ChannelAffine> map = Next() != nullptr ? ChannelAffine::After(*nodes_[0]) : std::nullopt;
    if (!map) return;
    for (const Use* use = Next(); use != nullptr; use = Next()) {
      Node& node = *use->consumer;
      if (!editor_.OnlyFirstOutputIsRead(node) || !map->Append(node, use->input)) break;
      nodes_.push_back(&node);
    }
    if (std::optional<Tensor> scale = map->scale()) scale_ = std::move(*scale);
    offset_ = map->offset();
    // ReplaceLast makes its constant.
    if (offset_) addends_.emplace_back();
  }

  bool TakeAddend() {
    const Use* use = Next();
    if (use == nullptr || use->consumer->inputs.size() != 2) return false;
    Node& node = *use->consumer;
    if (node.op == "BiasAdd" || node.op == "BiasAddV1") {
      if (use->input != 0 || !HasChannelsLast(node)) return false;
      bias_adds_.push_back(static_cast<int64_t>(addends_.size()));
    } else if (node.op != "Add" && node.op != "AddV2") {
      return false;
    }
    addends_.push_back(node.inputs[1 - use->input]);
    addend_names_ += "+" + node.name;
    nodes_.push_back(&node);
    return true;
  }

  void TakeActivation() {
    const Use* use = Next();
    if (use == nullptr) return;
    Node& node = *use->consumer;
    if (node.op != "Relu" && node.op != "Relu6" && node.op != "LeakyRelu") return;
    activation_ = node.op;
    if (node.op == "LeakyRelu") slope_ = node.attrs.Float("alpha");
    nodes_.push_back(&node);
  }

  // The last node becomes the fused one, so that its readers need no change.
  void ReplaceLast() {
    const Node& product = *nodes_[0];
    Patch patch(editor_, *nodes_.back(), "fuse a product");
    if (offset_) addends_[0] = patch.Constant(*offset_);
    std::vector<Endpoint> inputs = product.inputs;
    inputs.insert(inputs.end(), addends_.begin(), addends_.end());
    Attrs attrs = product.attrs;
    attrs.Set("num_addends", static_cast<int64_t>(addends_.size()));
    attrs.Set("bias_adds", AttrList{.ints = bias_adds_});
    attrs.Set("scale", scale_);
    attrs.Set("activation", activation_);
    attrs.Set("slope", slope_);
    patch.Named(product.name + addend_names_)
        .Fuse(nodes_, "_Runnel" + product.op, std::move(inputs), std::move(attrs));
  }

  Editor& editor_;
  const std::vector<std::vector<Use>>& uses_;
  std::vector<Node*> nodes_;
  std::optional<Tensor> offset_;
  Tensor scale_ = Tensor(DType::kFloat, {0});
  std::vector<Endpoint> addends_;
  std::vector<int64_t> bias_adds_;
  // Besides the product only the additions can fail, so a message needs no other names.
  std::string addend_names_;
  std::string activation_;
  float slope_ = 0;
};

}  // namespace

void AbsorbPads(Editor& editor) {
  editor.Sweep([&](Node& node) { AbsorbPad(editor, node); });
}

void FuseProducts(Editor& editor) {
  const std::vector<std::vector<Use>> uses = editor.ListUses();
  editor.Sweep([&](Node& node) {
    if (node.op == "Conv2D" || node.op == "Conv2DBackpropInput") {
      Attrs attrs = node.attrs;
      attrs.Set("_any_algorithm", true);
      Patch(editor, node, "allow Winograd's algorithm").Fuse({}, node.op, node.inputs, std::move(attrs));
    }
    if (IsProduct(node)) Chain(editor, uses, node).Fuse();
  });
}

}  // namespace runnel
