#include "graph/lower.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "graph/device_name.h"
#include "graph/import.h"
#include "graph/inplace.h"
#include "graph/replace.h"

namespace runnel {
namespace {

constexpr int kMaxInlinedNodes = 1'000'000;
constexpr int kMaxInlineDepth = 64;

// The graph itself, or one copy of a function body.
struct Scope {
  std::shared_ptr<const Scope> caller;
  std::string function;
  int depth = 0;
  // Live exactly when the body runs, and in its frame. Null when the body always runs.
  Node* gate = nullptr;
  // The scope has control flow of its own, so the gate says too little: any input may be dead, or in a loop.
  bool has_raw_control_flow = false;
};

bool IsRawControlFlow(const Node& node) {
  return IsSwitch(node) || IsOp(node, "Enter") || node.op.ends_with("Recv");
}

// By loop variable: whether the body returns it unchanged.
std::vector<bool> FindInvariants(const FunctionSpec& body, size_t count) {
  std::vector<bool> invariant(count);
  if (body.signature.inputs.size() != count || body.signature.outputs.size() != count) return invariant;
  std::map<std::string_view, std::string_view> identity_inputs;
  for (const NodeSpec& node : body.nodes) {
    if (node.op == "Identity" && !node.inputs.empty()) identity_inputs[node.name] = node.inputs[0];
  }
  // The first variable is never invariant, since a loop needs at least one Merge and NextIteration.
  for (size_t index = 1; index < count; ++index) {
    const auto returned = body.returns.find(body.signature.outputs[index].name);
    if (returned == body.returns.end()) continue;
    std::string_view source = returned->second;
    for (size_t hops = 0; hops < identity_inputs.size(); ++hops) {
      const auto identity = identity_inputs.find(source.substr(0, source.find(':')));
      if (identity == identity_inputs.end()) break;
      source = identity->second;
    }
    invariant[index] = source == body.signature.inputs[index].name;
  }
  return invariant;
}

class Lowering {
 public:
  Lowering(Graph& graph, const SignatureSource& ops, const LowerOptions& options)
      : graph_(graph), ops_(ops), options_(options) {}

  void Run() {
    AssignScope(0, {});
    for (int id = 0; id < graph_.size(); ++id) {
      node_ = graph_.node(id);
      std::optional<NodeReplacement> replacement = InContext([&] { return Lower(); }, *node_);
      if (replacement) replacements_.emplace(node_, std::move(*replacement));
    }
    ReplaceNodes(graph_, replacements_);
  }

 private:
  std::optional<NodeReplacement> Lower() {
    if (options_.expand) options_.expand(*node_);
    scopes_.resize(graph_.size(), std::shared_ptr(scope()));
    const std::string& op = node_->op;
    const Attrs& attrs = node_->attrs;
    if (op == "PartitionedCall" || op == "StatefulPartitionedCall") return InlineCall();
    if (!options_.lowers_control_flow) return std::nullopt;
    if (op == "While" || op == "StatelessWhile") return LowerWhile();
    if (op == "If" || op == "StatelessIf") {
      return LowerBranches({attrs.Function("else_branch"), attrs.Function("then_branch")}, true);
    }
    if (op == "Case" || op == "StatelessCase") return LowerBranches(attrs.List("branches").functions, false);
    return std::nullopt;
  }

  const std::shared_ptr<const Scope>& scope() const { return scopes_[node_->id]; }

  void AssignScope(int first_id, Scope scope) {
    for (int id = first_id; id < graph_.size(); ++id) {
      scope.has_raw_control_flow |= IsRawControlFlow(*graph_.node(id));
    }
    scopes_.resize(graph_.size(), std::make_shared<const Scope>(std::move(scope)));
  }

  // A helper node, named after the node being lowered.
  Node* Add(std::string_view role, std::string op, std::vector<Endpoint> inputs, Attrs attrs = {},
            Node* control = nullptr) {
    Node* added = graph_.Add(Cat(node_->name, "/", role), std::move(op), std::move(inputs), std::move(attrs));
    added->device = node_->device;
    if (control != nullptr) added->controls.push_back(control);
    if (const Signature* signature = ops_.FindSignature(added->op)) FillDefaults(*signature, added->attrs);
    std::shared_ptr<const Scope> same_scope = scope();
    scopes_.push_back(std::move(same_scope));
    return added;
  }

  Node* AddTyped(std::string_view role, std::string op, DType dtype, std::vector<Endpoint> inputs,
                 Node* control = nullptr) {
    return Add(role, std::move(op), std::move(inputs), {{"T", dtype}}, control);
  }

  Node* AddMerge(std::string_view role, DType dtype, const std::vector<Endpoint>& inputs) {
    return Add(role, "Merge", inputs, {{"T", dtype}, {"N", std::ssize(inputs)}});
  }

