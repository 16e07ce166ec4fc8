// Random graphs with branches, loops and variables give the same answers before and after each pass.
#include <cmath>

#include "compiler/fuse/fuse.h"
#include "compiler/passes/optimizer.h"
#include "ops/all_ops.h"
#include "support/dice.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

// What a part of the graph may read. Its values are float matrices of 3 by 3.
struct Scope {
  std::vector<Endpoint> values;
  Endpoint variable;
  Node* pivot = nullptr;
  // Control edges put all reads and writes of the variable in one order.
  Node* last_access = nullptr;
};

class RandomGraph : public GraphBuilder {
 public:
  explicit RandomGraph(uint32_t seed) : dice_(seed), uses_refs_(dice_.OneIn(3)) {
    Scope scope{
        .values = {Feed(Noise({3, 3}, seed)), Feed(F32({3, 3}, {2, -1, -9, 5, 0, -0.0F, 1, 3, 0.5}))}};
    if (dice_.OneIn(2))
      scope.values.push_back(Feed(F32({3, 3}, {NAN, 1, 2, INFINITY, -3, 0, 4, -INFINITY, 1e30})));
    scope.variable =
        Op(uses_refs_ ? "VariableV2" : "VarHandleOp", {},
           {{"dtype", DType::kFloat}, {"shape", PartialShape(Shape{3, 3})}, {"shared_name", Str("v")}});
    Write(scope, scope.values[0], false);
    Grow(scope, 2, 14);
    Fetch(scope.values.back());
    Fetch(Op("ArgMin", {Pick(scope), Fixed(scope, I32({}, {1}))}));
    Fetch(Read(scope));
  }

 private:
  Endpoint Pick(const Scope& scope) {
    return dice_.OneIn(2) ? scope.values.back()
                          : scope.values[dice_.Between(0, std::ssize(scope.values) - 1)];
  }
  Endpoint Fixed(const Scope& scope, Tensor value) { return After(scope.pivot, Constant(std::move(value))); }
  std::string OneOf(std::initializer_list<const char*> ops) { return dice_.Pick<const char*>(ops); }

  Endpoint Number(const Scope& scope) {
    const auto shape = dice_.Pick<Shape>({{}, {3}, {3, 1}, {3, 3}});
    const auto number = dice_.Pick<float>({0, -0.0F, 1, 1, 2, -1});
    return Fixed(scope,
                 dice_.OneIn(4) ? Noise(shape, 1) : Tensor::Of(shape, std::vector(shape.elements(), number)));
  }

  Endpoint InOrder(Scope& scope, Endpoint access) {
    scope.last_access = After(scope.pivot, After(scope.last_access, access)).node;
    return access;
  }
  Endpoint Read(Scope& scope) {
    return InOrder(scope, uses_refs_ ? Op("Mul", {scope.variable, Fixed(scope, F32({}, {1}))})
                                     : Op("ReadVariableOp", {scope.variable}, {{"dtype", DType::kFloat}}));
  }
  void Write(Scope& scope, Endpoint value, bool adds) {
    InOrder(scope,
            Op(Cat(adds ? "AssignAdd" : "Assign", uses_refs_ ? "" : "VariableOp"), {scope.variable, value}));
  }

  void Grow(Scope& scope, int depth, int64_t most) {
    for (int64_t left = dice_.Between(1, most); left > 0; --left) {
      const int64_t kind = dice_.Between(depth > 0 ? 0 : 2, 13);
      if (kind == 2) Write(scope, Pick(scope), dice_.OneIn(2));
      const Endpoint value = kind == 0   ? Branch(scope, depth - 1)
                             : kind == 1 ? Loop(scope, depth - 1)
                             : kind < 4  ? Read(scope)
                                         : Compute(scope);
      if (dice_.OneIn(3)) value.node->name.insert(0, "gradients/");
      scope.values.push_back(value);
    }
  }

