#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "frontends/c/values/boundary.h"
#include "graph/graph.h"
#include "graph/shapes/infer.h"

struct TF_Operation {
  TF_Graph* graph;
  runnel::Node* node;
  // Null for an imported node that Runnel cannot run. Its ports are then what its neighbours show of them.
  const runnel::Signature* signature = nullptr;
  std::vector<runnel::PortType> inputs;
  std::vector<runnel::PortType> outputs;
  std::vector<TF_Input> consumers;
  std::vector<TF_Operation*> control_consumers;
  // By output, as far as the caller or the GraphDef has said.
  std::vector<runnel::PartialShape> declared_shapes;
};

// A graph that is checked as it grows. Its methods need `mutex` to be held.
struct TF_Graph {
 public:
  // How far it has grown.
  struct Mark {
    size_t operations = 0;
    size_t functions = 0;
    friend bool operator==(const Mark&, const Mark&) = default;
  };

  Mark mark() const { return {operations_.size(), functions_.size()}; }
  // What was added after `mark`.
  runnel::GraphSpec Since(Mark mark) const;
  // Undoes what was added after `mark`, on which nothing older may depend.
  void RollBack(Mark mark);

  TF_Operation& operation(size_t id) { return operations_[id]; }
  TF_Operation* Find(std::string_view name) const;
  // Whether it names a node, or a scope with nodes in it.
  bool IsNameTaken(const std::string& name) const;
  // These throw for what is null, out of range or of another graph.
  TF_Operation& Own(const TF_Operation* operation) const;
  runnel::Endpoint Own(TF_Output output) const;
  TF_Output OutputOf(runnel::Endpoint value) { return {&operations_[value.node->id], value.port}; }

  // Adding takes two calls, since a loop's nodes refer to later ones. The inputs of `spec` are not read.
  TF_Operation& Declare(runnel::NodeSpec spec);
  void Connect(TF_Operation& operation, const std::vector<TF_Output>& inputs,
               const std::vector<TF_Operation*>& controls);
  // Gives an operation other edges, or else throws and leaves it as it was.
  void Reconnect(TF_Operation& operation, const std::vector<TF_Output>& inputs,
                 const std::vector<TF_Operation*>& controls);
  // They must leave its ports as they are.
  void ReplaceAttrs(TF_Operation& operation, runnel::Attrs attrs);
  // Call it on changing an operation.
  void NoteChange(const TF_Operation& operation);

  // Of an op or a function. Throws NOT_FOUND.
  const runnel::Signature& SignatureOf(std::string_view op) const;
  // The same function may be added twice.
  void AddFunction(runnel::FunctionSpec function);
  const std::deque<runnel::FunctionSpec>& functions() const { return functions_; }

  const runnel::TensorFacts& FactsOf(runnel::Endpoint value);
  void DeclareShape(runnel::Endpoint value, const runnel::PartialShape& shape);

  mutable std::mutex mutex;
  // The caller's share, which TF_DeleteGraph gives up. Each session has one too.
  std::shared_ptr<TF_Graph> self;
  // The lowest of all that was imported. It starts as that of TensorFlow 2.19.
  int producer_version = 2129;
  // How many operations some session has a copy of.
  size_t operations_in_sessions = 0;

 private:
  const runnel::Signature* FindSignature(std::string_view op) const;
  void Disconnect(TF_Operation& operation);

  runnel::Graph nodes_;
  // By node id.
  std::deque<TF_Operation> operations_;
  std::map<std::string_view, TF_Operation*> by_name_;
  std::deque<runnel::FunctionSpec> functions_;
  std::map<std::string_view, const runnel::FunctionSpec*> functions_by_name_;
  // Most programs never ask for a shape, so it is made on demand, and knows the first `inferred_` operations.
  std::optional<runnel::ShapeInference> shapes_;
  size_t inferred_ = 0;
};

namespace runnel::c_api {

[[nodiscard]] inline std::unique_lock<std::mutex> Lock(const TF_Graph* graph) {
  return std::unique_lock(Need(graph, "the graph").mutex);
}
[[nodiscard]] inline std::unique_lock<std::mutex> Lock(const TF_Operation* operation) {
  return Lock(Need(operation, "the operation").graph);
}

// Undoes what `body` added if it throws.
template <class Body>
auto AllOrNothing(TF_Graph& graph, Body&& body) {
  const TF_Graph::Mark before = graph.mark();
  try {
    return body();
  } catch (...) {
    graph.RollBack(before);
    throw;
  }
}

// "node:1".
std::string NameOf(Endpoint value);
NodeSpec SpecOf(const Node& node);
std::vector<TF_Output> InputsOf(const TF_Operation& operation);
std::vector<TF_Operation*> ControlsOf(const TF_Operation& operation);
// The operations that these need, theirs included, in the graph's order.
std::vector<const TF_Operation*> Ancestors(TF_Graph& graph, std::span<const TF_Output> outputs);

}  // namespace runnel::c_api
