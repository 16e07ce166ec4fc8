// Computes a training step's gradients once for each replica, each on a batch of its own from the shared
// input queue, and applies their mean once. Fetches come from replica 0.
#include <algorithm>

#include "base/log.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"
#include "kernels/cast.h"

namespace runnel {
namespace {

constexpr int64_t kMostNodes = 4'000'000;

// An op that applies a gradient, with the positions of its inputs.
struct Update {
  int node_id;
  int gradient;
  int indices;  // Negative for a dense one.
};

int InputNamed(const Signature& signature, std::initializer_list<std::string_view> names) {
  const auto found =
      std::ranges::find_if(signature.inputs, [&](const ArgSpec& arg) { return IsOneOf(arg.name, names); });
  return found != signature.inputs.end() ? static_cast<int>(found - signature.inputs.begin()) : -1;
}

class Replicator {
 public:
  Replicator(Graph& graph, const OpRegistry& ops, int replicas)
      : graph_(graph), ops_(ops), copies_(replicas) {}

  void Run(const std::vector<Update>& updates, std::vector<bool> is_shared) {
    std::vector<Node*> roots;
    for (const Update& update : updates) {
      roots.push_back(graph_.node(update.node_id)->inputs[update.gradient].node);
      if (update.indices >= 0) roots.push_back(graph_.node(update.node_id)->inputs[update.indices].node);
    }
    const std::vector<Node*> originals = FindAncestors(roots, is_shared);
    Require(std::ssize(originals) * std::ssize(copies_) <= kMostNodes, "the replicas would have over ",
            kMostNodes, " nodes; ask for fewer");
    for (int replica = std::ssize(copies_) - 1; replica >= 0; --replica) Copy(originals, replica);
    for (const Update& update : updates) Average(*graph_.node(update.node_id), update);
  }

 private:
  // Replica 0 is the nodes themselves, and is renamed last.
  void Copy(const std::vector<Node*>& originals, int replica) {
    const std::string prefix = Cat("AutoParallel-Replica-", replica, "/");
    for (Node* original : originals) {
      Node* copy = replica == 0 ? original
                                : graph_.Add(original->name, original->op, original->inputs, original->attrs);
      copy->device = original->device;
      copy->controls = original->controls;
      copy->name.insert(0, prefix);
      copies_[replica][original] = copy;
      if (replica == 0) continue;
      if (IsOp(*copy, "Enter")) copy->attrs.Set("frame_name", prefix + copy->attrs.String("frame_name"));
      // A seeded generator would give every replica the same numbers.
      if (const auto* seed = std::get_if<int64_t>(copy->attrs.Find("seed2"));
          seed != nullptr && (*seed != 0 || copy->attrs.Int("seed") != 0)) {
        copy->attrs.Set("seed2", *seed ^ (int64_t{replica} << 32));
      }
    }
    for (const Node* original : originals) {
      Node& copy = *copies_[replica][original];
      for (Endpoint& input : copy.inputs) input = In(replica, input);
      for (Node*& control : copy.controls) control = In(replica, {control}).node;
    }
  }

  Endpoint In(size_t replica, Endpoint value) const {
    const auto copy = copies_[replica].find(value.node);
    return copy != copies_[replica].end() ? Endpoint{copy->second, value.port} : value;
  }

  void Average(Node& node, const Update& update) {
    const auto add = [&](const char* op, std::vector<Endpoint> inputs, Attrs attrs) {
      FillDefaults(*ops_.FindSignature(op), attrs);
      Node* added =
          graph_.Add(Cat("AutoParallel-", op, "/", node.name), op, std::move(inputs), std::move(attrs));
      added->device = node.device;
      return Endpoint{added};
    };
    const auto constant = [&](const Tensor& value) {
      return add("Const", {}, {{"dtype", value.dtype()}, {"value", value}});
    };
    const auto everywhere = [&](int input) {
      std::vector<Endpoint> values;
      for (size_t replica = 0; replica < copies_.size(); ++replica)
        values.push_back(In(replica, node.inputs[input]));
      return values;
    };
    const int64_t count = std::ssize(copies_);
    const auto joined = [&](int input, DType dtype) {
      std::vector<Endpoint> parts = everywhere(input);
      parts.push_back(constant(Tensor::Scalar(0)));
      return add("ConcatV2", std::move(parts), {{"T", dtype}, {"N", count}});
    };
    const DType dtype = node.attrs.Type(node.attrs.Has("T") ? "T" : "dtype");
    Endpoint sum;
    if (update.indices < 0) {
      sum = add("AddN", everywhere(update.gradient), {{"T", dtype}, {"N", count}});
    } else {
      // A row that several replicas touch is updated once.
      const DType index_type = node.attrs.Type("Tindices");
      const Endpoint rows = add("Unique", {joined(update.indices, index_type)}, {{"T", index_type}});
      sum = add("UnsortedSegmentSum",
                {joined(update.gradient, dtype), {rows.node, 1}, add("Size", {rows}, {{"T", index_type}})},
                {{"T", dtype}, {"Tindices", DType::kInt32}});
      node.inputs[update.indices] = rows;
    }
    node.inputs[update.gradient] =
        add("RealDiv", {sum, constant(CastTo(dtype, Tensor::Scalar(count)))}, {{"T", dtype}});
  }

  Graph& graph_;
  const OpRegistry& ops_;
  std::vector<absl::flat_hash_map<const Node*, Node*>> copies_;  // By replica.
};

}  // namespace

void Parallelize(Editor& editor, const PassOptions& options) {
  editor.Refresh();
  std::vector<Update> updates;
  std::vector<bool> is_shared(editor.graph().size());
  std::vector<bool> follows_gradient(editor.graph().size());
  editor.Sweep([&](Node& node) {
    const Traits& traits = editor.traits(node);
    const bool holds_state = node.inputs.empty() && !traits.is_pure;
    is_shared[node.id] = traits.loop_depth == 0 && (holds_state || traits.op.updates_state);
    follows_gradient[node.id] =
        IsInScope(node.name, options.run.config.gradient_scope) ||
        std::ranges::any_of(node.inputs, [&](Endpoint input) { return follows_gradient[input.node->id]; });
    if (!traits.op.updates_state || traits.loop_depth > 0) return;
    // Plain gradient descent applies a sparse gradient with a scatter.
    const bool scatters = follows_gradient[node.id] &&
                          IsOneOf(node.op, {"ScatterSub", "ResourceScatterAdd", "ResourceScatterSub"});
    const Signature& signature = *editor.ops().FindSignature(node.op);
    const int gradient =
        scatters ? InputNamed(signature, {"updates"}) : InputNamed(signature, {"grad", "delta"});
    if (gradient >= 0) updates.push_back({node.id, gradient, InputNamed(signature, {"indices"})});
  });
  if (updates.empty()) return LogWarningOnce("auto_parallel leaves a step that applies no gradient as it is");
  editor.Rebuild("replicate the training step", [&](Graph& graph) {
    Replicator(graph, editor.ops(), options.run.config.replicas).Run(updates, is_shared);
  });
}

}  // namespace runnel