  // A call that `pivot` alone gates and places in a frame. Run inlines it later.
  Node* AddCall(std::string_view role, const FunctionAttr& function, std::vector<Endpoint> arguments,
                const std::vector<DType>& from, const std::vector<DType>& to, Node* pivot) {
    Node* call =
        Add(role, "StatefulPartitionedCall", std::move(arguments),
            {{"f", function}, {"Tin", AttrList{.types = from}}, {"Tout", AttrList{.types = to}}}, pivot);
    scopes_.back() = std::make_shared<const Scope>(Scope{.caller = scope(), .depth = scope()->depth});
    return call;
  }

  // The node that everything in the replacement waits for, or null if there is nothing to wait for.
  // Unused inputs are left out where that is safe, so that they can be pruned.
  Node* AddEntry(const std::vector<DType>& input_types) {
    Require(node_->inputs.size() == input_types.size(), "it has ", node_->inputs.size(),
            " inputs but its attributes declare ", input_types.size());
    std::vector<Node*> controls = node_->controls;
    if (scope()->gate != nullptr) controls.push_back(scope()->gate);
    for (size_t index = 0; scope()->has_raw_control_flow && index < input_types.size(); ++index) {
      controls.push_back(AddTyped("input", "Identity", input_types[index], {node_->inputs[index]}));
    }
    if (controls.empty()) return nullptr;
    Node* entry = Add("entry", "NoOp", {});
    entry->controls = std::move(controls);
    return entry;
  }

  bool MayInline(const FunctionSpec& function) const {
    const auto* no_inline = std::get_if<bool>(function.attrs.Find("_noinline"));
    if (no_inline != nullptr && *no_inline && !options_.for_placement) return false;
    for (const Scope* outer = scope().get(); outer != nullptr; outer = outer->caller.get()) {
      if (outer->function == function.signature.name) return false;
    }
    return scope()->depth < kMaxInlineDepth && graph_.size() < kMaxInlinedNodes;
  }

  std::optional<NodeReplacement> InlineCall() {
    const FunctionAttr& function = node_->attrs.Function("f");
    if (!MayInline(FindFunction(graph_.library.get(), function.name))) return std::nullopt;
    const std::vector<DType>& from = node_->attrs.TypeList("Tin");
    const std::vector<DType>& to = node_->attrs.TypeList("Tout");

    Node* entry = AddEntry(from);
    std::vector<Endpoint> arguments;
    for (size_t index = 0; index < from.size(); ++index) {
      arguments.push_back({AddTyped("argument", "Identity", from[index], {node_->inputs[index]}, entry)});
    }
    const int first_id = graph_.size();
    const FunctionBody body = AddFunctionBody(graph_, function, Cat(node_->name, "/"), arguments, ops_);
    Require(body.result_types == to, "function '", function.name,
            "' returns other dtypes than the node declares");
    for (int id = first_id; id < graph_.size(); ++id) Adopt(*graph_.node(id), entry);
    AssignScope(first_id, {scope(), function.name, scope()->depth + 1, entry});

    NodeReplacement replacement{{}, Add("done", "NoOp", {}, {}, entry)};
    replacement.done->controls.insert(replacement.done->controls.end(), body.effects.begin(),
                                      body.effects.end());
    for (size_t index = 0; index < to.size(); ++index) {
      replacement.outputs.push_back(
          {AddTyped("result", "Identity", to[index], {body.results[index]}, replacement.done)});
    }
    return replacement;
  }

  void Adopt(Node& inlined, Node* entry) const {
    if (inlined.device.empty()) {
      inlined.device = node_->device;
    } else if (options_.for_placement) {
      DeviceName device = DeviceName::Parse(inlined.device);
      const DeviceName caller = DeviceName::Parse(node_->device).Task();
      if (!device.job || device.job == caller.job) device.FillFrom(caller);
      inlined.device = ToString(device);
    }
    if (entry != nullptr && inlined.inputs.empty() && inlined.controls.empty()) {
      inlined.controls.push_back(entry);
    }
    if (IsOp(inlined, "Enter")) {
      inlined.attrs.Set("frame_name", Cat(FrameName(), "/", inlined.attrs.String("frame_name")));
    }
  }

  // Helper nodes share names, so the id keeps two copies of one loop apart.
  std::string FrameName() const { return Cat(node_->name, "_", node_->id); }

