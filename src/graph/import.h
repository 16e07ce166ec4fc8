#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/spec.h"

namespace runnel {

// From names to pointers. Defaults are filled in, and a node whose op is a library function becomes a
// call. Unknown ops are kept. A broken reference throws an Error that names the node.

struct Feed {
  std::string tensor;
  DType dtype = DType::kInvalid;
};

// Tensors are named "node" or "node:1".
struct GraphInterface {
  std::vector<Feed> feeds;
  std::vector<std::string> fetches;
  std::vector<std::string> targets;
};

// Only the nodes that the fetches and targets need, so the rest may be anything. A name that the graph
// lacks is NOT_FOUND, with the near ones.
Graph ImportGraph(const GraphSpec& spec, const GraphInterface& interface, const SignatureSource& ops);

// Every node, each as a target.
Graph ImportPartition(const GraphSpec& spec, const SignatureSource& ops);

// A function as a graph of its own.
Graph ImportFunction(const FunctionAttr& function, std::shared_ptr<const FunctionLibrary> library,
                     const SignatureSource& ops);

// One op, with all its attributes, as a graph of its own. The op's node is the first.
Graph ImportSingleOp(const Signature& op, const Attrs& attrs, const std::vector<PortType>& inputs);

struct FunctionBody {
  std::vector<Endpoint> results;
  std::vector<DType> result_types;
  // The nodes that must run for their side effects.
  std::vector<Node*> effects;
};

// Adds a copy of the body of a function of `graph.library`, with `prefix` before each name.
FunctionBody AddFunctionBody(Graph& graph, const FunctionAttr& function, std::string_view prefix,
                             const std::vector<Endpoint>& arguments, const SignatureSource& ops);

// Throws NOT_FOUND.
const FunctionSpec& FindFunction(const FunctionLibrary* library, std::string_view name);

struct TensorName {
  std::string_view node;
  int port = 0;
};
TensorName ParseTensorName(std::string_view name);

}  // namespace runnel
