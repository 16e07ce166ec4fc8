#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

class ImportTest : public Fixture {
 protected:
  void Import(const std::string& graph_def) { TF_GraphImportGraphDef(graph, Buffer(graph_def), how, status); }
  std::vector<std::string> Names() {
    std::vector<std::string> names;
    for (size_t position = 0; TF_Operation* next = TF_GraphNextOperation(graph, &position);)
      names.emplace_back(TF_OperationName(next));
    return names;
  }

  TF_ImportGraphDefOptions* how = Own(TF_NewImportGraphDefOptions(), TF_DeleteImportGraphDefOptions);
  const std::string floats = AttrField("T", Field(6, TF_FLOAT));
  const std::string input = NodeField("x", "Placeholder", {}, AttrField("dtype", Field(6, TF_FLOAT)));
  // Its consumer comes first.
  const std::string negation =
      NodeField("y", "Neg", {"x", "^first"}, floats) + input + NodeField("first", "NoOp", {}, "");
};

TEST_F(ImportTest, AGraphSurvivesExport) {
  Import(negation);
  EXPECT_THAT(Names(), ElementsAre("x", "first", "y"));
  const std::string exported = Filled([&](auto* out) { TF_GraphToGraphDef(graph, out, status); });
  graph = Own(TF_NewGraph());
  TF_ImportGraphDefOptionsSetPrefix(how, "in");
  TF_ImportGraphDefOptionsSetDefaultDevice(how, "/device:CPU:0");
  Import(exported);
  EXPECT_STREQ(TF_OperationDevice(Named("in/y").oper), "/device:CPU:0");
  EXPECT_THAT(Compute(Named("in/y"), {{Named("in/x"), Scalar(3)}}), ElementsAre(-3));
}

TEST_F(ImportTest, TakenNamesAreRefusedOrNumbered) {
  Import(input);
  Import(negation);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "'x'"));
  TF_ImportGraphDefOptionsSetUniquifyNames(how, 1);
  Import(negation);
  EXPECT_EQ(TF_OperationInput({Named("y").oper, 0}).oper, Named("x_1").oper);
  TF_ImportGraphDefOptionsSetPrefix(how, "p");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(how, 1);
  Import(input);
  Import(input);
  EXPECT_THAT(Names(), ElementsAre("x", "x_1", "first", "y", "p/x", "p_1/x"));
}

TEST_F(ImportTest, InputsAreMappedAndResultsReturned) {
  const TF_Output four = Constant("four", Scalar(4));
  TF_Operation* instead = Add("NoOp", "instead", {}).oper;
  TF_Operation* before = Add("NoOp", "before", {}).oper;
  TF_ImportGraphDefOptionsAddInputMapping(how, "x", 0, four);
  TF_ImportGraphDefOptionsAddInputMapping(how, "absent", 2, four);
  TF_ImportGraphDefOptionsRemapControlDependency(how, "first", instead);
  TF_ImportGraphDefOptionsAddControlDependency(how, before);
  TF_ImportGraphDefOptionsAddReturnOutput(how, "y", 0);
  TF_ImportGraphDefOptionsAddReturnOutput(how, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOperation(how, "first");
  EXPECT_EQ(TF_ImportGraphDefOptionsNumReturnOutputs(how), 2);
  EXPECT_EQ(TF_ImportGraphDefOptionsNumReturnOperations(how), 1);
  auto* results = Own(TF_GraphImportGraphDefWithResults(graph, Buffer(negation), how, status),
                      TF_DeleteImportGraphDefResults);
  ASSERT_TRUE(Ok());

  int count = 0;
  TF_Output* outputs = nullptr;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  ASSERT_EQ(count, 2);
  EXPECT_EQ(outputs[1].oper, four.oper);
  EXPECT_THAT(Compute(outputs[0]), ElementsAre(-4));
  TF_Operation* controls[2];
  ASSERT_EQ(TF_OperationGetControlInputs(outputs[0].oper, controls, 2), 2);
  EXPECT_THAT(controls, ::testing::UnorderedElementsAre(instead, before));
  TF_Operation** operations = nullptr;
  TF_ImportGraphDefResultsReturnOperations(results, &count, &operations);
  EXPECT_EQ(operations[0], Named("first").oper);
  const char** names = nullptr;
  int* ports = nullptr;
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &ports);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(names[0], "absent");
  EXPECT_EQ(ports[0], 2);
}

