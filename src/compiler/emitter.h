#pragma once

// Writes the body of a new function, an op at a time. An op that was emitted before is reused, and one of
// small constants is computed at once, so that later code can ask what a value is.

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace runnel {

using Endpoints = std::vector<Endpoint>;

// Of an output of an op that Runnel has.
DType DTypeOf(Endpoint value);
std::vector<DType> DTypesOf(const Endpoints& values);
// The value of a constant real number or bool of rank 0.
std::optional<double> ScalarOf(Endpoint value);

class Emitter {
 public:
  // Values of other graphs that the body uses become further arguments, which are listed in `captured`.
  // Functions that share that list, such as the branches of a Case, take the same arguments.
  explicit Emitter(const std::vector<DType>& arguments, Endpoints* captured = nullptr);

  // For a loop's body: cheap ops whose inputs all come from outside are emitted there.
  void HoistInto(Emitter& outer) { outer_ = &outer; }

  const Endpoints& arguments() const { return arguments_; }

  // The attributes that follow from the inputs may be left out.
  Endpoints Ops(const std::string& op, Endpoints inputs, Attrs attrs = {});
  Endpoint Op(const std::string& op, Endpoints inputs, Attrs attrs = {}) {
    return Ops(op, std::move(inputs), std::move(attrs)).at(0);
  }
  // Emits the op before the loop whose body this is. It gives nothing if an input changes from turn to turn.
  Endpoints Hoisted(const std::string& op, Endpoints inputs, Attrs attrs = {});
  // Adds a node that runs whether or not its outputs are used.
  Node* Effect(const std::string& op, Endpoints inputs, Attrs attrs = {});
  bool has_effects() const { return !graph_.targets.empty(); }

  Endpoint Constant(Tensor value);
  Endpoint Number(double value, DType dtype);
  Endpoint Ints(const std::vector<int64_t>& values, DType dtype = DType::kInt32);
  Endpoint Cast(Endpoint value, DType dtype);
  // Op(x, number), with a number of x's dtype.
  Endpoint With(const std::string& op, Endpoint x, double number) {
    return Op(op, {x, Number(number, DTypeOf(x))});
  }
  Endpoint Select(Endpoint condition, Endpoint yes, Endpoint no) {
    return Op("SelectV2", {condition, yes, no});
  }
  Endpoint Concat(Endpoints parts, int64_t axis);
  // One element of a vector.
  Endpoint Element(Endpoint vector, int64_t index);

  // The node of this body that gives `value`, if it is `op`; else null.
  const Node* Match(Endpoint value, std::string_view op) const;

  // Call it once all the functions that share the captured values are written. The body returns `results`,
  // and with `returns_captured` those values too.
  FunctionSpec Finish(std::string name, Endpoints results, bool returns_captured = false);
  // Instead of Finish: the nodes that `results` need, producers first.
  std::vector<Node*> NodesFor(const Endpoints& results);
  // `value` as this body knows it.
  Endpoint Local(Endpoint value);

 private:
  bool Owns(const Node* node) const { return node->id < graph_.size() && graph_.node(node->id) == node; }
  // The outer value that a captured argument stands for. Any other is its own.
  Endpoint Outside(Endpoint value) const;
  Node* Add(const std::string& op, Endpoints inputs, Attrs attrs);
  Attrs Prepare(const std::string& op, Endpoints& inputs, Attrs attrs);

  Graph graph_;
  Endpoints arguments_;
  Endpoints* captured_;
  Endpoints capture_arguments_;
  Emitter* outer_ = nullptr;
  absl::flat_hash_map<std::string, Endpoints> emitted_;
};

// Each output of a node.
Endpoints OutputsOf(Node* node);

}  // namespace runnel
