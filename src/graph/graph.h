#pragma once

// The graph that the compiler rewrites and the planner reads: nodes that point at their producers. A node
// keeps its address until Graph::Keep drops it. Nothing here is thread-safe, and nothing needs the ops'
// definitions; check.h tests a graph against those.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attrs.h"
#include "graph/spec.h"

namespace runnel {

struct Node;

// One output of a node.
struct Endpoint {
  Node* node = nullptr;
  int port = 0;

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

struct Node {
  // Dense in [0, graph.size()), for side tables. Graph::Keep renumbers.
  int id = 0;
  // For messages and resource names. Nodes that rewrites add need not have unique ones.
  std::string name;
  std::string op;
  std::string device;
  Attrs attrs;
  std::vector<Endpoint> inputs;
  std::vector<Node*> controls;
};

// "node 'dense/MatMul' (op MatMul)".
std::string ToString(const Node& node);

// The value of a Const node's output, or null.
const Tensor* ConstantValue(Endpoint endpoint);

// Turns `node` into a Const. Its inputs become control inputs, which keeps its frame and its deadness.
void MakeConstant(Node& node, Tensor value);

// Whether `node` is `op` or its twin for refs, such as Switch or RefSwitch.
bool IsOp(const Node& node, std::string_view op);

// For the pattern of a rewrite. To ask what kind of op a node is, use its OpTraits.
bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> ops);

// Whether `node` has several outputs, of which only one is live in a step.
bool IsSwitch(const Node& node);

// Whether `node` sends a tensor to another partition or receives one.
bool IsTransfer(const Node& node);

// A graph being prepared to run. Edges are stored on their consumers only: a rewrite changes a node in
// place or redirects inputs, and Prune then drops what is no longer needed.
//
// Its interface is part of it: fed tensors are `_Arg` nodes and fetched ones `_Retval` nodes, each with
// an `index`, and `targets` are the nodes that must run. The _Retval nodes are among the targets.
class Graph {
 public:
  Node* Add(std::string name, std::string op, std::vector<Endpoint> inputs = {}, Attrs attrs = {});
  Node* AddConstant(std::string name, Tensor value);

  int size() const { return static_cast<int>(nodes_.size()); }
  Node* node(int id) const { return nodes_[id].get(); }
  // A copy of the list, so that a loop over it may add nodes.
  std::vector<Node*> nodes() const;

  Graph Clone() const;

  // Destroys the nodes whose flag, by id, is false. No kept node may refer to them.
  void Keep(const std::vector<bool>& kept);

  std::vector<Node*> targets;
  std::shared_ptr<const FunctionLibrary> library;  // May be null.

 private:
  std::vector<std::unique_ptr<Node>> nodes_;
};

// Drops every node that no target needs.
void Prune(Graph& graph);

// Producers before consumers, leaving aside the edges out of NextIteration nodes. The order is depth
// first from the targets, which keeps values short-lived. A cycle is INVALID_ARGUMENT and names a node.
std::vector<Node*> TopologicalOrder(const Graph& graph);

// Who reads each node, by id, at the time of the call.
struct Use {
  static constexpr int kControl = -1;
  Node* consumer;
  int input;  // The position in consumer->inputs, or kControl.
};
std::vector<std::vector<Use>> FindUses(const Graph& graph);

}  // namespace runnel
