// A matmul or convolution, with the padding before it and the bias, residual and activation after it.

#include <algorithm>

#include "base/error.h"
#include "compiler/channel_affine.h"
#include "compiler/fuse/survey.h"

namespace runnel {
namespace {

constexpr size_t kMaxAddends = 2;

void AddControls(std::vector<Node*>& controls, const Node& from) {
  controls.insert(controls.end(), from.controls.begin(), from.controls.end());
}

void RemoveRepeats(std::vector<Node*>& nodes) {
  std::sort(nodes.begin(), nodes.end(), [](const Node* a, const Node* b) { return a->id < b->id; });
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

// Says which nodes can vanish into their reader, going by the graph as it was at the start.
class Readers {
 public:
  explicit Readers(const Graph& graph) : uses_(FindUses(graph)), facts_(graph.size()) {
    for (const Node* target : graph.targets) facts_[target->id].is_target = true;
    for (const Node* node : graph.nodes()) {
      for (const Endpoint input : node->inputs)
        facts_[input.node->id].has_later_output_read |= input.port != 0;
    }
  }

  // The one use of the node, if that reads its first output on the same device; else null.
  const Use* Sole(const Node& node) const {
    const std::vector<Use>& uses = uses_[node.id];
    if (uses.size() != 1 || facts_[node.id].is_target || !OnlyFirstOutputIsRead(node)) return nullptr;
    const Node& reader = *uses[0].consumer;
    const bool fits =
        uses[0].input != Use::kControl && !facts_[reader.id].is_fused && reader.device == node.device;
    return fits ? uses.data() : nullptr;
  }

  bool OnlyFirstOutputIsRead(const Node& node) const { return !facts_[node.id].has_later_output_read; }

  // Keeps a second chain from taking the node.
  void MarkFused(const Node& node) { facts_[node.id].is_fused = true; }

 private:
  struct Facts {
    bool is_target = false;
    bool has_later_output_read = false;
    bool is_fused = false;
  };

  std::vector<std::vector<Use>> uses_;
  std::vector<Facts> facts_;
};

// Whether a window op would read zeros where `pad` puts them, if it were given that padding itself.
bool PadsLikeWindow(const Node& node, const Node& pad, std::span<const int64_t> amounts) {
  if (node.op != "MaxPool") return node.op == "Conv2D" || node.op == "DepthwiseConv2dNative";
  // A maximum skips padding. That equals reading zeros if no value is negative and each window holds one.
  const std::vector<int64_t>& sizes = node.attrs.Ints("ksize");
  const std::string& source = pad.inputs[0].node->op;
  return (source == "Relu" || source == "Relu6") && sizes.size() == 4 &&
         std::max(amounts[2], amounts[3]) < sizes[1] && std::max(amounts[4], amounts[5]) < sizes[2];
}

// Op(Pad(x), VALID) becomes Op(x, EXPLICIT).
void AbsorbPad(Node& pad, const Readers& readers) {
  if (pad.op != "Pad" || pad.inputs.size() != 2) return;
  const Use* use = readers.Sole(pad);
  const Tensor* paddings = ConstantValue(pad.inputs[1]);
  if (use == nullptr || use->input != 0 || paddings == nullptr || paddings->shape() != Shape{4, 2}) return;
  if (paddings->dtype() != DType::kInt32 && paddings->dtype() != DType::kInt64) return;
  Node& node = *use->consumer;
  const std::vector<int64_t> amounts = paddings->ToInts();
  const auto fits = [](int64_t amount) { return amount >= 0 && amount <= INT32_MAX; };
  if (!std::all_of(amounts.begin(), amounts.end(), fits) ||
      amounts[0] + amounts[1] + amounts[6] + amounts[7] != 0 || !PadsLikeWindow(node, pad, amounts) ||
      !HasChannelsLast(node) || node.attrs.String("padding") != "VALID") {
    return;
  }
  node.inputs[0] = pad.inputs[0];
  node.attrs.Set("padding", std::string("EXPLICIT"));
  node.attrs.Set("explicit_paddings", AttrList{.ints = amounts});
  AddControls(node.controls, pad);
  AddControls(node.controls, *pad.inputs[1].node);
  RemoveRepeats(node.controls);
  pad.inputs.clear();  // Or it would still count as a reader of its input.
}

bool IsProduct(const Node& node) {
  constexpr std::string_view kOps[] = {"MatMul", "BatchMatMulV2", "Einsum",
                                       "Conv2D", "Conv3D",        "DepthwiseConv2dNative"};
  return std::find(std::begin(kOps), std::end(kOps), node.op) != std::end(kOps) && node.inputs.size() == 2 &&
         node.attrs.Type("T") == DType::kFloat && HasChannelsLast(node);
}

// A product and the run of nodes after it that one kernel can do. Each reads only the one before it.
class Chain {
 public:
  Chain(Graph& graph, Node& product, Readers& readers) : graph_(graph), readers_(readers), nodes_{&product} {}

  void Fuse() {
    TakeConstantMaps();
    while (addends_.size() < kMaxAddends && TakeAddend()) {
    }
    TakeActivation();
    if (nodes_.size() > 1) ReplaceLast();
  }

 private:
  const Use* Next() const { return readers_.Sole(*nodes_.back()); }

  void TakeConstantMaps() {
    std::optional<ChannelAffine> map = Next() != nullptr ? ChannelAffine::After(*nodes_[0]) : std::nullopt;
    if (!map) return;
    for (const Use* use = Next(); use != nullptr; use = Next()) {
      Node& node = *use->consumer;
      if (!readers_.OnlyFirstOutputIsRead(node) || !map->Append(node, use->input)) break;
      for (const Endpoint input : node.inputs) {
        if (input.node != nodes_.back()) AddControls(constant_controls_, *input.node);
      }
      nodes_.push_back(&node);
    }
    RemoveRepeats(constant_controls_);
    if (std::optional<Tensor> scale = map->scale()) scale_ = std::move(*scale);
    if (std::optional<Tensor> offset = map->offset()) {
      Node* bias = graph_.AddConstant(nodes_.back()->name + "/bias", std::move(*offset));
      bias->device = nodes_[0]->device;
      bias->controls = std::exchange(constant_controls_, {});
      addends_.push_back({bias, 0});
    }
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
    Node fused = *nodes_[0];
    fused.id = nodes_.back()->id;
    fused.op = "_Runnel" + fused.op;
    fused.inputs.insert(fused.inputs.end(), addends_.begin(), addends_.end());
    fused.attrs.Set("num_addends", static_cast<int64_t>(addends_.size()));
    fused.attrs.Set("bias_adds", AttrList{.ints = bias_adds_});
    fused.attrs.Set("scale", scale_);
    fused.attrs.Set("activation", activation_);
    fused.attrs.Set("slope", slope_);
    fused.controls = constant_controls_;
    for (const Node* node : nodes_) {
      AddControls(fused.controls, *node);
      readers_.MarkFused(*node);
    }
    RemoveRepeats(fused.controls);
    fused.name += addend_names_;
    *nodes_.back() = std::move(fused);
  }

  Graph& graph_;
  Readers& readers_;
  std::vector<Node*> nodes_;
  std::vector<Node*> constant_controls_;
  Tensor scale_ = Tensor(DType::kFloat, {0});
  std::vector<Endpoint> addends_;
  std::vector<int64_t> bias_adds_;
  // Besides the product only the additions can fail, so a message needs no other names.
  std::string addend_names_;
  std::string activation_;
  float slope_ = 0;
};

}  // namespace

void FuseProducts(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  const Readers before_pads(graph);
  for (Node* node : nodes) AbsorbPad(*node, before_pads);
  Readers readers(graph);
  for (Node* node : nodes) {
    if (node->op == "Conv2D" || node->op == "Conv2DBackpropInput") node->attrs.Set("_any_algorithm", true);
    if (IsProduct(*node)) Chain(graph, *node, readers).Fuse();
  }
}

}  // namespace runnel
