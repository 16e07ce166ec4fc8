#include "graph/export.h"

#include <absl/container/flat_hash_set.h>

#include "base/text.h"

namespace runnel {
namespace {

class LibraryPicker {
 public:
  explicit LibraryPicker(const FunctionLibrary& whole) : whole_(whole) {}

  std::shared_ptr<const FunctionLibrary> Pick(const std::vector<NodeSpec>& nodes) {
    for (const NodeSpec& node : nodes) Visit(node);
    while (!unvisited_.empty()) {
      const FunctionSpec& function = *unvisited_.back();
      unvisited_.pop_back();
      for (const NodeSpec& node : function.nodes) Visit(node);
    }
    return picked_;
  }

 private:
  void Need(const std::string& name) {
    const auto found = whole_.find(name);
    if (found != whole_.end() && picked_->insert(*found).second) unvisited_.push_back(&found->second);
  }

  void Visit(const NodeSpec& node) {
    Need(node.op);
    Visit(node.attrs);
  }

  void Visit(const FunctionAttr& function) {
    Need(function.name);
    if (function.attrs != nullptr) Visit(*function.attrs);
  }

  void Visit(const Attrs& attrs) {
    for (const auto& entry : attrs.entries()) {
      if (const auto* function = std::get_if<FunctionAttr>(&entry.second)) Visit(*function);
      if (const auto* list = std::get_if<AttrList>(&entry.second)) {
        for (const FunctionAttr& function : list->functions) Visit(function);
      }
    }
  }

  const FunctionLibrary& whole_;
  std::shared_ptr<FunctionLibrary> picked_ = std::make_shared<FunctionLibrary>();
  std::vector<const FunctionSpec*> unvisited_;
};

}  // namespace

NodeSpec TakeSpec(Node& node) {
  NodeSpec spec{node.name, std::move(node.op), {}, std::move(node.attrs), std::move(node.device)};
  for (const Endpoint input : node.inputs) {
    spec.inputs.push_back(input.port == 0 ? input.node->name : Cat(input.node->name, ":", input.port));
  }
  absl::flat_hash_set<const Node*> seen;
  for (const Node* control : node.controls) {
    if (seen.insert(control).second) spec.inputs.push_back("^" + control->name);
  }
  return spec;
}

std::shared_ptr<const FunctionLibrary> PickFunctions(const FunctionLibrary* library,
                                                     const std::vector<NodeSpec>& nodes) {
  return library != nullptr ? LibraryPicker(*library).Pick(nodes) : nullptr;
}

}  // namespace runnel
