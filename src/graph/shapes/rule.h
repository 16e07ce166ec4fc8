#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/shapes/infer.h"

namespace runnel {

// Sizes, in which a negative one is not known: it is a symbol, or kUnknown.
using Sizes = std::vector<int64_t>;
inline constexpr int64_t kUnknown = -1;

// Thrown where a rule needs something that is not known. The outputs that it has not set stay unknown.
struct NotKnown {};

// One node, as its rule sees it. Inputs are numbered flat, and a negative number counts from the last.
struct ShapeContext {
  const Node& node;
  const Signature& signature;
  std::vector<const TensorFacts*> inputs;
  std::vector<TensorFacts> outputs;

  const Attrs& attrs() const { return node.attrs; }
  const TensorFacts& input(int index) const { return *inputs.at(index < 0 ? index + inputs.size() : index); }
  // An input's shape; all its elements; and its only element. Each may throw NotKnown.
  Sizes Dims(int index) const;
  Sizes Ints(int index) const;
  int64_t Int(int index) const;
  // The shape that an input's elements spell.
  Sizes Spelled(int index) const;
  void Set(int output, Sizes sizes) { outputs.at(output).shape = PartialShape(std::move(sizes)); }
};

Sizes DimsOf(const PartialShape& shape);
// With kUnknown for every negative size, so that none passes for a symbol.
PartialShape Declared(PartialShape shape);
// Both ends may count from the back.
Sizes Part(const Sizes& sizes, int64_t begin, int64_t end = INT64_MAX);
Sizes operator+(Sizes head, const Sizes& tail);
Sizes Broadcast(Sizes a, Sizes b);
inline int64_t Times(int64_t a, int64_t b) {
  return a == 1 ? b : b == 1 ? a : a < 0 || b < 0 ? kUnknown : a * b;
}
inline int64_t Plus(int64_t a, int64_t b) { return b == 0 ? a : a < 0 ? kUnknown : a + b; }
inline int64_t Over(int64_t a, int64_t b) { return b == 1 ? a : a < 0 || b <= 0 ? kUnknown : a / b; }
inline int64_t Shorter(int64_t a, int64_t b) {
  return a == b ? a : a < 0 || b < 0 ? kUnknown : std::min(a, b);
}
int64_t Product(const Sizes& sizes);

// A rule is a function or a formula, and serves all the ops that are named with it.
//
// A formula has one shape for each output argument, with ";" between them; the last serves the rest. A shape
// is a row of terms, of which each adds some axes, so that an empty row is a scalar. The letters a, b, c...
// stand for the input arguments.
//
//   a  a[1]  a[:-2]   an input's axes, or some of them      3  ?      a size, and an unknown one
//   *a                the sizes that an input holds         #a        its rank, as a size
//   ?a                an unknown size for each of its axes  ~a        the axes of the variable behind it
//   a|b[1:]           the broadcast of some terms           @name     an attribute's size or shape
//   ...               any number of axes
class ShapeRules {
 public:
  using Function = void (*)(ShapeContext& c);

  void Add(std::string_view ops, Function function) { AddRule(ops, {function, ""}); }
  void Add(std::string_view ops, std::string_view formula) { AddRule(ops, {nullptr, formula}); }
  void Add(std::string_view ops, const char* formula) { Add(ops, std::string_view(formula)); }

  bool Has(std::string_view op) const { return rules_.contains(op); }
  void Apply(ShapeContext& c) const;

 private:
  struct Rule {
    Function function;
    std::string_view formula;
  };

  void AddRule(std::string_view ops, Rule rule);

  std::map<std::string, Rule, std::less<>> rules_;
};

// Sets every output that the formula can tell.
void ApplyFormula(std::string_view formula, ShapeContext& c);

bool HasShapeRule(std::string_view op);

void AddArrayRules(ShapeRules& rules);
void AddDataRules(ShapeRules& rules);
void AddInputRules(ShapeRules& rules);
void AddMathRules(ShapeRules& rules);
void AddNetworkRules(ShapeRules& rules);
void AddStateRules(ShapeRules& rules);

}  // namespace runnel
