#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "base/error.h"
#include "cuda/net/map_builder.h"
#include "gpu/lowering/lower.h"

namespace runnel::cuda {

// Nothing for a dtype that stays on the host.
std::optional<Type> TypeFor(DType dtype);
inline Dims SizesOf(const Shape& shape) { return {shape.begin(), shape.end()}; }

// The net that a piece is becoming, and where in it the graph's tensors are.
struct Draft {
  // A weight or an input gets its buffer when it is first read.
  View Find(Endpoint value);
  Shape ShapeOf(Endpoint value) const;

  const ShapeInference& shapes;
  LoweredPiece& lowered;
  std::map<std::pair<int, int>, View> views;
};

// The lowering of one node. It must refuse whatever the host's kernel refuses: no check follows on the GPU.
class Lowering {
 public:
  // What a map computes from its operands, which are instructions.
  using Formula = std::function<int(MapBuilder& map, const std::vector<int>& operands)>;

  Lowering(const Node& lowered, const NodeTypes& types, Draft& draft)
      : node(lowered), attrs(lowered.attrs), net(draft.lowered.net), types_(types), draft_(draft) {}

  View In(int index) const { return Find(node.inputs.at(index)); }
  View Find(Endpoint value) const { return draft_.Find(value); }
  Shape InShape(int index) const { return draft_.ShapeOf(node.inputs.at(index)); }
  int InputCount() const { return static_cast<int>(node.inputs.size()); }
  int OutputCount() const { return static_cast<int>(types_.outputs.size()); }
  Dims OutSizes(int port = 0) const { return SizesOf(draft_.ShapeOf({const_cast<Node*>(&node), port})); }
  Type OutType() const { return *TypeFor(types_.outputs[0].dtype); }
  const Tensor& Known(int index) const;
  Dims Ints(int index) const { return Known(index).ToInts(); }
  // Counted from the front.
  int Axis(int index, int rank) const;

  // A buffer of the node's output type. Its axes lie in `order`, if that is given.
  View New(const Dims& sizes, const Dims& order = {}) const;
  void Add(Work work) const { net.steps.push_back({node.name, node.op, std::move(work)}); }
  void Copy(const View& from, const View& to) const { Add(CopyMap(net, from, to)); }
  // These copy only if they must.
  View Dense(const View& view) const;
  View Reshape(const View& view, const Dims& sizes) const;
  View Broadcast(const View& view, const Dims& sizes) const;

  // Sets the output to a formula of broadcast operands. It lies as they do, so a transposed image stays one.
  void Pointwise(const std::vector<View>& operands, const Formula& formula) const;
  void Pointwise(const Formula& formula) const;

  // Checks the result against the shape that the graph expects.
  void Set(const View& view, int port = 0) const;

  const Node& node;
  const Attrs& attrs;
  Net& net;

 private:
  int Operand(MapBuilder& map, const View& view) const;

  const NodeTypes& types_;
  Draft& draft_;
};

// The dtypes that an op's first input may have.
enum class Takes : uint8_t { kAnything, kNumbers, kFloats };

struct LoweringRule {
  Takes takes = Takes::kAnything;
  std::function<void(const Lowering& c)> lower;
  // The inputs whose values it needs. A negative one counts from the end.
  std::vector<int> known;
  // Refuses attributes that it cannot lower.
  void (*check)(const Node& node, const std::vector<Use>& uses) = nullptr;
};

class LoweringRules {
 public:
  // `ops` are separated by spaces.
  void Add(std::string_view ops, const LoweringRule& rule);
  const LoweringRule* Find(std::string_view op) const;

 private:
  std::map<std::string_view, LoweringRule> rules_;
};

void AddElementwiseRules(LoweringRules& rules);
void AddReductionRules(LoweringRules& rules);
void AddProductRules(LoweringRules& rules);
void AddImageRules(LoweringRules& rules);
void AddMovementRules(LoweringRules& rules);

// 0, 1, 2...
Dims AxesUpTo(int rank);

// out[..., m, n] from a[..., m, k] and b[..., k, n], which may lie in any way. `out` is used if it can be.
View Multiply(const Lowering& c, View a, View b, const std::optional<View>& out = std::nullopt);

}  // namespace runnel::cuda
