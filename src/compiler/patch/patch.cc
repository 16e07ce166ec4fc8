#include "compiler/patch/patch.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/patch/waits.h"
#include "graph/infer_attrs.h"

namespace runnel {
namespace {

Attrs ConstantAttrs(Tensor value) {
  Attrs attrs = {{"dtype", value.dtype()}};
  attrs.Set("value", std::move(value));
  return attrs;
}

void Append(std::vector<Node*>& to, const std::vector<Node*>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Node Patch::Define(std::string name, std::string op, std::vector<Endpoint> inputs, Attrs attrs) const {
  const Signature* signature = editor_.ops().FindSignature(op);
  if (signature == nullptr) throw Internal("there is no op ", op);
  std::vector<DType> dtypes(inputs.size());
  std::ranges::transform(inputs, dtypes.begin(), [&](Endpoint input) { return editor_.Type(input); });
  InferAttrs(*signature, dtypes, attrs);
  if (const Attr* colocation = node_.attrs.Find("_class")) attrs.Set("_class", *colocation);
  return {node_.id, std::move(name), std::move(op), node_.device, std::move(attrs), std::move(inputs)};
}

Endpoint Patch::AddAfter(std::vector<Node*> controls, std::string op, std::vector<Endpoint> inputs,
                         Attrs attrs) {
  std::string name = Cat(node_.name, "/", op.substr(op.starts_with('_') ? 1 : 0));
  Node helper = Define(std::move(name), std::move(op), std::move(inputs), std::move(attrs));
  helper.controls = std::move(controls);
  Node* added = editor_.Draft(std::move(helper));
  if (!editor_.traits(*added).is_known) throw Internal("the rule '", rule_, "' made the malformed ", *added);
  return {added, 0};
}

Endpoint Patch::Add(std::string op, std::vector<Endpoint> inputs, Attrs attrs) {
  return AddAfter(node_.controls, std::move(op), std::move(inputs), std::move(attrs));
}

Endpoint Patch::Constant(Tensor value) {
  std::vector<Node*> controls;
  const Node& source = !node_.inputs.empty() ? *node_.inputs[0].node : node_;
  if (editor_.traits(source).loop_depth > 0) controls.push_back(editor_.traits(source).frame_anchor);
  return AddAfter(std::move(controls), "Const", {}, ConstantAttrs(std::move(value)));
}

std::optional<Endpoint> Patch::Through(const Node& source, int index) {
  const Endpoint value = source.inputs[index];
  if (editor_.Type(value) == DType::kInvalid) return std::nullopt;
  std::vector<Node*> controls = source.controls;
  Append(controls, WaitsAfter({value}, controls, source.inputs));
  const bool is_ref = editor_.traits(*value.node).types.outputs[value.port].is_ref;
  return controls.empty() && !is_ref ? value : AddAfter(std::move(controls), "Identity", {value});
}

Node* Patch::BranchAnchor(Endpoint branch) {
  Node*& anchor = editor_.branch_anchors_[{branch.node, branch.port}];
  const bool is_usable = anchor != nullptr && anchor != &node_ && anchor->op == "Identity" &&
                         anchor->inputs[0] == branch && anchor->controls.empty() &&
                         editor_.IsNeeded(*anchor) && editor_.states_[anchor->id].twin == nullptr;
  if (is_usable) return anchor;
  Node identity = Define(Cat(branch.node->name, "/taken"), "Identity", {branch}, {});
  identity.device = branch.node->device;
  return anchor = editor_.Draft(std::move(identity));
}

std::vector<Node*> Patch::WaitsAfter(const std::vector<Endpoint>& inputs, const std::vector<Node*>& controls,
                                     const std::vector<Endpoint>& dropped) {
  std::vector<Node*> waits;
  if (std::ranges::all_of(dropped, [&](Endpoint edge) { return editor_.traits(*edge.node).is_free; }))
    return waits;
  for (const Endpoint edge : MissingWaits(editor_, dropped, Arrived(inputs, controls))) {
    waits.push_back(edge.port == kControlPort ? edge.node : BranchAnchor(edge));
  }
  return waits;
}

void Patch::KeepWaits(Node& definition) {
  // A Merge's inputs are alternatives, so it waits for none of them in particular.
  if (!NeedsAllEdges(node_) || definition.inputs == node_.inputs) return;
  Append(definition.controls, WaitsAfter(definition.inputs, definition.controls, node_.inputs));
}

bool Patch::Commit(Node definition, bool keeps_facts) {
  const Traits& before = editor_.traits(node_);
  Traits after;
  DescribeAlone(definition, editor_.ops(), after);
  editor_.Describe(definition, after);
  const size_t read = editor_.DataUses(node_) == 0           ? 0
                      : editor_.OnlyFirstOutputIsRead(node_) ? 1
                                                             : before.types.outputs.size();
  const auto same = [](PortType a, PortType b) { return a.dtype == b.dtype && a.is_ref == b.is_ref; };
  if (!after.is_known || after.types.outputs.size() < read || after.loop_depth != before.loop_depth ||
      !std::equal(before.types.outputs.begin(), before.types.outputs.begin() + read,
                  after.types.outputs.begin(), same)) {
    throw Internal("the rule '", rule_, "' does not fit ", node_);
  }
  if ((after.is_volatile && !before.is_volatile) || !editor_.Spend(rule_, &node_)) return false;
  editor_.Install(node_, std::move(definition), std::move(after));
  editor_.states_[node_.id].keeps_facts = keeps_facts;
  if (!keeps_facts) editor_.UpdateFacts(node_);
  editor_.states_[node_.id].is_bypassed = false;
  return true;
}

bool Patch::Become(std::string op, std::vector<Endpoint> inputs, Attrs attrs) {
  const auto is_untyped = [&](Endpoint input) { return editor_.Type(input) == DType::kInvalid; };
  if (!MayRedefine() || std::ranges::any_of(inputs, is_untyped)) return false;
  Node definition = Define(node_.name, std::move(op), std::move(inputs), std::move(attrs));
  definition.controls = node_.controls;
  KeepWaits(definition);
  return Commit(std::move(definition));
}

bool Patch::BecomeConstants(std::vector<Tensor> values) {
  if (values.size() == 1 || editor_.OnlyFirstOutputIsRead(node_))
    return Become("Const", {}, ConstantAttrs(std::move(values[0])));
  std::vector<Node*> controls = node_.controls;
  Append(controls, WaitsAfter({}, controls, node_.inputs));
  std::vector<Endpoint> constants;
  constants.reserve(values.size());
  for (Tensor& value : values)
    constants.push_back(AddAfter(controls, "Const", {}, ConstantAttrs(std::move(value))));
  return Forward(std::move(constants));
}

// An Identity reads a ref, marks where a tensor crosses devices, and tells the dtype of an unknown op's
// output.
bool Patch::CanBeSkipped(const Node& identity) const {
  return std::ranges::all_of(identity.inputs, [&](Endpoint input) {
    const Traits& source = editor_.traits(*input.node);
    return source.is_known && !source.types.outputs[input.port].is_ref &&
           input.node->device == identity.device;
  });
}

bool Patch::Forward(std::vector<Endpoint> values) {
  if (!MayRedefine()) return false;
  if (editor_.OnlyFirstOutputIsRead(node_)) values.resize(1);
  bool& is_bypassed = editor_.states_[node_.id].is_bypassed;
  if (values.size() == 1) {
    const bool is_unchanged = node_.op == "Identity" && node_.inputs == values;
    if (!is_unchanged && !Become("Identity", std::move(values))) return false;
    if (is_bypassed || editor_.DataUses(node_) == 0 || !node_.controls.empty() || !CanBeSkipped(node_))
      return !is_unchanged;
    return is_bypassed = !is_unchanged || editor_.Spend(rule_, &node_);
  }
  // Each reader will wait for only one of the values, so each must wait for everything.
  std::vector<Endpoint> edges;
  if (NeedsAllEdges(node_)) ForEachEdge(node_, [&](Endpoint edge) { edges.push_back(edge); });
  AttrList types;
  for (Endpoint& value : values) {
    if (editor_.Type(value) == DType::kInvalid) return false;
    std::vector<Node*> waits = WaitsAfter({value}, {}, edges);
    if (!waits.empty()) value = AddAfter(std::move(waits), "Identity", {value});
    types.types.push_back(editor_.Type(value));
  }
  if (!Commit(Define(node_.name, "IdentityN", std::move(values), {{"T", std::move(types)}}))) return false;
  is_bypassed = CanBeSkipped(node_);
  return true;
}

bool Patch::Rewire(std::vector<Endpoint> inputs, std::vector<Node*> controls) {
  if (inputs == node_.inputs && controls == node_.controls) return false;
  Node definition{node_.id,    node_.name,        node_.op,           node_.device,
                  node_.attrs, std::move(inputs), std::move(controls)};
  if (!discards_) KeepWaits(definition);
  return Commit(std::move(definition));
}

bool Patch::Fuse(std::span<Node* const> parts, std::string op, std::vector<Endpoint> inputs, Attrs attrs,
                 std::span<Node* const> others) {
  Node definition =
      Define(name_.empty() ? node_.name : name_, std::move(op), std::move(inputs), std::move(attrs));
  std::vector<Node*>& controls = definition.controls;
  const auto take_waits = [&](const Node* node) {
    Append(controls, node->controls);
    for (const Endpoint input : node->inputs) {
      if (input.node->op == "Const") Append(controls, input.node->controls);
    }
  };
  take_waits(&node_);
  std::ranges::for_each(parts, take_waits);
  std::ranges::sort(controls, {}, &Node::id);
  controls.erase(std::unique(controls.begin(), controls.end()), controls.end());
  if (!Commit(std::move(definition), true)) return false;
  for (int port = 1; Node * other : others) {
    Node identity = Define(other->name, "Identity", {{&node_, port++}}, {});
    identity.id = other->id;
    Traits traits;
    DescribeAlone(identity, editor_.ops(), traits);
    editor_.Install(*other, std::move(identity), std::move(traits));
    editor_.states_[other->id].keeps_facts = true;
  }
  return true;
}

bool Patch::MergeInto(Node& twin) {
  Editor::State& state = editor_.states_[node_.id];
  if (state.is_target || state.twin != nullptr || !editor_.Spend(rule_, &node_)) return false;
  editor_.Retain({&twin, kControlPort});
  state.twin = &twin;
  return true;
}

}  // namespace runnel
