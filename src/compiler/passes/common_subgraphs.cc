#include <algorithm>
#include <cstring>

#include "compiler/passes/passes.h"
#include "graph/attr_key.h"

namespace runnel {
namespace {

// A large constant is keyed by its first bytes, and then compared whole with a few others that start alike.
constexpr size_t kKeyBytes = 256;
constexpr size_t kMostLookalikes = 8;

bool CanMerge(const Editor& editor, const Node& node) {
  return editor.traits(node).is_pure || node.op == "Switch" ||
         (node.op == "Enter" && node.attrs.Bool("is_constant"));
}

bool Commutes(const Traits& traits) {
  return traits.op.commutative && traits.types.outputs[0].dtype != DType::kString;
}

const Tensor* LargeConstant(Node& node) {
  const Tensor* value = ConstantValue({&node, 0});
  return value != nullptr && IsPlain(value->dtype()) && value->byte_size() > kKeyBytes ? value : nullptr;
}

std::string KeyOf(Node& node, const Traits& traits) {
  absl::InlinedVector<std::array<int32_t, 2>, 4> edges;
  ForEachEdge(node, [&](Endpoint edge) { edges.push_back({edge.node->id, edge.port}); });
  std::sort(edges.begin() + (Commutes(traits) ? 0 : std::ssize(node.inputs)), edges.end());
  std::string key = Cat(node.op, " ", edges.size(), " ", node.device.size(), " ", node.device);
  key.append(reinterpret_cast<const char*>(edges.data()), edges.size() * sizeof(edges[0]));
  if (const Tensor* large = LargeConstant(node)) {
    return key + Cat(*large, std::string_view(static_cast<const char*>(large->raw()), kKeyBytes));
  }
  for (const auto& [name, value] : node.attrs.entries()) {
    if (name == "_output_shapes" || (name == "_class" && node.op == "Const")) continue;
    key.append(name).append("=").append(AttrKey(value)).append(",");
  }
  return key;
}

}  // namespace

void MergeCommonSubgraphs(Editor& editor, const PassOptions& /*options*/) {
  absl::flat_hash_map<std::string, absl::InlinedVector<Node*, 1>> seen;
  editor.Sweep([&](Node& node) {
    if (!CanMerge(editor, node)) return;
    auto& lookalikes = seen[KeyOf(node, editor.traits(node))];
    const Tensor* large = LargeConstant(node);
    for (Node* other : lookalikes) {
      if (!editor.IsNeeded(*other)) continue;
      if (large != nullptr &&
          std::memcmp(large->raw(), LargeConstant(*other)->raw(), large->byte_size()) != 0)
        continue;
      Patch(editor, node, "merge equal nodes").MergeInto(*other);
      return;
    }
    if (lookalikes.size() < kMostLookalikes) lookalikes.push_back(&node);
  });
}

}  // namespace runnel