  NodeReplacement LowerBranches(const std::vector<FunctionAttr>& branches, bool is_if) {
    Require(!branches.empty(), "it has no branches");
    const std::vector<DType>& from = node_->attrs.TypeList("Tin");
    const std::vector<DType>& to = node_->attrs.TypeList("Tout");
    std::vector<DType> input_types = from;
    input_types.insert(input_types.begin(), is_if ? node_->attrs.Type("Tcond") : DType::kInt32);
    Node* entry = AddEntry(input_types);

    const DType choice_type = is_if ? DType::kBool : DType::kInt32;
    const Endpoint choice{
        AddTyped("choice", is_if ? "ToBool" : "Identity", input_types[0], {node_->inputs[0]}, entry)};
    const auto add_switch = [&](Endpoint data, DType dtype) {
      Node* node = AddTyped("switch", is_if ? "Switch" : "_SwitchN", dtype, {data, choice});
      if (!is_if) node->attrs.Set("num_outs", std::ssize(branches));
      return node;
    };
    Node* pivots = add_switch(choice, choice_type);
    // The pivot gates every argument. Lists are switched too, so that a branch can own and update one.
    std::vector<Node*> switches(from.size());
    for (size_t index = 0; index < from.size(); ++index) {
      if (from[index] == DType::kVariant) switches[index] = add_switch(node_->inputs[index + 1], from[index]);
    }

    std::vector<Node*> calls;
    std::vector<Endpoint> finished;
    for (int branch = 0; branch < std::ssize(branches); ++branch) {
      Node* pivot = AddTyped("pivot", "Identity", choice_type, {{pivots, branch}});
      std::vector<Endpoint> arguments(node_->inputs.begin() + 1, node_->inputs.end());
      for (size_t index = 0; index < from.size(); ++index) {
        if (switches[index] != nullptr) arguments[index] = {switches[index], branch};
      }
      const std::string role = is_if ? (branch == 0 ? "else" : "then") : Cat("branch", branch);
      calls.push_back(AddCall(role, branches[branch], std::move(arguments), from, to, pivot));
      finished.push_back({AddTyped("finished", "Identity", choice_type, {{pivot}}, calls.back())});
    }

    NodeReplacement replacement{{}, AddMerge("done", choice_type, finished)};
    for (int index = 0; index < std::ssize(to); ++index) {
      std::vector<Endpoint> results;
      results.reserve(calls.size());
      for (Node* call : calls) results.push_back({call, index});
      replacement.outputs.push_back({AddMerge("result", to[index], results)});
    }
    return replacement;
  }

  NodeReplacement LowerWhile() {
    const std::vector<DType>& types = node_->attrs.TypeList("T");
    const FunctionAttr& cond = node_->attrs.Function("cond");
    const FunctionAttr& body = node_->attrs.Function("body");
    const int count = std::ssize(types);
    Require(count > 0, "a loop needs at least one variable");
    const std::vector<ArgSpec>& verdicts = FindFunction(graph_.library.get(), cond.name).signature.outputs;
    const std::vector<PortType> verdict = PortTypes(verdicts, cond.attrs ? *cond.attrs : Attrs());
    Require(verdict.size() == 1, "the condition '", cond.name, "' must return one value");
    const std::vector<bool> invariant = FindInvariants(FindFunction(graph_.library.get(), body.name), count);
    Node* entry = AddEntry(types);

    std::vector<Endpoint> values;
    for (int index = 0; index < count; ++index) {
      Node* enter = AddTyped("enter", "Enter", types[index], {node_->inputs[index]}, entry);
      enter->attrs.Set("frame_name", FrameName());
      enter->attrs.Set("is_constant", bool{invariant[index]});
      // A Merge's second input is replaced once the body exists.
      values.push_back({invariant[index] ? enter : AddMerge("merge", types[index], {{enter}, {enter}})});
    }
    Node* cond_call = AddCall("cond", cond, values, types, {verdict[0].dtype}, values[0].node);
    Node* truth = AddTyped("truth", "ToBool", verdict[0].dtype, {{cond_call}});
    const Endpoint go_on{Add("loop_cond", "LoopCond", {{truth}})};
    Node* pivots = AddTyped("switch", "Switch", DType::kBool, {go_on, go_on});
    Node* pivot = AddTyped("pivot", "Identity", DType::kBool, {{pivots, 1}});

    std::vector<Endpoint> arguments = values;
    for (int index = 0; index < count; ++index) {
      if (invariant[index]) continue;
      arguments[index] = {AddTyped("switch", "Switch", types[index], {values[index], go_on}), 1};
    }
    Node* body_call = AddCall("body", body, arguments, types, types, pivot);

    NodeReplacement replacement{{}, Add("done", "NoOp", {})};
    for (int index = 0; index < count; ++index) {
      const DType dtype = types[index];
      if (invariant[index]) {
        replacement.outputs.push_back(
            {AddTyped("result", "Identity", dtype, {node_->inputs[index]}, replacement.done)});
      } else {
        values[index].node->inputs[1] = {AddTyped("next", "NextIteration", dtype, {{body_call, index}})};
        replacement.outputs.push_back({AddTyped("exit", "Exit", dtype, {{arguments[index].node, 0}})});
      }
    }
    replacement.done->controls.push_back(replacement.outputs[0].node);
    return replacement;
  }

  Graph& graph_;
  const SignatureSource& ops_;
  const LowerOptions options_;
  Node* node_ = nullptr;
  std::vector<std::shared_ptr<const Scope>> scopes_;
  std::map<const Node*, NodeReplacement> replacements_;
};

}  // namespace

void LowerGraph(Graph& graph, const SignatureSource& ops, const LowerOptions& options) {
  Lowering(graph, ops, options).Run();
  ExposeInplaceWrites(graph, ops);
}

bool RunsFunctions(std::string_view op) {
  if (op.starts_with("Stateless")) op.remove_prefix(std::string_view("Stateless").size());
  return op == "If" || op == "Case" || op == "While" || op == "PartitionedCall" ||
         op == "StatefulPartitionedCall";
}

}  // namespace runnel