  Endpoint Compute(Scope& scope) {
    const Endpoint x = Pick(scope);
    const Endpoint y = Pick(scope);
    const auto ints = [&](std::initializer_list<int32_t> values) {
      return Fixed(scope, I32({std::ssize(values)}, values));
    };
    const auto cast = [&](Endpoint value, DType dtype) { return Op("Cast", {value}, {{"DstT", dtype}}); };
    const std::string binary = OneOf({"AddV2", "AddV2", "Sub", "Mul", "RealDiv", "Maximum"});
    switch (dice_.Between(0, 14)) {
      case 0:
        return Op(binary, {x, y});
      case 1:
        return Op(binary, {x, Number(scope)});
      case 2:
        return Op(binary, {Op(binary, {Number(scope), Number(scope)}), x});
      case 3:
        return Op("Transpose", {x, dice_.OneIn(4) ? ints({0, 1}) : ints({1, 0})});
      case 4:
        return Op("MatMul", {x, y});
      case 5:
        return Op("Reshape",
                  {Op("Reshape", {x, ints({-1})}), dice_.OneIn(2) ? Op("Shape", {y}) : ints({3, -1})});
      case 6:
        return cast(cast(x, dice_.Pick<DType>({DType::kDouble, DType::kHalf, DType::kBool})), DType::kFloat);
      case 7:
        return Op("SelectV2", {Op("LogicalNot", {Op(OneOf({"Less", "Equal"}), {x, y})}), x, Number(scope)});
      case 8:
        return Op(binary, {x, Op(OneOf({"Sum", "Max"}), {y, ints({1})}, {{"keep_dims", true}})});
      case 9:
        return Op("AddN", {x, y, Pick(scope)});
      case 10:
        return After(After(scope.last_access, Op("NoOp", {})).node, Op("Identity", {x}));
      case 11:
        return After(y.node, Fixed(scope, Noise({3, 3}, 2)));
      default:
        return Op(
            OneOf({"Neg", "Neg", "Relu", "Abs", "Square", "Identity", "StopGradient", "ZerosLike", "Tanh"}),
            {x});
    }
  }

  Endpoint Branch(Scope& scope, int depth) {
    const Endpoint predicate = dice_.OneIn(2)
                                   ? Fixed(scope, Bools({}, {dice_.OneIn(2)}))
                                   : Op("Less", {Op("Max", {Pick(scope), Fixed(scope, I32({2}, {0, 1}))}),
                                                 Fixed(scope, F32({}, {1}))});
    Node* const choice = After(scope.last_access, Op("Switch", {predicate, predicate})).node;
    Node* const data[] = {Op("Switch", {Pick(scope), predicate}).node,
                          Op("Switch", {Pick(scope), predicate}).node};
    std::vector<Endpoint> results;
    for (const int side : {0, 1}) {
      Node* const pivot = Op("Identity", {{choice, side}}).node;
      Scope inner{
          {Op("Identity", {{data[0], side}}), Op("Neg", {{data[1], side}})}, scope.variable, pivot, pivot};
      Grow(inner, depth, 4);
      results.push_back(After(inner.last_access, Op("Identity", {inner.values.back()})));
    }
    const Endpoint merged = Op("Merge", results);
    scope.last_access = merged.node;
    return merged;
  }

