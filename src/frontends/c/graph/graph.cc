#include "frontends/c/graph/graph.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <set>

#include "base/log.h"
#include "formats/graph_proto.h"
#include "graph/limits.h"
#include "graph/shapes/rule.h"
#include "ops/all_ops.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

constexpr int kMostPorts = 1 << 20;

bool IsNodeName(std::string_view name) {
  const auto is_first = [](char letter) { return absl::ascii_isalnum(letter) || letter == '.'; };
  return !name.empty() && is_first(name[0]) && std::ranges::all_of(name, [&](char letter) {
    return is_first(letter) || std::string_view("_/>-").find(letter) != std::string_view::npos;
  });
}

template <class Kind>
bool Holds(const Attrs& attrs, std::string_view name) {
  return std::get_if<Kind>(attrs.Find(name)) != nullptr;
}

bool HasOpaqueAttr(const Signature& signature, const Attrs& attrs) {
  return std::ranges::any_of(signature.attrs,
                             [&](const AttrSpec& spec) { return Holds<OpaqueAttr>(attrs, spec.name); });
}

// A placeholder gets its value when the function that the node becomes part of is called.
void CheckBoundAttrs(const Signature& signature, const Attrs& attrs) {
  const auto is_open = [&](const AttrSpec& spec) { return Holds<AttrPlaceholder>(attrs, spec.name); };
  if (std::ranges::none_of(signature.attrs, is_open)) return CheckAttrs(signature, attrs);
  Signature bound = signature;
  std::erase_if(bound.attrs, is_open);
  CheckAttrs(bound, attrs);
}

void CheckEdge(TF_Output source, const TF_Operation& consumer, size_t input) {
  if (source.oper->signature == nullptr || consumer.signature == nullptr) return;
  const PortType given = source.oper->outputs[source.index];
  const PortType wanted = consumer.inputs[input];
  Require(given.dtype == wanted.dtype, "it takes ", wanted.dtype, " as input ", input, " but ",
          *source.oper->node, " gives ", given.dtype);
  Require(given.is_ref || !wanted.is_ref, "it takes a variable as input ", input, " but ", *source.oper->node,
          " gives a plain value");
}

void CheckEdges(const TF_Operation& consumer, const std::vector<TF_Output>& inputs,
                const std::vector<TF_Operation*>& controls) {
  InContext(
      [&] {
        Require(consumer.signature == nullptr || inputs.size() == consumer.inputs.size(), "it has ",
                inputs.size(), " inputs but takes ", consumer.inputs.size());
        for (size_t input = 0; input < inputs.size(); ++input) {
          consumer.graph->Own(inputs[input]);
          CheckEdge(inputs[input], consumer, input);
        }
        for (const TF_Operation* control : controls) consumer.graph->Own(control);
      },
      *consumer.node);
}

// Where Runnel knows one end of an edge only, that tells the type of the other.
void LearnPorts(TF_Output source, TF_Operation& consumer, size_t input) {
  std::vector<PortType>& outputs = source.oper->outputs;
  if (source.index >= std::ssize(outputs)) outputs.resize(source.index + 1);
  if (consumer.signature == nullptr) {
    consumer.inputs[input].dtype = outputs[source.index].dtype;
  } else if (source.oper->signature == nullptr) {
    outputs[source.index].dtype = consumer.inputs[input].dtype;
  }
}

bool SamePorts(const std::vector<PortType>& a, const std::vector<PortType>& b) {
  return std::ranges::equal(a, b, {}, &PortType::dtype, &PortType::dtype);
}

}  // namespace

GraphSpec TF_Graph::Since(Mark mark) const {
  GraphSpec spec{.producer_version = producer_version};
  spec.nodes.reserve(operations_.size() - mark.operations);
  for (size_t id = mark.operations; id < operations_.size(); ++id)
    spec.nodes.push_back(SpecOf(*operations_[id].node));
  if (mark.functions == functions_.size()) return spec;
  auto library = std::make_shared<FunctionLibrary>();
  for (size_t index = mark.functions; index < functions_.size(); ++index)
    library->emplace(functions_[index].signature.name, functions_[index]);
  spec.library = std::move(library);
  return spec;
}

