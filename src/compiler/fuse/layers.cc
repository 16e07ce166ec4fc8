// Runs of layers with constant weights, each of which only the next one reads, with the concatenation or
// slice before the first and the mean after the last.

#include <algorithm>

#include "compiler/fuse/fusions.h"
#include "compiler/fuse/node_layers.h"
#include "kernels/elementwise.h"

namespace runnel {
namespace {

constexpr size_t kMostLayers = 16;
constexpr size_t kMostPieces = 64;
// The mean adds up a row, and then the rows, with no regard for their number.
constexpr int64_t kLongestMeanAxis = 1024;

struct Member {
  Node* node;
  Layer layer;
  int main_input;
};

bool HasWindowAlone(const Member& member) {
  return member.layer.slide && member.layer.kind != Layer::Kind::kProduct;
}
bool IsProductMember(const Member& member) { return member.layer.kind == Layer::Kind::kProduct; }

// A chain ends where its layers could not share a loop anyway, so that profiles still tell them apart. After
// a depthwise layer and a product the tensor is mostly at its narrowest.
bool MayFollow(const std::vector<Member>& members, const Layer& layer) {
  if (members.size() == kMostLayers) return false;
  if (layer.kind == Layer::Kind::kMap || layer.kind == Layer::Kind::kAffine) return true;
  const auto window = std::ranges::find_if(members, HasWindowAlone);
  if (layer.kind == Layer::Kind::kProduct && layer.slide)
    return window == members.end() && std::ranges::none_of(members, IsProductMember);
  return std::none_of(window, members.end(), IsProductMember);
}

// Makes the node of one run of members.
class ChainMaker {
 public:
  ChainMaker(Editor& editor, const std::vector<std::vector<Use>>& uses) : editor_(editor), uses_(uses) {}

  // A chain of `members`, or with none, of the concatenation `last` alone.
  void Make(std::vector<Member> members, Node& last, bool is_narrowing) {
    const Node& first = members.empty() ? last : *members[0].node;
    const Endpoint source = members.empty() ? Endpoint{&last} : first.inputs[members[0].main_input];
    // A product would have to copy pieces that are joined for others anyway.
    const bool copies = members.empty() || members[0].layer.kind == Layer::Kind::kAffine ||
                        members[0].layer.program != nullptr;
    AddPieces(source, first, copies || editor_.HasOneUse(*source.node));
    chain_->source_label = ToString(*source.node);
    const bool reads_in_pieces = !parts_.empty();
    std::erase(parts_, &last);
    Node* const mean = FindMean(last);
    const bool has_weights =
        std::ranges::any_of(members, [](const Member& member) { return member.layer.HasWeights(); });
    const bool was_narrow =
        std::ranges::any_of(members, [](const Member& member) { return member.layer.was_bfloat16; });
    const bool follows_chain =
        std::ranges::any_of(inputs_, [](Endpoint input) { return input.node->op == "_RunnelLayers"; });
    const bool gains = members.size() > 1 || (reads_in_pieces && !members.empty()) ||
                       (has_weights && mean != nullptr) ||
                       (!members.empty() && members[0].layer.kind == Layer::Kind::kAffine &&
                        members[0].layer.scale.has_value());
    if (!gains && !was_narrow && !(is_narrowing && (has_weights || follows_chain))) return;
    if (members.empty() && !reads_in_pieces) return;

    const Node* named = &last;
    for (Member& member : members) {
      Layer& layer = member.layer;
      if (layer.HasWeights() && named == &last) named = member.node;
      if (layer.residual != Layer::kNone) layer.residual = InputFor(member.node->inputs[layer.residual]);
      for (int& operand : layer.operands)
        operand = operand == Layer::kNone ? operand : InputFor(member.node->inputs[operand]);
      if (member.node != &last) parts_.push_back(member.node);
      AddLayer(std::move(layer));
    }
    Emit(last, mean, named == &last ? last.name : Cat(named->name, "..", last.name));
  }

 private:
  int InputFor(Endpoint value) {
    const auto found = std::ranges::find(inputs_, value);
    if (found != inputs_.end()) return static_cast<int>(found - inputs_.begin());
    inputs_.push_back(value);
    return static_cast<int>(inputs_.size() - 1);
  }

  bool IsJoinOfChannels(const Node& node) const {
    if (node.op != "ConcatV2" || chain_->pieces.size() + joins_ + node.inputs.size() > kMostPieces)
      return false;
    const std::optional<int64_t> axis = ConstantInt(node.inputs.back());
    const std::optional<int> rank = RankOf(editor_, node.inputs[0]);
    return rank >= 2 && (axis == -1 || axis == *rank - 1) &&
           std::all_of(node.inputs.begin(), node.inputs.end() - 1,
                       [&](Endpoint part) { return ChannelsOf(editor_, part) > 0; });
  }

