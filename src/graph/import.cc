#include "graph/import.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>

#include "base/error.h"
#include "base/hash.h"
#include "graph/attr_key.h"

namespace runnel {
namespace {

FunctionAttr Substitute(FunctionAttr function, const Attrs& bindings);

Attrs Substitute(const Attrs& attrs, const Attrs& bindings) {
  Attrs result;
  for (const auto& [name, value] : attrs.entries()) {
    Attr bound = value;
    if (const auto* placeholder = std::get_if<AttrPlaceholder>(&value)) {
      const Attr* binding = bindings.Find(placeholder->name);
      Require(binding != nullptr, "the call does not set the function's attribute '", placeholder->name, "'");
      bound = *binding;
    } else if (auto* function = std::get_if<FunctionAttr>(&bound)) {
      *function = Substitute(*function, bindings);
    } else if (auto* list = std::get_if<AttrList>(&bound)) {
      for (FunctionAttr& item : list->functions) item = Substitute(item, bindings);
    }
    result.Set(name, std::move(bound));
  }
  return result;
}

FunctionAttr Substitute(FunctionAttr function, const Attrs& bindings) {
  if (function.attrs) function.attrs = std::make_shared<Attrs>(Substitute(*function.attrs, bindings));
  return function;
}

Attrs Bindings(const FunctionSpec& spec, const FunctionAttr& function) {
  Attrs bindings = function.attrs ? *function.attrs : Attrs();
  FillDefaults(spec.signature, bindings);
  return bindings;
}

std::vector<DType> DTypes(const std::vector<ArgSpec>& args, const Attrs& attrs) {
  std::vector<DType> dtypes;
  for (PortType type : PortTypes(args, attrs)) dtypes.push_back(type.dtype);
  return dtypes;
}

// Copies nodes into a graph as they are asked for, and then what they need in turn.
class Importer {
 public:
  // `bindings` is set for a function body, which names its tensors in another way.
  Importer(Graph& graph, const std::vector<NodeSpec>& specs, const SignatureSource& ops,
           std::string_view prefix = "", const Attrs* bindings = nullptr)
      : graph_(graph), specs_(specs), ops_(ops), prefix_(prefix), bindings_(bindings) {
    entries_.reserve(specs.size());
    for (const NodeSpec& spec : specs) {
      Require(entries_.try_emplace(ToAbsl(spec.name), Entry{&spec}).second, "two nodes are named '",
              spec.name, "'; give each its own name");
    }
  }

  const Signature* SignatureOf(const std::string& op) const {
    if (const Signature* signature = ops_.FindSignature(op)) return signature;
    if (!graph_.library) return nullptr;
    const auto found = graph_.library->find(op);
    return found != graph_.library->end() ? &found->second.signature : nullptr;
  }

  void AddArgument(std::string_view name, std::vector<Endpoint> values) {
    arguments_[ToAbsl(name)] = std::move(values);
  }

  void AddFeed(std::string_view tensor, Node* argument) {
    const TensorName name = ParseTensorName(tensor);
    Entry& entry = Find(name.node);
    Require(feeds_.try_emplace({entry.spec, name.port}, argument).second, "tensor '", tensor,
            "' is fed twice; feed it once");
    // A fed placeholder must not run even when a control edge leaves it.
    if (name.port == 0 && ops_.TraitsOf(entry.spec->op).placeholder) entry.node = argument;
  }

  Node* NodeNamed(std::string_view name) {
    if (const auto argument = arguments_.find(ToAbsl(name));
        argument != arguments_.end() && !argument->second.empty()) {
      return argument->second[0].node;
    }
    return Copy(Find(name));
  }

  // A name in a function body may stand for a whole list.
  void AppendTensors(std::string_view name, std::vector<Endpoint>& tensors) {
    if (bindings_ == nullptr) {
      tensors.push_back(GraphTensor(name));
      return;
    }
    std::vector<Endpoint> list;
    const std::string_view head = NextPart(name);
    if (const auto argument = arguments_.find(ToAbsl(head)); argument != arguments_.end()) {
      list = argument->second;
    } else {
      Entry& entry = Find(head);
      Node* node = Copy(entry);
      if (entry.signature == nullptr) {
        // Its ports cannot be numbered, but it will be refused if it is needed.
        tensors.push_back({node, 0});
        return;
      }
      list = NamedOutput(entry, NextPart(name));
    }
    if (name.empty()) {
      tensors.insert(tensors.end(), list.begin(), list.end());
      return;
    }
    size_t index = 0;
    Require(absl::SimpleAtoi(ToAbsl(name), &index) && index < list.size(), "'", head, "' has no element ",
            name);
    tensors.push_back(list[index]);
  }

  Endpoint GraphTensor(std::string_view tensor) {
    const TensorName name = ParseTensorName(tensor);
    Entry& entry = Find(name.node);
    const auto fed = feeds_.find({entry.spec, name.port});
    return fed != feeds_.end() ? Endpoint{fed->second, 0} : Endpoint{Copy(entry), name.port};
  }

