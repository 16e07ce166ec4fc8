#include "frontends/c/graph/extract_function.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <set>

#include "frontends/c/values/attributes.h"
#include "graph/export.h"

namespace runnel::c_api {
namespace {

// An argument's name is in lower case, and starts with a letter.
std::string ArgumentName(std::string name) {
  for (char& letter : name) letter = absl::ascii_isalnum(letter) ? absl::ascii_tolower(letter) : '_';
  name.erase(name.begin(), std::ranges::find_if(name, absl::ascii_isalpha));
  return name.empty() ? "unknown" : name;
}

class FunctionExtractor {
 public:
  FunctionExtractor(TF_Graph& graph, const FunctionOutline& outline) : graph_(graph), outline_(outline) {}

  FunctionSpec Run() {
    function_.signature.name = outline_.name;
    for (const char* name : outline_.output_names)
      Require(taken_.emplace(Text(name, "an output's name")).second, "two outputs are named '", name,
              "'; give each its own name");
    for (size_t index = 0; index < outline_.outputs.size(); ++index) {
      ArgSpec& arg =
          function_.signature.outputs.emplace_back(ArgSpec{.type = TypeOf(outline_.outputs[index])});
      arg.name = outline_.output_names.empty() ? Claim(ArgumentName(outline_.outputs[index].oper->node->name))
                                               : outline_.output_names[index];
    }
    for (const TF_Output input : outline_.inputs) AddArgument(input);
    const std::vector<const TF_Operation*> body = Body();
    for (const TF_Operation* operation : body) node_names_[operation->node] = Claim(operation->node->name);
    for (const TF_Operation* operation : body) InContext([&] { AddNode(*operation); }, *operation->node);
    for (size_t index = 0; index < outline_.outputs.size(); ++index)
      function_.returns[function_.signature.outputs[index].name] =
          TensorInside(graph_.Own(outline_.outputs[index]));
    for (size_t index = 0; index < outline_.controls.size(); ++index) {
      const Node* node = graph_.Own(outline_.controls[index]).node;
      const std::string name(outline_.control_names.empty()
                                 ? node->name
                                 : Text(outline_.control_names[index], "a control output's name"));
      Require(function_.control_returns.emplace(name, NodeInside(node)).second,
              "two control outputs are named '", name, "'; give each its own name");
    }
    return std::move(function_);
  }

 private:
  std::string Claim(const std::string& wanted) {
    std::string name = wanted;
    for (int& number = next_numbers_[wanted]; !taken_.insert(name).second;) name = Cat(wanted, "_", number++);
    return name;
  }

  DType TypeOf(TF_Output output) const {
    const Endpoint value = graph_.Own(output);
    if (output.oper->signature == nullptr) throw Unimplemented("Runnel cannot run ", *value.node);
    const PortType type = output.oper->outputs[value.port];
    Require(!type.is_ref, "'", NameOf(value),
            "' refers to a variable, which cannot pass into or out of a function; use a resource variable");
    return type.dtype;
  }

  void AddArgument(TF_Output input) {
    const DType dtype = TypeOf(input);
    const Node* node = input.oper->node;
    const std::string name = Claim(ArgumentName(node->name));
    function_.signature.inputs.push_back({name, dtype});
    Require(arguments_.try_emplace({node, input.index}, name).second, "'", NameOf(graph_.Own(input)),
            "' is twice among the inputs");
    argument_of_node_.try_emplace(node, name);
  }

  std::vector<const TF_Operation*> Body() const {
    std::vector<const TF_Operation*> body;
    if (outline_.body) {
      std::set<const TF_Operation*> seen;
      for (const TF_Operation* operation : *outline_.body) {
        if (seen.insert(&graph_.Own(operation)).second) body.push_back(operation);
      }
      return body;
    }
    for (size_t id = 0; id < graph_.mark().operations; ++id) {
      const TF_Operation& operation = graph_.operation(id);
      if (!argument_of_node_.contains(operation.node)) {
        body.push_back(&operation);
      } else {
        Require(operation.outputs.size() == 1, *operation.node,
                " gives an input, and has other outputs; list the body's operations");
      }
    }
    return body;
  }

  std::string NodeInside(const Node* node) const {
    for (const auto* names : {&node_names_, &argument_of_node_}) {
      if (const auto found = names->find(node); found != names->end()) return found->second;
    }
    throw InvalidArgument(*node, " is neither in the body nor an input; add it to one");
  }

  std::string TensorInside(Endpoint value) const {
    if (const auto found = arguments_.find({value.node, value.port}); found != arguments_.end())
      return found->second;
    const auto node = node_names_.find(value.node);
    Require(node != node_names_.end(), "'", NameOf(value),
            "' comes neither from the body nor from an input; add it to one");
    if (const std::optional<std::string> port = NameOfPort(value, graph_.SignatureOf(value.node->op)))
      return Cat(node->second, ":", *port);
    throw OutOfRange(*value.node, " has no output ", value.port);
  }

  // An attribute that is a placeholder becomes one of the function's.
  void DeclarePlaceholders(const Signature& signature, const Attrs& attrs) {
    for (const AttrSpec& spec : signature.attrs) {
      const auto* placeholder = std::get_if<AttrPlaceholder>(attrs.Find(spec.name));
      if (placeholder != nullptr && FindAttrSpec(function_.signature, placeholder->name) == nullptr)
        function_.signature.attrs.push_back({placeholder->name, spec.kind});
    }
  }

  void AddNode(const TF_Operation& operation) {
    const Node& node = *operation.node;
    const Signature& signature = graph_.SignatureOf(node.op);
    NodeSpec spec{node_names_.at(&node), node.op, {}, node.attrs, node.device};
    for (const Endpoint input : node.inputs) spec.inputs.push_back(TensorInside(input));
    for (const Node* control : node.controls) spec.inputs.push_back('^' + NodeInside(control));
    function_.nodes.push_back(std::move(spec));
    function_.signature.is_stateful |= signature.is_stateful;
    DeclarePlaceholders(signature, node.attrs);
  }

  TF_Graph& graph_;
  const FunctionOutline& outline_;
  FunctionSpec function_;
  std::set<std::string> taken_;
  std::map<std::string, int> next_numbers_;
  std::map<std::pair<const Node*, int>, std::string> arguments_;
  std::map<const Node*, std::string> argument_of_node_;
  std::map<const Node*, std::string> node_names_;
};

}  // namespace

FunctionSpec ExtractFunction(TF_Graph& graph, const FunctionOutline& outline) {
  return InContext([&] { return FunctionExtractor(graph, outline).Run(); }, "function '", outline.name, "'");
}

}  // namespace runnel::c_api