  Endpoint Loop(Scope& scope, int depth) {
    const std::string frame = Cat("loop", graph.size());
    const auto enter = [&](Endpoint value, bool is_constant, const char* op = "Enter") {
      return After(scope.pivot, Op(op, {value}, {{"frame_name", frame}, {"is_constant", is_constant}}));
    };
    const auto start = [&](Endpoint value) {
      return Op("Merge", {After(scope.last_access, enter(value, false))}, {{"N", Int(2)}});
    };
    const Endpoint turns = start(Fixed(scope, I32({}, {static_cast<int32_t>(dice_.Between(0, 3))})));
    const Endpoint state = start(Pick(scope));
    const Endpoint goes_on =
        Op("LoopCond", {Op("Greater", {turns, After(turns.node, Constant(I32({}, {0})))})});
    Node* const turns_gate = Op("Switch", {turns, goes_on}).node;
    Node* const state_gate = Op("Switch", {state, goes_on}).node;
    const Endpoint pivot = Op("Identity", {{turns_gate, 1}});
    const auto invariant = [&] { return After(pivot.node, Op("Identity", {enter(Pick(scope), true)})); };
    Scope inner{{invariant(), Op("Identity", {{state_gate, 1}}), invariant()},
                enter(scope.variable, true, uses_refs_ ? "RefEnter" : "Enter"),
                pivot.node,
                pivot.node};
    Grow(inner, depth, 5);
    const Endpoint fewer = After(inner.last_access, Op("Sub", {pivot, Fixed(inner, I32({}, {1}))}));
    turns.node->inputs.push_back(Op("NextIteration", {fewer}));
    state.node->inputs.push_back(Op("NextIteration", {Op("AddV2", {inner.values[1], inner.values.back()})}));
    scope.last_access = Op("Exit", {{turns_gate, 0}}).node;
    return Op("Exit", {{state_gate, 0}});
  }

  Dice dice_;
  bool uses_refs_;
};

// Returns how many patches were made.
int64_t CheckSeed(uint32_t seed, const std::vector<RewriteConfig::Step>& steps, bool fuses) {
  RandomGraph plain(seed);
  RandomGraph optimized(seed);
  OptimizeOptions options{.config = {.steps = steps,
                                     .stops_at_failure = true,
                                     .verifies_each_pass = true,
                                     .recomputing = RewriteConfig::Recomputing::kHintedAndCheap,
                                     .splitting_sums = RewriteConfig::SplittingSums::kAlways},
                          .runs_here = fuses,
                          .fed_shapes = optimized.FedShapes(),
                          .feeds_are_checked = seed % 3 != 0};
  if (seed % 3 == 1) options.fed_shapes[0].dims[0] = -1;
  const OptimizeReport report = Optimize(optimized.graph, AllOps(), options);
  EXPECT_TRUE(report.failure.ok()) << "seed " << seed << ": " << report.failure;
  if (fuses) FuseKernels(optimized.graph, options.fed_shapes);
  const Status status = Capture([&] { EXPECT_TRUE(RunsAlike(optimized, plain, 1e-4)) << "seed " << seed; });
  EXPECT_TRUE(status.ok()) << "seed " << seed << ": " << status;
  int64_t patches = 0;
  for (const PassReport& pass : report.passes) patches += pass.patches;
  return patches;
}

TEST(RandomGraphs, KeepTheirAnswersThroughEachPass) {
  using enum Pass;
  for (const Pass pass :
       {kPruning, kCommonSubgraphs, kConstantFolding, kShape, kArithmetic, kLoop, kDependency, kMemory}) {
    SCOPED_TRACE(ToString(pass));
    int64_t patches = 0;
    for (uint32_t seed = 0; seed < 300 && !HasFailure(); ++seed) patches += CheckSeed(seed, {{pass}}, false);
    EXPECT_GT(patches, 0);
  }
}

// In this graph a cheap node reads a ref variable, and the gradient needs its result after an update.
TEST(RandomGraphs, RecomputeNothingFromARefVariable) {
  EXPECT_GT(CheckSeed(5852, RewriteConfig::Default().steps, false), 0);
}

TEST(RandomGraphs, KeepTheirAnswersThroughAllPassesAndFusion) {
  const char* wanted = std::getenv("RANDOM_GRAPHS");
  const uint32_t count = wanted != nullptr ? std::stoi(wanted) : 1500;
  for (uint32_t seed = 0; seed < count && !HasFailure(); ++seed)
    CheckSeed(seed, RewriteConfig::Default().steps, seed % 2 == 0);
}

}  // namespace
}  // namespace runnel::test
