#pragma once

#include <memory>
#include <string>

#include "compiler/emitter.h"
#include "graph/graph.h"

namespace runnel {

// The functions that one lowering adds to its graph's library, which it copies when it adds the first.
class NewFunctions {
 public:
  explicit NewFunctions(Graph& graph) : graph_(graph) {}

  // `stem` should tell this function from those of other graphs. A number is added to it.
  FunctionAttr Add(std::string_view stem, Emitter& body, Endpoints results, bool returns_captured = false);
  const FunctionLibrary* library() const { return graph_.library.get(); }

  // Makes `node` a call of `function`, with all its inputs.
  void Call(Node& node, const FunctionAttr& function) const;

 private:
  Graph& graph_;
  std::shared_ptr<FunctionLibrary> library_;
};

// Rewrites a node whose op stands for others, such as XlaCallModule, into a call or an op with a kernel.
// Lowering calls it on each node.
void ExpandNode(Graph& graph, Node& node, NewFunctions& functions);

}  // namespace runnel
