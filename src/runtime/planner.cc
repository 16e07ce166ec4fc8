#include "runtime/planner.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "base/hash.h"
#include "graph/check.h"
#include "runtime/frames.h"
#include "runtime/variable.h"

namespace runnel {
namespace {

// More conditions than this become one token, so that a chain of aliases stays linear in size.
constexpr size_t kMaxConditions = 4;
// Arguments that nothing reads have no node, so an index may pass the size of the graph.
constexpr int kMostPrunedArguments = 1 << 18;

// A node's output. Identity ops cost nothing at run time: they name an existing value, and leave
// their control inputs as conditions for whoever reads it.
struct Source {
  int value = kNone;
  std::vector<int> conditions;
};

struct PlannedNode {
  std::vector<Source> outputs;
  // What a control edge from the node waits for: these values, and the instruction's token if it has one.
  std::vector<int> done;
  int instruction = kNone;
};

void Append(std::vector<int>& to, const std::vector<int>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

DType Carried(PortType type) { return type.is_ref ? DType::kResource : type.dtype; }

void ReadRef(KernelContext& c) { c.SetOutput(0, c.Lookup<Variable>(0)->Read(c.handle(0))); }

void ShowInputs(KernelContext& c) {
  for (int index = 0; index < c.num_outputs(); ++index) c.SetOutput(index, c.input(index));
}

std::string SenderOf(const Node& node) {
  return IsTransfer(node) && node.inputs.empty() ? node.attrs.String("send_device") : "";
}

class Planner {
 public:
  Planner(Graph& graph, const OpRegistry& ops, FunctionRuntime* functions, bool shows_free_nodes,
          Draft& draft)
      : graph_(graph), ops_(ops), functions_(functions), shows_free_nodes_(shows_free_nodes), draft_(draft) {}

  void Run() {
    types_ = CheckGraph(graph_, ops_);
    frames_ = FindFrames(graph_);
    AddLoopNodes(graph_, frames_);
    planned_.resize(graph_.size());
    for (const Frame& frame : frames_.list) {
      draft_.blocks.push_back({.name_hash = WireHash(frame.name), .parent = frame.parent});
    }
    loops_.resize(frames_.list.size());

    // A NextIteration's value is read before it is written, so it is declared first and written last.
    std::vector<Node*> order = TopologicalOrder(graph_);
    const auto back_edges = std::stable_partition(order.begin(), order.end(),
                                                  [](Node* node) { return !IsOp(*node, "NextIteration"); });
    std::for_each(back_edges, order.end(), [&](Node* node) { DeclareNextIteration(*node); });
    for (Node* node : order) {
      node_ = node;
      block_ = frames_.of_inputs[node->id];
      InContext([&] { planned_[node->id] = PlanNode(); }, *node);
    }
  }

 private:
  PlannedNode PlanNode() {
    const Node& node = *node_;
    if (node.op == kLoopOp) return PlanLoop();
    if (node.op == "_Arg") return PlanArgumentNode();
    const Signature& signature = *ops_.FindSignature(node.op);
    std::vector<int> controls;
    for (const Node* control : node.controls) Append(controls, Done(*control));
    Tidy(controls);
    if (signature.traits.constant) {
      const int value = Constant(node.attrs.TensorValue("value"));
      ShowFreeNode({value}, controls);
      return {{{value, controls}}, controls};
    }
    if (IsOp(node, "Merge")) return PlanMerge(controls);

    std::vector<Source> inputs = ReadInputs(controls);
    std::vector<int> conditions = std::move(controls);
    std::vector<int> values;
    for (const Source& input : inputs) {
      values.push_back(input.value);
      Append(conditions, input.conditions);
    }
    Tidy(conditions);

    if (signature.traits.identity) {
      ShowFreeNode(values, conditions);
      return PlanAlias(values, std::move(conditions));
    }
    if (node.op == "ControlTrigger") return {.instruction = Emit(Opcode::kGate, {}, conditions, false)};
    if (IsSwitch(node)) return WithOutputs(Emit(Opcode::kSwitch, values, conditions), true);
    if (IsOp(node, "Enter")) return PlanEnter({values[0], conditions});
    if (IsOp(node, "Exit")) return PlanExit({values[0], conditions});
    if (IsOp(node, "NextIteration")) return PlanNextIteration({values[0], conditions});
    if (node.op == "_Retval") return PlanResultNode({values[0], conditions});
    if (IsTransfer(node)) return PlanTransfer(signature, values, conditions);
    return WithOutputs(EmitKernel(signature, values, conditions), false);
  }

  const NodeTypes& types() const { return types_[node_->id]; }
  const Device& device() const { return draft_.plan.device->Named(node_->device); }
  const Source& SourceOf(Endpoint input) const { return planned_[input.node->id].outputs[input.port]; }

  bool NeedsRead(size_t index) const {
    const Endpoint input = node_->inputs[index];
    return types_[input.node->id].outputs[input.port].is_ref && !types().inputs[index].is_ref;
  }

  // As in TensorFlow, a ref is read only once all else that its consumer waits for has happened.
  std::vector<Source> ReadInputs(const std::vector<int>& controls) {
    std::vector<Source> inputs;
    bool has_ref = false;
    for (size_t index = 0; index < node_->inputs.size(); ++index) {
      inputs.push_back(SourceOf(node_->inputs[index]));
      has_ref |= NeedsRead(index);
    }
    if (!has_ref) return inputs;
    std::vector<int> everything = controls;
    for (const Source& input : inputs) {
      everything.push_back(input.value);
      Append(everything, input.conditions);
    }
    Tidy(everything);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (NeedsRead(index))
        inputs[index] = Read({inputs[index].value, everything}, types().inputs[index].dtype);
    }
    return inputs;
  }

  Source Read(const Source& ref, DType dtype) {
    const int read = Emit(Opcode::kKernel, {ref.value}, ref.conditions);
    SetKernel(read, MakeFunctionKernel(ReadRef));
    return {AddOutput(read, dtype, false)};
  }

  void ShowFreeNode(const std::vector<int>& values, const std::vector<int>& conditions) {
    if (!shows_free_nodes_) return;
    const int show = Emit(Opcode::kKernel, values, conditions);
    SetKernel(show, MakeFunctionKernel(ShowInputs));
    WithOutputs(show, false);
  }

  PlannedNode PlanAlias(const std::vector<int>& values, std::vector<int> conditions) {
    if (values.size() > 1) {
      Append(conditions, values);
      Tidy(conditions);
    }
    PlannedNode alias{.done = conditions};
    for (const int value : values) alias.outputs.push_back({value, conditions});
    if (values.size() == 1) alias.done.push_back(values[0]);
    return alias;
  }

  PlannedNode PlanMerge(const std::vector<int>& controls) {
    Require(!node_->inputs.empty(), "it needs at least one input");
    std::vector<int> values;
    bool may_be_dead = true;
    for (size_t index = 0; index < node_->inputs.size(); ++index) {
      const Source& input = SourceOf(node_->inputs[index]);
      values.push_back(Materialize(NeedsRead(index) ? Read(input, types().inputs[index].dtype) : input));
      may_be_dead &= draft_.values[values.back()].may_be_dead;
    }
    const int merge = Emit(Opcode::kMerge, values, controls, false);
    for (const int value : values) {
      if (const auto readers = back_edge_readers_.find(value); readers != back_edge_readers_.end()) {
        readers->second.push_back(merge);
      }
    }
    PlannedNode planned = WithOutputs(merge, may_be_dead);
    return {planned.outputs, {planned.outputs[1].value}};
  }

  // A loop constant is read from its slot in the outer frame, which the loop keeps alive.
  PlannedNode PlanEnter(const Source& input) {
    const int inner = frames_.of_outputs[node_->id];
    DraftInstruction& loop = loops_[inner];
    if (!node_->attrs.Bool("is_constant")) {
      const int value = AddOwnValue(Carried(types().outputs[0]), inner);
      loop.after.push_back(Move(input, value));
      return {{{value}}, {value}};
    }
    loop.held.push_back(input.value);
    for (const int condition : input.conditions) {
      (draft_.values[condition].may_be_dead ? loop.held : loop.conditions).push_back(condition);
    }
    return PlanAlias({input.value}, input.conditions);
  }

  PlannedNode PlanLoop() {
    const int inner = frames_.of_outputs[node_->id];
    const int index = Emit(Opcode::kLoop, {}, loops_[inner].conditions, false);
    DraftInstruction& loop = draft_.instructions[index];
    loop.code.argument = inner;
    loop.after = std::move(loops_[inner].after);
    loop.held = std::move(loops_[inner].held);
    return {.instruction = index};
  }

  PlannedNode PlanExit(const Source& input) {
    const int value = AddOwnValue(Carried(types().outputs[0]), frames_.of_outputs[node_->id]);
    draft_.values[value].producer = planned_[frames_.list[block_].loop->id].instruction;
    Move(input, value);
    return {{{value}}, {value}};
  }

  void DeclareNextIteration(const Node& node) {
    const int block = frames_.of_inputs[node.id];
    const int value = AddOwnValue(Carried(types_[node.id].outputs[0]), block);
    draft_.blocks[block].next_iteration_values.push_back(value);
    back_edge_readers_[value];
    planned_[node.id].outputs = {{value}};
  }

  PlannedNode PlanNextIteration(const Source& input) {
    const int value = planned_[node_->id].outputs[0].value;
    const int move = Move(input, value);
    draft_.instructions[move].after = back_edge_readers_[value];
    return {};
  }

  template <class Entry>
  Entry& EntryAtIndex(std::vector<Entry>& entries) {
    const int64_t index = node_->attrs.Int("index");
    Require(block_ == 0, "it is inside a loop; feed and fetch only tensors outside loops");
    Require(index >= 0 && index < std::max(graph_.size(), kMostPrunedArguments), "its index ", index,
            " is out of range");
    entries.resize(std::max<size_t>(entries.size(), index + 1));
    Require(entries[index].name.empty(), "its index ", index, " is taken by '", entries[index].name, "'");
    entries[index].name = node_->name;
    return entries[index];
  }

  PlannedNode PlanArgumentNode() {
    PlanArgument& argument = EntryAtIndex(draft_.plan.arguments);
    argument.dtype = types().outputs[0].dtype;
    argument.slot = AddOwnValue(argument.dtype, block_);
    draft_.values[argument.slot].may_be_dead = false;
    return {{{argument.slot}}};
  }

  PlannedNode PlanResultNode(const Source& input) {
    const int value = AddOwnValue(draft_.values[input.value].dtype, block_);
    draft_.values[value].is_result = true;
    EntryAtIndex(draft_.plan.results).slot = value;
    return {.instruction = Move(input, value)};
  }

  // A send or a receive runs even when it is dead, because the other task waits to hear of that.
  PlannedNode PlanTransfer(const Signature& signature, const std::vector<int>& values,
                           const std::vector<int>& conditions) {
    if (!values.empty()) {
      const int value = Materialize({values[0], conditions});
      return {.done = {value}, .instruction = EmitKernel(signature, {value}, {}, false)};
    }
    const int receive = EmitKernel(signature, {}, conditions, false);
    draft_.instructions[receive].code.may_yield_dead = true;
    return PlanAlias({AddOutput(receive, types().outputs[0].dtype, true)}, conditions);
  }

  // A value that is dead whenever one of the source's conditions is.
  int Materialize(const Source& source) {
    if (source.conditions.empty()) return source.value;
    const int move = Emit(Opcode::kMove, {source.value}, source.conditions);
    return AddOutput(move, draft_.values[source.value].dtype, false);
  }

  int Move(const Source& from, int to) {
    const int move = Emit(Opcode::kMove, {from.value}, from.conditions);
    draft_.instructions[move].outputs = {to};
    return move;
  }

  int EmitKernel(const Signature& signature, const std::vector<int>& inputs,
                 const std::vector<int>& conditions, bool may_skip = true) {
    KernelSetup setup{node_->name,     node_->op, node_->attrs, types().inputs,
                      types().outputs, {},        device(),     functions_};
    for (const int input : inputs) {
      const int constant = draft_.values[input].constant;
      setup.constant_inputs.push_back(constant != kNone ? &draft_.plan.constants[constant] : nullptr);
    }
    std::unique_ptr<Kernel> kernel = ops_.MakeKernel(setup);
    const bool is_async = dynamic_cast<const AsyncKernel*>(kernel.get()) != nullptr;
    const int index = Emit(is_async ? Opcode::kAsyncKernel : Opcode::kKernel, inputs, conditions, may_skip);
    SetKernel(index, std::move(kernel));
    const auto is_state = [](PortType type) { return Carried(type) == DType::kResource; };
    DraftInstruction& instruction = draft_.instructions[index];
    instruction.op = signature.traits;
    instruction.may_run_early =
        !is_async && !signature.is_stateful && std::ranges::none_of(types().inputs, is_state);
    const bool is_pure = instruction.may_run_early && !signature.traits.hides_state;
    instruction.has_effects = is_async || !(is_pure || signature.traits.reads_state);
    return index;
  }

  void SetKernel(int instruction, std::unique_ptr<Kernel> kernel) {
    draft_.instructions[instruction].code.kernel = kernel.get();
    draft_.plan.kernels.push_back(std::move(kernel));
  }

  int Emit(Opcode opcode, std::vector<int> inputs, std::vector<int> conditions, bool may_skip = true) {
    const auto any_dead = [&](const std::vector<int>& values) {
      return std::any_of(values.begin(), values.end(), [&](int id) { return draft_.values[id].may_be_dead; });
    };
    const bool checks_liveness = may_skip && (any_dead(inputs) || any_dead(conditions));
    const int index = std::ssize(draft_.instructions);
    draft_.blocks[block_].instructions.push_back(index);
    draft_.instructions.push_back(
        {.code = {.opcode = opcode, .checks_liveness = checks_liveness},
         .info = {node_->name, node_->op, static_cast<uint32_t>(block_), &device(), {}, SenderOf(*node_)},
         .inputs = std::move(inputs),
         .conditions = std::move(conditions)});
    return index;
  }

  PlannedNode WithOutputs(int instruction, bool may_be_dead) {
    PlannedNode planned{.instruction = instruction};
    for (PortType type : types().outputs) {
      planned.outputs.push_back({AddOutput(instruction, Carried(type), may_be_dead)});
    }
    return planned;
  }

  int AddValue(DraftValue value) {
    draft_.values.push_back(value);
    return static_cast<int>(draft_.values.size()) - 1;
  }

  int AddOwnValue(DType dtype, int block) {
    return AddValue({.dtype = dtype, .block = block, .may_be_dead = true, .needs_own_slot = true});
  }

  int AddProduct(int instruction, DType dtype, bool may_be_dead) {
    const DraftInstruction& producer = draft_.instructions[instruction];
    return AddValue({.dtype = dtype,
                     .block = static_cast<int>(producer.info.block),
                     .producer = instruction,
                     .may_be_dead = may_be_dead || producer.code.checks_liveness});
  }

  int AddOutput(int instruction, DType dtype, bool may_be_dead) {
    return draft_.instructions[instruction].outputs.emplace_back(AddProduct(instruction, dtype, may_be_dead));
  }

  int Token(int instruction) {
    int& token = draft_.instructions[instruction].token;
    if (token == kNone) token = AddProduct(instruction, DType::kBool, false);
    return token;
  }

  std::vector<int> Done(const Node& node) {
    if (node.op == kLoopOp) return {};
    const PlannedNode& planned = planned_[node.id];
    std::vector<int> done = planned.done;
    if (planned.instruction != kNone) done.push_back(Token(planned.instruction));
    return done;
  }

  void Tidy(std::vector<int>& conditions) {
    std::erase_if(conditions, [&](int id) {
      return draft_.values[id].producer == kNone && !draft_.values[id].may_be_dead;
    });
    std::sort(conditions.begin(), conditions.end());
    conditions.erase(std::unique(conditions.begin(), conditions.end()), conditions.end());
    if (conditions.size() > kMaxConditions) conditions = {Token(Emit(Opcode::kGate, {}, conditions))};
  }

  // Equal small constants share a slot, which keeps a plan of many small ops in cache.
  int Constant(const Tensor& value) {
    Require(value.dtype() == types().outputs[0].dtype, "its value is ", value, " but its dtype is ",
            types().outputs[0].dtype);
    int unshared = kNone;
    int* id = &unshared;
    if (value.is_inline()) {
      const std::string_view bytes(static_cast<const char*>(value.raw()), value.byte_size());
      id = &small_constants_.try_emplace(Cat(value, bytes), kNone).first->second;
    }
    if (*id == kNone) {
      *id = AddValue({.dtype = value.dtype(), .constant = static_cast<int>(draft_.plan.constants.size())});
      draft_.plan.constants.push_back(value);
    }
    return *id;
  }

  Graph& graph_;
  const OpRegistry& ops_;
  FunctionRuntime* functions_;
  bool shows_free_nodes_;
  Draft& draft_;
  std::vector<NodeTypes> types_;  // By node id.
  Frames frames_;
  std::vector<PlannedNode> planned_;     // By node id.
  std::vector<DraftInstruction> loops_;  // By frame: what its Enters ask of its kLoop.
  absl::flat_hash_map<int, std::vector<int>> back_edge_readers_;
  absl::flat_hash_map<std::string, int> small_constants_;
  const Node* node_ = nullptr;
  int block_ = 0;
};

}  // namespace

Draft DraftPlan(Graph graph, const OpRegistry& ops, std::shared_ptr<const Device> device,
                FunctionRuntime* functions, bool shows_free_nodes) {
  Draft draft;
  draft.plan.device = std::move(device);
  Planner(graph, ops, functions, shows_free_nodes, draft).Run();
  for (size_t index = 0; index < draft.plan.results.size(); ++index) {
    Require(!draft.plan.results[index].name.empty(), "no _Retval node has the index ", index);
  }
  FreeTensorsEarly(draft);
  return draft;
}

}  // namespace runnel
