#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

class FunctionsTest : public Fixture {
 protected:
  std::string Definition(TF_Function* function) {
    return Filled([&](auto* out) { TF_FunctionToFunctionDef(function, out, status); });
  }

  // Doubles `start` until it reaches `limit`.
  TF_Output Doubling(TF_Output start, float limit, const std::function<TF_Output(TF_Output)>& step = {}) {
    TF_WhileParams loop = TF_NewWhile(graph, &start, 1, status);
    TF_Graph* const outer = std::exchange(graph, loop.cond_graph);
    loop.cond_output = Add("Less", "less", {loop.cond_inputs[0], Constant("limit", Scalar(limit))});
    graph = loop.body_graph;
    const TF_Output twice = Add("AddV2", "twice", {loop.body_inputs[0], loop.body_inputs[0]});
    loop.body_outputs[0] = step ? step(twice) : twice;
    loop.name = "loop";
    graph = outer;
    TF_Output result{};
    TF_FinishWhile(&loop, status, &result);
    EXPECT_TRUE(Ok());
    return result;
  }
};

TEST_F(FunctionsTest, APartOfAGraphBecomesAnOp) {
  const TF_Output pair = Input("Some/Pair");
  const TF_Output halves = Add("Unpack", "halves", {pair}, [](auto* node) { TF_SetAttrInt(node, "num", 2); });
  const TF_Output difference = Add("Sub", "difference", {{halves.oper, 1}, halves});
  const TF_Operation* const body[] = {halves.oper, difference.oper};
  const TF_Output outputs[] = {difference, pair};
  const char* const names[] = {"gap", "same"};
  const char* const effect = "effect";
  TF_Function* function = Own(TF_GraphToFunctionWithControlOutputs(
      graph, "Gap", 0, 2, body, 1, &pair, 2, outputs, names, 1, body, &effect, nullptr, "about", status));
  ASSERT_TRUE(Ok());
  EXPECT_STREQ(TF_FunctionName(function), "Gap");
  for (const char* part : {"some_pair", "halves:output:1", "difference:z:0", "gap", "effect", "about"})
    EXPECT_THAT(Definition(function), HasSubstr(part));

  graph = Own(TF_NewGraph());
  TF_GraphCopyFunction(graph, function, nullptr, status);
  const TF_Output call = Add("Gap", "call", {Constant("c", Vector({2, 7}))});
  EXPECT_THAT(Compute(call), ElementsAre(5));
  EXPECT_THAT(Compute({call.oper, 1}), ElementsAre(2, 7));
}

TEST_F(FunctionsTest, ABadOutlineIsRefused) {
  const TF_Output x = Input("x");
  const TF_Output y = Add("Mul", "y", {x, Input("other")});
  const TF_Output twice[] = {x, x};
  const char* const names[] = {"a", "a"};
  const std::function<TF_Function*()> cases[] = {
      [&] {
        return TF_GraphToFunction(graph, "F", 0, 1, &y.oper, 1, &x, 1, &y, nullptr, nullptr, "", status);
      },
      [&] {
        return TF_GraphToFunction(graph, "F", 0, 0, nullptr, 1, &x, 1, &y, nullptr, nullptr, "", status);
      },
      [&] {
        return TF_GraphToFunction(graph, "F", 0, -1, nullptr, 2, twice, 1, &y, nullptr, nullptr, "", status);
      },
      [&] {
        return TF_GraphToFunction(graph, "F", 0, -1, nullptr, 1, &x, 2, twice, names, nullptr, "", status);
      },
      [&] { return TF_FunctionImportFunctionDef("\xff", 1, status); },
  };
  for (const auto& make : cases) {
    EXPECT_EQ(make(), nullptr);
    EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  }
}

TEST_F(FunctionsTest, AFunctionKeepsItsAttributesThroughItsBytes) {
  TF_Function* function = Negation("F");
  for (const std::string& value : {Field(3, 1), Field(3, 2)})
    TF_FunctionSetAttrValueProto(function, "_note", value.data(), value.size(), status);
  const std::string bytes = Definition(function);
  TF_Function* again = Own(TF_FunctionImportFunctionDef(bytes.data(), bytes.size(), status));
  EXPECT_EQ(Filled([&](auto* out) { TF_FunctionGetAttrValueProto(again, "_note", out, status); }),
            Field(3, 2));
  TF_FunctionGetAttrValueProto(again, "_none", Own(TF_NewBuffer()), status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "_none"));
}

TEST_F(FunctionsTest, AGraphHasOneFunctionOfEachName) {
  for (int copy = 0; copy < 2; ++copy)
    TF_GraphCopyFunction(graph, Negation("F"), Negation("Gradient"), status);
  EXPECT_TRUE(Ok());
  for (TF_Function* clash : {Negation("F", "Abs"), Negation("Neg")}) {
    TF_GraphCopyFunction(graph, clash, nullptr, status);
    EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  }
  EXPECT_EQ(TF_GraphNumFunctions(graph), 2);
  TF_Function* copies[3];
  ASSERT_EQ(TF_GraphGetFunctions(graph, copies, 3, status), 2);
  EXPECT_THAT((std::vector<std::string>{TF_FunctionName(Own(copies[0])), TF_FunctionName(Own(copies[1]))}),
              ::testing::UnorderedElementsAre("F", "Gradient"));
}

TEST_F(FunctionsTest, APlaceholderIsSetByTheCall) {
  const TF_Output x = Input("x");
  const TF_Output y =
      Add("LeakyRelu", "y", {x}, [](auto* node) { TF_SetAttrPlaceholder(node, "alpha", "slope"); });
  TF_Function* function =
      Own(TF_GraphToFunction(graph, "Leak", 1, -1, nullptr, 1, &x, 1, &y, nullptr, nullptr, nullptr, status));
  EXPECT_THAT(TF_FunctionName(function), ::testing::MatchesRegex("Leak_.+"));
  graph = Own(TF_NewGraph());
  TF_GraphCopyFunction(graph, function, nullptr, status);
  EXPECT_THAT(Compute(Add(TF_FunctionName(function), "call", {Constant("c", Scalar(-8))},
                          [](auto* node) { TF_SetAttrFloat(node, "slope", 0.25); })),
              ElementsAre(-2));
}

TEST_F(FunctionsTest, OwnLoopsRunAndNest) {
  const TF_Output x = Input("x");
  const TF_Output y = Doubling(x, 100, [&](TF_Output value) { return Doubling(value, 10); });
  EXPECT_THAT(Compute(y, {{x, Scalar(3)}}), ElementsAre(192));
}

TEST_F(FunctionsTest, AnUnfinishedLoopAddsNothing) {
  TF_Output x = Input("x");
  const TF_WhileParams aborted = TF_NewWhile(graph, &x, 1, status);
  TF_AbortWhile(&aborted);
  TF_WhileParams unset = TF_NewWhile(graph, &x, 1, status);
  unset.name = "loop";
  TF_Output result{};
  TF_FinishWhile(&unset, status, &result);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  TF_NewWhile(graph, nullptr, 0, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  EXPECT_EQ(TF_OperationOutputNumConsumers(x), 0);
}

}  // namespace
}  // namespace c_api_test