  void AddPieces(Endpoint value, const Node& reader, bool takes_apart) {
    Node& node = *value.node;
    const bool is_open = takes_apart && node.device == reader.device && !editor_.traits(node).reads_volatile;
    if (is_open && IsJoinOfChannels(node)) {
      parts_.push_back(&node);
      joins_ += node.inputs.size() - 2;
      for (size_t index = 0; index + 1 < node.inputs.size(); ++index) {
        if (index > 0) --joins_;
        AddPieces(node.inputs[index], reader, true);
      }
    } else if (const std::optional<ChannelSlice> slice =
                   is_open ? ChannelSliceOf(editor_, node) : std::nullopt) {
      parts_.push_back(&node);
      chain_->pieces.push_back({InputFor(node.inputs[0]), slice->first, slice->count});
    } else {
      chain_->pieces.push_back({InputFor(value), 0, ChannelsOf(editor_, value).value_or(0)});
    }
  }

  // A lone activation joins the layer before it.
  void AddLayer(Layer layer) {
    Layer* const before = chain_->layers.empty() ? nullptr : &chain_->layers.back();
    const bool is_activation =
        layer.kind == Layer::Kind::kAffine && !layer.scale.has_value() && !layer.bias.has_value();
    if (is_activation && before != nullptr &&
        (before->kind == Layer::Kind::kAffine || before->HasWeights()) &&
        before->activation.kind == Activation::kNone) {
      before->activation = layer.activation;
    } else {
      chain_->layers.push_back(std::move(layer));
    }
  }

  Node* FindMean(Node& last) const {
    const std::vector<int64_t>& dims = editor_.ShapeOf({&last}).dims;
    const auto is_short = [](int64_t size) { return size > 0 && size <= kLongestMeanAxis; };
    if (dims.size() != 4 || !is_short(dims[1]) || !is_short(dims[2])) return nullptr;
    for (const Use& use : uses_[last.id]) {
      Node& node = *use.consumer;
      if (node.op == "Mean" && use.input == 0 && node.device == last.device && node.controls.empty() &&
          ConstantValue(node.inputs[1]) != nullptr && node.inputs[1].node->controls.empty() &&
          editor_.Ints(node.inputs[1]) == std::vector<int64_t>{1, 2}) {
        return &node;
      }
    }
    return nullptr;
  }

  void Emit(Node& last, Node* mean, std::string name) {
    chain_->gives_mean = mean != nullptr;
    chain_->mean_keeps_axes = mean != nullptr && mean->attrs.Bool("keep_dims");
    chain_->input_codings.resize(inputs_.size());
    Attrs attrs = {{"Tin", AttrList{.types = std::vector(inputs_.size(), DType::kFloat)}},
                   {"Tout", AttrList{.types = std::vector(mean != nullptr ? 2 : 1, DType::kFloat)}},
                   {"chain", Tensor::Scalar<Variant>(chain_)}};
    Patch(editor_, last, "fuse layers")
        .Named(std::move(name))
        .Fuse(parts_, "_RunnelLayers", inputs_, std::move(attrs), std::span(&mean, mean != nullptr ? 1 : 0));
  }

  Editor& editor_;
  const std::vector<std::vector<Use>>& uses_;
  const std::shared_ptr<LayerChain> chain_ = std::make_shared<LayerChain>();
  std::vector<Endpoint> inputs_;
  std::vector<Node*> parts_;
  // The pieces that the concatenations being taken apart still hold, at least.
  size_t joins_ = 0;
};

void FuseRunsOfLayers(Editor& editor, bool is_narrowing) {
  if (FindVectorLoop(VectorBinary::kAdd, DType::kFloat) == nullptr) return;
  std::vector<Node*> order;
  editor.Sweep([&](Node& node) { order.push_back(&node); });
  const std::vector<std::vector<Use>> uses = editor.ListUses();
  // By the id of the last member.
  std::vector<std::vector<Member>> runs(uses.size());
  for (Node* node : order) {
    std::optional<NodeLayer> found = LayerOf(editor, *node);
    if (!found) continue;
    const auto continues = [&](int input) {
      const Node& before = *node->inputs[input].node;
      return !runs[before.id].empty() && editor.HasOneUse(before) && before.device == node->device &&
             MayFollow(runs[before.id], found->layer);
    };
    const auto continued = std::ranges::find_if(found->main_inputs, continues);
    const bool is_continued = continued != found->main_inputs.end();
    const int main_input = is_continued ? *continued : found->main_inputs[0];
    if (is_continued) runs[node->id] = std::exchange(runs[node->inputs[main_input].node->id], {});
    if (found->layer.program != nullptr) {
      found->layer.operands[main_input] = Layer::kNone;
      SimplifyMap(found->layer, *node);
    }
    runs[node->id].push_back({node, std::move(found->layer), main_input});
  }
  for (Node* node : order) {
    if (!runs[node->id].empty())
      ChainMaker(editor, uses).Make(std::move(runs[node->id]), *node, is_narrowing);
  }
  // Those concatenations that no chain took apart can so join narrow values.
  for (Node* node : order) {
    if (is_narrowing && node->op == "ConcatV2" && editor.Type({node}) == DType::kFloat)
      ChainMaker(editor, uses).Make({}, *node, true);
  }
}

}  // namespace

void FuseLayers(Editor& editor) { FuseRunsOfLayers(editor, false); }
void FuseEveryLayer(Editor& editor) { FuseRunsOfLayers(editor, true); }

}  // namespace runnel