TEST_F(ImportTest, ShapesAndColocationsFollowTheirNodes) {
  const std::string noted = AttrField("_output_shapes", Field(1, Field(7, ShapeProto({5}))));
  const auto beside = [](const std::string& name) {
    return AttrField("_class", Field(1, Field(2, "loc:@" + name)));
  };
  TF_ImportGraphDefOptionsSetPrefix(how, "p/");
  TF_ImportGraphDefOptionsAddReturnOutput(how, "y", 0);
  TF_Output y{};
  TF_GraphImportGraphDefWithReturnOutputs(
      graph, Buffer(input + NodeField("y", "Neg", {"x"}, floats + noted + beside("x"))), how, &y, 1, status);
  ASSERT_TRUE(Ok());
  EXPECT_EQ(TF_GraphGetTensorNumDims(graph, y, status), 1);
  EXPECT_THAT(Filled([&](auto* out) { TF_OperationToNodeDef(y.oper, out, status); }), HasSubstr("loc:@p/x"));

  TF_ImportGraphDefOptionsSetPrefix(how, "q");
  const std::string lonely = input + NodeField("y", "Neg", {"x"}, floats + beside("gone"));
  Import(lonely);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "gone"));
  TF_ImportGraphDefOptionsSetValidateColocationConstraints(how, 0);
  Import(lonely);
  EXPECT_TRUE(Ok());
}

TEST_F(ImportTest, ABadGraphAddsNothing) {
  const TF_Output kept = Input("kept");
  TF_ImportGraphDefOptionsAddInputMapping(how, "x", 0, kept);
  const std::string good = input + NodeField("good", "Neg", {"x"}, floats);
  for (const std::string& bad :
       {std::string("\xff"), input, NodeField("a", "Neg", {"nowhere"}, floats),
        NodeField("a", "Neg", {"b"}, floats) + NodeField("b", "Neg", {"a"}, floats),
        NodeField("a", "Neg", {"good"}, AttrField("T", Field(6, TF_INT32))),
        NodeField("a", "Mul", {"good"}, floats), NodeField("a", "Neg", {"good"}, "")}) {
    Import(good + bad);
    EXPECT_NE(TF_GetCode(status), TF_OK);
    EXPECT_THAT(Names(), ElementsAre("kept"));
    EXPECT_EQ(TF_OperationOutputNumConsumers(kept), 0);
  }
}

TEST_F(ImportTest, OwnUnknownOpsFailOnlyTheStepsThatNeedThem) {
  Import(negation + NodeField("odd", "Nonsense", {"x"}, "") + NodeField("after", "Neg", {"odd:1"}, floats));
  ASSERT_TRUE(Ok());
  EXPECT_EQ(TF_OperationOutputType({Named("odd").oper, 1}), TF_FLOAT);
  EXPECT_THAT(Compute(Named("y"), {{Named("x"), Scalar(1)}}), ElementsAre(-1));
  Fetch(NewSession(), Named("after"), {{Named("x"), Scalar(1)}});
  EXPECT_TRUE(Gave(TF_UNIMPLEMENTED, "Nonsense"));
}

TEST_F(ImportTest, OwnImportsOfOneLoopGetFramesApart) {
  const std::string frame = floats + AttrField("frame_name", Field(2, "frame"));
  const std::string doubling =
      input + NodeField("enter", "Enter", {"x"}, frame) +
      NodeField("merge", "Merge", {"enter", "next"}, floats + AttrField("N", Field(3, 2))) +
      NodeField("finite", "IsFinite", {"merge"}, floats) + NodeField("goes", "LoopCond", {"finite"}, "") +
      NodeField("switch", "Switch", {"merge", "goes"}, floats) +
      NodeField("twice", "AddV2", {"switch:1", "switch:1"}, floats) +
      NodeField("next", "NextIteration", {"twice"}, floats) + NodeField("exit", "Exit", {"switch"}, floats);
  for (const char* prefix : {"a", "b"}) {
    TF_ImportGraphDefOptionsSetPrefix(how, prefix);
    Import(doubling);
  }
  const TF_Output product = Add("Mul", "product", {Named("a/exit"), Named("b/exit")});
  EXPECT_THAT(Compute(product, {{Named("a/x"), Scalar(1)}, {Named("b/x"), Scalar(-1e30F)}}),
              ElementsAre(-INFINITY));
}

}  // namespace
}  // namespace c_api_test
