#include "graph/shapes/infer.h"
#include "ops/all_ops.h"
#include "support/program_generator.h"

namespace runnel::test {
namespace {

// The shape of the node "y", where "x" is fed a [?,6,4].
std::string Inferred(std::vector<NodeSpec> nodes) {
  nodes.push_back(Op("x", "Placeholder"));
  const Graph graph = Lowered(std::move(nodes), {"y"});
  const Endpoint y = graph.targets[0]->inputs[0];
  return ToString(
      InferShapes(graph, AllOps(), {PartialShape(std::vector<int64_t>{-1, 6, 4})})[y.node->id][y.port].shape);
}

std::vector<NodeSpec> Loop(NodeSpec step) {
  return {Op("enter", "Enter", {"x"}, {{"frame_name", Str("f")}}),
          Op("merge", "Merge", {"enter", "next"}),
          Const("go", Tensor::Scalar(true), {"^merge"}),
          Op("switch", "Switch", {"merge", "go"}),
          Const("axis", 2, {"^merge"}),
          std::move(step),
          Op("next", "NextIteration", {"step"}),
          Op("y", "Exit", {"switch"})};
}

TEST(Shapes, FollowSizesThroughTensorsAndLoops) {
  const std::vector<std::pair<std::vector<NodeSpec>, std::string>> cases = {
      {{Const("c", I32({3, 1, 1, 1}, {1, 2, 3})), Op("y", "AddV2", {"x", "c"})}, "[3,?,6,4]"},
      {{Op("s", "Shape", {"x"}), Op("u", "Unpack", {"s"}, {{"num", Int(3)}}),
        Op("p", "Pack", {"u:2", "u:0", "u:1"}), Op("y", "Reshape", {"x", "p"})},
       "[4,?,6]"},
      {{Op("s", "Shape", {"x"}), Const("back", I32({1}, {-1})),
        Op("r", "StridedSlice", {"s", "back", "back", "back"}, {{"end_mask", Int(1)}}), Const("v", 0),
        Op("y", "Fill", {"r", "v"})},
       "[4,6,?]"},
      {{Op("v", "VarHandleOp", {}, {{"shape", PartialShape(Shape{2, 5})}}), Op("y", "ReadVariableOp", {"v"})},
       "[2,5]"},
      {{Const("c", I32({2}, {5, 7})), Op("n", "IdentityN", {"x", "c"}), Const("v", 0),
        Op("y", "Fill", {"n:1", "v"})},
       "[5,7]"},
      {{Op("u", "VarHandleOp", {}, {{"shape", PartialShape(Shape{3})}}),
        Op("v", "VarHandleOp", {}, {{"shape", PartialShape(Shape{2, 5})}}),
        Op("both", "_ReadVariablesOp", {"u", "v"}), Op("y", "Neg", {"both:1"})},
       "[2,5]"},
      {Loop(Op("step", "Neg", {"switch:1"})), "[?,6,4]"},
      {Loop(Op("step", "ConcatV2", {"switch:1", "switch:1", "axis"}, {{"N", Int(2)}})), "[?,6,?]"},
      {Loop(Op("step", "ExpandDims", {"switch:1", "axis"})), "<unknown>"},
      {{Const("axis", 7), Op("y", "Sum", {"x", "axis"})}, "<unknown>"},
      {{Op("odd", "NoSuchOp", {"x"}), Op("y", "Where", {"odd"})}, "[?,?]"},
  };
  for (const auto& [nodes, shape] : cases) EXPECT_EQ(Inferred(nodes), shape);
}

TEST(Shapes, HaveARuleForEveryOp) {
  for (const std::string_view text : AllOps().SignatureTexts()) {
    const Signature& signature = *AllOps().FindSignature(ParseSignature(text).name);
    // Fusion comes after any inference.
    if (signature.outputs.empty() || signature.name.starts_with("_Runnel")) continue;
    EXPECT_TRUE(!signature.shape_formula.empty() || signature.shape_function != nullptr) << signature.name;
  }
}

TEST(Shapes, OfRandomScalarProgramsAreScalars) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    ProgramGenerator generator(seed);
    const Term main = generator.MakeFunction(3);
    const Graph graph =
        Lowered({Op("a", "Placeholder"), Op("b", "Placeholder"), Op("y", main.name, {"a", "b"})}, {"y"},
                generator.functions);
    const Endpoint y = graph.targets[0]->inputs[0];
    const PartialShape scalar{Shape()};
    const TensorFacts facts = InferShapes(graph, AllOps(), {scalar, scalar})[y.node->id][y.port];
    EXPECT_EQ(facts.shape, scalar) << seed;
    for (int32_t b = 0; b < 4 && facts.elements && facts.elements->at(0); ++b)
      EXPECT_EQ(facts.elements->at(0), main.meaning(5, b)) << seed;
  }
}

}  // namespace
}  // namespace runnel::test