  void ConnectAll() {
    while (!unconnected_.empty()) {
      const Entry& entry = *unconnected_.back();
      unconnected_.pop_back();
      for (const std::string_view input : entry.spec->inputs) {
        const Status status = Capture([&] {
          if (input.starts_with('^')) {
            entry.node->controls.push_back(NodeNamed(input.substr(1)));
          } else {
            AppendTensors(input, entry.node->inputs);
          }
        });
        Require(status.ok(), *entry.node, " has the bad input '", input, "': ", status.message());
      }
    }
  }

 private:
  struct Entry {
    const NodeSpec* spec;
    Node* node = nullptr;
    const Signature* signature = nullptr;
    // The attributes that size the outputs, when the node became a call.
    std::shared_ptr<const Attrs> call_attrs;
  };

  static std::string_view NextPart(std::string_view& name) {
    const std::string_view part = name.substr(0, name.find(':'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    return part;
  }

  Entry& Find(std::string_view name) {
    const auto found = entries_.find(ToAbsl(name));
    if (found != entries_.end()) return found->second;
    std::vector<std::string_view> known;
    known.reserve(specs_.size());
    for (const NodeSpec& spec : specs_) known.push_back(spec.name);
    throw NotFound("the graph has no node named '", name, "'; ", SuggestNames(name, known));
  }

  Node* Copy(Entry& entry) {
    if (entry.node != nullptr) return entry.node;
    const NodeSpec& spec = *entry.spec;
    Node& node = *graph_.Add(Cat(prefix_, spec.name), spec.op);
    node.device = spec.device;
    entry.node = &node;
    entry.signature = SignatureOf(spec.op);
    InContext(
        [&] {
          node.attrs = bindings_ != nullptr ? Substitute(spec.attrs, *bindings_) : spec.attrs;
          if (entry.signature == nullptr) return;
          FillDefaults(*entry.signature, node.attrs);
          if (ops_.FindSignature(spec.op) == nullptr) TurnIntoCall(entry);
        },
        node);
    unconnected_.push_back(&entry);
    return &node;
  }

  void TurnIntoCall(Entry& entry) const {
    Node& node = *entry.node;
    entry.call_attrs = std::make_shared<Attrs>(node.attrs);
    node.attrs = {{"f", FunctionAttr{node.op, entry.call_attrs}},
                  {"Tin", AttrList{.types = DTypes(entry.signature->inputs, node.attrs)}},
                  {"Tout", AttrList{.types = DTypes(entry.signature->outputs, node.attrs)}}};
    node.op = entry.signature->is_stateful ? "StatefulPartitionedCall" : "PartitionedCall";
    if (const Signature* call = ops_.FindSignature(node.op)) FillDefaults(*call, node.attrs);
  }

  static std::vector<Endpoint> NamedOutput(const Entry& entry, std::string_view output) {
    int first = 0;
    for (const ArgSpec& arg : entry.signature->outputs) {
      const int length = ArgLength(arg, entry.call_attrs ? *entry.call_attrs : entry.node->attrs);
      if (arg.name == output) {
        std::vector<Endpoint> list(length, {entry.node, first});
        for (int index = 0; index < length; ++index) list[index].port += index;
        return list;
      }
      first += length;
    }
    throw InvalidArgument(*entry.node, " has no output named '", output, "'");
  }

  Graph& graph_;
  const std::vector<NodeSpec>& specs_;
  const SignatureSource& ops_;
  std::string_view prefix_;
  const Attrs* bindings_;
  absl::flat_hash_map<absl::string_view, Entry> entries_;
  absl::flat_hash_map<absl::string_view, std::vector<Endpoint>> arguments_;
  absl::flat_hash_map<std::pair<const NodeSpec*, int>, Node*> feeds_;
  std::vector<const Entry*> unconnected_;
};

Node* AddArgument(Graph& graph, std::string name, int64_t index, DType dtype) {
  return graph.Add(std::move(name), "_Arg", {}, {{"T", dtype}, {"index", index}});
}

// Functions from before control outputs existed count on every stateful node being run.
std::vector<Node*> Effects(const FunctionSpec& spec, Importer& importer) {
  std::vector<Node*> effects;
  effects.reserve(spec.control_returns.size());
  for (const auto& entry : spec.control_returns) effects.push_back(importer.NodeNamed(entry.second));
  if (!effects.empty()) return effects;
  for (const NodeSpec& node : spec.nodes) {
    const Signature* signature = importer.SignatureOf(node.op);
    if (signature != nullptr ? signature->is_stateful : spec.signature.is_stateful) {
      effects.push_back(importer.NodeNamed(node.name));
    }
  }
  return effects;
}

}  // namespace

TensorName ParseTensorName(std::string_view name) {
  const size_t colon = name.rfind(':');
  int port = 0;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(ToAbsl(name.substr(colon + 1)), &port) ||
      port < 0) {
    return {name, 0};
  }
  return {name.substr(0, colon), port};
}

const FunctionSpec& FindFunction(const FunctionLibrary* library, std::string_view name) {
  if (library != nullptr) {
    if (const auto found = library->find(name); found != library->end()) return found->second;
  }
  throw NotFound("the graph's library has no function '", name, "'; export the graph with its functions");
}

Graph ImportGraph(const GraphSpec& spec, const GraphInterface& interface, const SignatureSource& ops) {
  Graph graph;
  graph.library = spec.library;
  Importer importer(graph, spec.nodes, ops);
  int64_t index = 0;
  for (const Feed& feed : interface.feeds) {
    importer.AddFeed(feed.tensor, AddArgument(graph, feed.tensor, index++, feed.dtype));
  }
  index = 0;
  for (const std::string& fetch : interface.fetches) {
    graph.targets.push_back(graph.Add(fetch, "_Retval", {importer.GraphTensor(fetch)}, {{"index", index++}}));
  }
  for (const std::string& target : interface.targets) {
    graph.targets.push_back(importer.NodeNamed(ParseTensorName(target).node));
  }
  importer.ConnectAll();
  return graph;
}

Graph ImportPartition(const GraphSpec& spec, const SignatureSource& ops) {
  Graph graph;
  graph.library = spec.library;
  Importer importer(graph, spec.nodes, ops);
  for (const NodeSpec& node : spec.nodes) importer.NodeNamed(node.name);
  importer.ConnectAll();
  graph.targets = graph.nodes();
  return graph;
}

FunctionBody AddFunctionBody(Graph& graph, const FunctionAttr& function, std::string_view prefix,
                             const std::vector<Endpoint>& arguments, const SignatureSource& ops) {
  const FunctionSpec& spec = FindFunction(graph.library.get(), function.name);
  const Attrs bindings = Bindings(spec, function);
  const size_t expected = PortTypes(spec.signature.inputs, bindings).size();
  Require(arguments.size() == expected, "function '", function.name, "' takes ", expected,
          " arguments but is given ", arguments.size());

  Importer importer(graph, spec.nodes, ops, prefix, &bindings);
  auto next = arguments.begin();
  for (const ArgSpec& arg : spec.signature.inputs) {
    const auto end = next + ArgLength(arg, bindings);
    importer.AddArgument(arg.name, {next, end});
    next = end;
  }
  FunctionBody body;
  body.result_types = DTypes(spec.signature.outputs, bindings);
  for (const ArgSpec& output : spec.signature.outputs) {
    const auto returned = spec.returns.find(output.name);
    Require(returned != spec.returns.end(), "function '", function.name, "' gives no value to its output '",
            output.name, "'");
    importer.AppendTensors(returned->second, body.results);
  }
  Require(body.results.size() == body.result_types.size(), "function '", function.name, "' declares ",
          body.result_types.size(), " results but returns ", body.results.size());
  body.effects = Effects(spec, importer);
  importer.ConnectAll();
  return body;
}

Graph ImportSingleOp(const Signature& op, const Attrs& attrs, const std::vector<PortType>& inputs) {
  Graph graph;
  Node* node = graph.Add(op.name, op.name, {}, attrs);
  // State such as a random stream goes by the node's name, and belongs to one set of attributes.
  if (op.is_stateful)
    node->name +=
        Cat("_", WireHash(AttrKey(FunctionAttr{op.name, std::make_shared<Attrs>(attrs)})) % 1'000'000'000);
  for (int64_t index = 0; index < std::ssize(inputs); ++index)
    node->inputs.push_back({AddArgument(graph, Cat("input_", index), index, inputs[index].dtype)});
  graph.targets.push_back(node);
  for (int64_t index = 0; const PortType output : PortTypes(op.outputs, attrs)) {
    graph.targets.push_back(graph.Add(Cat("output_", index), "_Retval", {{node, static_cast<int>(index)}},
                                      {{"T", output.dtype}, {"index", index}}));
    ++index;
  }
  return graph;
}

Graph ImportFunction(const FunctionAttr& function, std::shared_ptr<const FunctionLibrary> library,
                     const SignatureSource& ops) {
  Graph graph;
  graph.library = std::move(library);
  const FunctionSpec& spec = FindFunction(graph.library.get(), function.name);
  std::vector<Endpoint> arguments;
  for (DType dtype : DTypes(spec.signature.inputs, Bindings(spec, function))) {
    const int64_t index = std::ssize(arguments);
    arguments.push_back({AddArgument(graph, Cat(function.name, "/argument_", index), index, dtype)});
  }
  const FunctionBody body = AddFunctionBody(graph, function, Cat(function.name, "/"), arguments, ops);
  graph.targets = body.effects;
  for (int64_t index = 0; index < std::ssize(body.results); ++index) {
    graph.targets.push_back(graph.Add(Cat(function.name, "/result_", index), "_Retval", {body.results[index]},
                                      {{"T", body.result_types[index]}, {"index", index}}));
  }
  return graph;
}

}  // namespace runnel