void TF_Graph::RollBack(Mark mark) {
  const auto is_new = [&](const TF_Operation* it) {
    return static_cast<size_t>(it->node->id) >= mark.operations;
  };
  for (size_t id = 0; id < mark.operations; ++id) {
    std::erase_if(operations_[id].consumers, [&](TF_Input use) { return is_new(use.oper); });
    std::erase_if(operations_[id].control_consumers, is_new);
  }
  for (size_t id = mark.operations; id < operations_.size(); ++id) by_name_.erase(operations_[id].node->name);
  while (operations_.size() > mark.operations) operations_.pop_back();
  std::vector<bool> kept(mark.operations, true);
  kept.resize(nodes_.size(), false);
  nodes_.Keep(kept);
  for (; functions_.size() > mark.functions; functions_.pop_back())
    functions_by_name_.erase(functions_.back().signature.name);
  if (inferred_ > mark.operations) shapes_.reset();
}

TF_Operation* TF_Graph::Find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

bool TF_Graph::IsNameTaken(const std::string& name) const {
  const std::string scope = name + '/';
  const auto inside = by_name_.lower_bound(scope);
  return by_name_.contains(name) || (inside != by_name_.end() && inside->first.starts_with(scope));
}

TF_Operation& TF_Graph::Own(const TF_Operation* operation) const {
  const Node& node = *Need(operation, "an operation").node;
  Require(operation->graph == this, node, " belongs to another graph");
  return const_cast<TF_Operation&>(*operation);
}

Endpoint TF_Graph::Own(TF_Output output) const {
  const TF_Operation& source = Own(output.oper);
  if (output.index < 0 ||
      output.index >= (source.signature != nullptr ? std::ssize(source.outputs) : kMostPorts))
    throw OutOfRange(*source.node, " has no output ", output.index, "; it has ", source.outputs.size());
  return {source.node, output.index};
}

TF_Operation& TF_Graph::Declare(NodeSpec spec) {
  Require(IsNodeName(spec.name), "'", spec.name,
          "' cannot name a node; start with a letter, a digit or '.', and go on with those and _ / > -");
  Require(Find(spec.name) == nullptr, "the graph already has a node named '", spec.name,
          "'; give each its own name");
  CheckNodeCount(operations_.size() + 1);
  Node* node = nodes_.Add(std::move(spec.name), std::move(spec.op), {}, std::move(spec.attrs));
  node->device = std::move(spec.device);
  TF_Operation& operation = operations_.emplace_back(TF_Operation{this, node});
  by_name_.emplace(node->name, &operation);
  const Signature* signature = FindSignature(node->op);
  if (signature == nullptr || HasOpaqueAttr(*signature, node->attrs)) return operation;
  InContext(
      [&] {
        FillDefaults(*signature, node->attrs);
        CheckBoundAttrs(*signature, node->attrs);
        operation.inputs = PortTypes(signature->inputs, node->attrs);
        operation.outputs = PortTypes(signature->outputs, node->attrs);
      },
      *node);
  operation.signature = signature;
  return operation;
}

void TF_Graph::Connect(TF_Operation& operation, const std::vector<TF_Output>& inputs,
                       const std::vector<TF_Operation*>& controls) {
  CheckEdges(operation, inputs, controls);
  if (operation.signature == nullptr) operation.inputs.resize(inputs.size());
  for (int input = 0; input < std::ssize(inputs); ++input) {
    operation.node->inputs.push_back(Own(inputs[input]));
    inputs[input].oper->consumers.push_back({&operation, input});
    LearnPorts(inputs[input], operation, input);
  }
  for (std::set<const TF_Operation*> seen; TF_Operation * control : controls) {
    if (!seen.insert(control).second) continue;
    operation.node->controls.push_back(control->node);
    control->control_consumers.push_back(&operation);
  }
}

void TF_Graph::Disconnect(TF_Operation& operation) {
  for (const Endpoint input : std::exchange(operation.node->inputs, {}))
    std::erase_if(operations_[input.node->id].consumers,
                  [&](TF_Input use) { return use.oper == &operation; });
  for (const Node* control : std::exchange(operation.node->controls, {}))
    std::erase(operations_[control->id].control_consumers, &operation);
}

void TF_Graph::Reconnect(TF_Operation& operation, const std::vector<TF_Output>& inputs,
                         const std::vector<TF_Operation*>& controls) {
  CheckEdges(operation, inputs, controls);
  Disconnect(operation);
  Connect(operation, inputs, controls);
  NoteChange(operation);
}

void TF_Graph::ReplaceAttrs(TF_Operation& operation, Attrs attrs) {
  if (const Signature* signature = operation.signature) {
    FillDefaults(*signature, attrs);
    CheckBoundAttrs(*signature, attrs);
    Require(SamePorts(PortTypes(signature->inputs, attrs), operation.inputs) &&
                SamePorts(PortTypes(signature->outputs, attrs), operation.outputs),
            "that would change the inputs or outputs of ", *operation.node, "; add a new node instead");
  }
  operation.node->attrs = std::move(attrs);
  NoteChange(operation);
}

void TF_Graph::NoteChange(const TF_Operation& operation) {
  const auto id = static_cast<size_t>(operation.node->id);
  if (id < inferred_) shapes_.reset();
  if (id < operations_in_sessions)
    LogWarning(
        Cat(*operation.node, " was changed after a session ran; only a new session will see the change"));
}

const Signature* TF_Graph::FindSignature(std::string_view op) const {
  if (const Signature* signature = AllOps().FindSignature(op)) return signature;
  const auto found = functions_by_name_.find(op);
  return found != functions_by_name_.end() ? &found->second->signature : nullptr;
}

const Signature& TF_Graph::SignatureOf(std::string_view op) const {
  if (const Signature* signature = FindSignature(op)) return *signature;
  throw NotFound("Runnel has no op '", op,
                 "', nor the graph such a function; docs/reference/ops.md lists the ops");
}

void TF_Graph::AddFunction(FunctionSpec function) {
  const std::string& name = function.signature.name;
  Require(AllOps().FindSignature(name) == nullptr, "'", name,
          "' is the name of an op; give the function another");
  if (const auto found = functions_by_name_.find(name); found != functions_by_name_.end()) {
    Require(SerializeFunction(*found->second) == SerializeFunction(function),
            "the graph already has a different function named '", name, "'; give each its own name");
    return;
  }
  const FunctionSpec& added = functions_.emplace_back(std::move(function));
  functions_by_name_.emplace(added.signature.name, &added);
}

const TensorFacts& TF_Graph::FactsOf(Endpoint value) {
  if (!shapes_) {
    shapes_.emplace(Graph(), AllOps(), ShapeAssumptions());
    inferred_ = 0;
  }
  ShapeInference& shapes = *shapes_;
  for (; inferred_ < operations_.size(); ++inferred_) {
    const TF_Operation& operation = operations_[inferred_];
    shapes.Update(*operation.node);
    // Where a GraphDef's note disagrees with its nodes, the nodes are right.
    for (int port = 0; const PartialShape& shape : operation.declared_shapes)
      Capture([&] { shapes.Refine({operation.node, port++}, shape); }).IgnoreError();
  }
  return shapes.Of(value);
}

void TF_Graph::DeclareShape(Endpoint value, const PartialShape& shape) {
  PartialShape merged =
      Declared(InContext([&] { return FactsOf(value).shape.MergedWith(shape); }, *value.node));
  if (shapes_) shapes_->Refine(value, shape);
  std::vector<PartialShape>& declared = operations_[value.node->id].declared_shapes;
  if (value.port >= std::ssize(declared)) declared.resize(value.port + 1);
  declared[value.port] = std::move(merged);
}

namespace runnel::c_api {

std::string NameOf(Endpoint value) {
  return value.port == 0 ? value.node->name : Cat(value.node->name, ":", value.port);
}

NodeSpec SpecOf(const Node& node) {
  NodeSpec spec{node.name, node.op, {}, node.attrs, node.device};
  for (const Endpoint input : node.inputs) spec.inputs.push_back(NameOf(input));
  for (const Node* control : node.controls) spec.inputs.push_back('^' + control->name);
  return spec;
}

std::vector<TF_Output> InputsOf(const TF_Operation& operation) {
  std::vector<TF_Output> inputs;
  for (const Endpoint input : operation.node->inputs) inputs.push_back(operation.graph->OutputOf(input));
  return inputs;
}

std::vector<TF_Operation*> ControlsOf(const TF_Operation& operation) {
  std::vector<TF_Operation*> controls;
  for (const Node* control : operation.node->controls)
    controls.push_back(&operation.graph->operation(control->id));
  return controls;
}

std::vector<const TF_Operation*> Ancestors(TF_Graph& graph, std::span<const TF_Output> outputs) {
  std::set<int> ids;
  std::vector<const Node*> waiting;
  for (const TF_Output output : outputs) waiting.push_back(graph.Own(output).node);
  while (!waiting.empty()) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    if (!ids.insert(node.id).second) continue;
    for (const Endpoint input : node.inputs) waiting.push_back(input.node);
    waiting.insert(waiting.end(), node.controls.begin(), node.controls.end());
  }
  std::vector<const TF_Operation*> ancestors;
  ancestors.reserve(ids.size());
  for (const int id : ids) ancestors.push_back(&graph.operation(id));
  return ancestors;
}

}  // namespace runnel::c_api
