#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

class GraphTest : public Fixture {
 protected:
  Sizes ShapeOf(TF_Output output) {
    Sizes sizes(TF_GraphGetTensorNumDims(graph, output, status));
    TF_GraphGetTensorShape(graph, output, sizes.data(), static_cast<int>(sizes.size()), status);
    EXPECT_TRUE(Ok());
    return sizes;
  }
};

TEST_F(GraphTest, IsBuiltAndWalked) {
  const TF_Output x = Input("x");
  const TF_Output two = Constant("two", Scalar(2));
  const TF_Output terms[] = {x, two, x};
  TF_OperationDescription* description = TF_NewOperation(graph, "AddN", "sum");
  TF_AddInputList(description, terms, 3);
  TF_AddControlInput(description, two.oper);
  TF_SetDevice(description, "/cpu:0");
  TF_Operation* sum = TF_FinishOperation(description, status);
  ASSERT_TRUE(Ok());

  EXPECT_STREQ(TF_OperationName(sum), "sum");
  EXPECT_STREQ(TF_OperationOpType(sum), "AddN");
  EXPECT_STREQ(TF_OperationDevice(sum), "/cpu:0");
  EXPECT_EQ(TF_OperationNumInputs(sum), 3);
  EXPECT_EQ(TF_OperationNumOutputs(sum), 1);
  EXPECT_EQ(TF_OperationInputType({sum, 2}), TF_FLOAT);
  EXPECT_EQ(TF_OperationOutputType({sum, 0}), TF_FLOAT);
  EXPECT_EQ(TF_OperationInputListLength(sum, "inputs", status), 3);
  EXPECT_EQ(TF_OperationOutputListLength(sum, "sum", status), 1);
  EXPECT_EQ(TF_OperationOutputListLength(sum, "other", status), -1);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "other"));
  EXPECT_EQ(TF_OperationInput({sum, 1}).oper, two.oper);
  TF_Output inputs[3] = {};
  TF_OperationAllInputs(sum, inputs, 2);
  EXPECT_EQ(inputs[1].oper, two.oper);
  EXPECT_EQ(inputs[2].oper, nullptr);

  TF_Input consumers[2];
  EXPECT_EQ(TF_OperationOutputNumConsumers(x), 2);
  EXPECT_EQ(TF_OperationOutputConsumers(x, consumers, 2), 2);
  EXPECT_EQ(consumers[0].oper, sum);
  EXPECT_EQ(consumers[0].index + consumers[1].index, 2);
  TF_Operation* other = nullptr;
  EXPECT_EQ(TF_OperationNumControlInputs(sum), 1);
  EXPECT_EQ(TF_OperationGetControlInputs(sum, &other, 1), 1);
  EXPECT_EQ(other, two.oper);
  EXPECT_EQ(TF_OperationNumControlOutputs(two.oper), 1);
  EXPECT_EQ(TF_OperationGetControlOutputs(two.oper, &other, 1), 1);
  EXPECT_EQ(other, sum);

  std::vector<TF_Operation*> all;
  for (size_t position = 0; TF_Operation* next = TF_GraphNextOperation(graph, &position);)
    all.push_back(next);
  EXPECT_THAT(all, ElementsAre(x.oper, two.oper, sum));
  EXPECT_EQ(Named("sum").oper, sum);
  EXPECT_EQ(Named("nothing").oper, nullptr);
  EXPECT_THAT(
      Filled([&](auto* out) { TF_OperationToNodeDef(sum, out, status); }),
      HasSubstr(Field(2, "AddN") + Field(3, "x") + Field(3, "two") + Field(3, "x") + Field(3, "^two")));
  EXPECT_THAT(Compute({sum, 0}, {{x, Scalar(5)}}), ElementsAre(12));
}

TEST_F(GraphTest, KnowsItsOpsAndVersion) {
  EXPECT_THAT(Filled([&](auto* out) { TF_GraphGetOpDef(graph, "MatMul", out, status); }),
              HasSubstr("transpose_b"));
  EXPECT_THAT(Filled([&](auto* out) { TF_GraphVersions(graph, out, status); }), HasSubstr(Field(1, 2129)));
  TF_GraphGetOpDef(graph, "Nonsense", Own(TF_NewBuffer()), status);
  EXPECT_TRUE(Gave(TF_NOT_FOUND, "Nonsense"));
  EXPECT_THAT(TextOf(Own(TF_GetAllOpList())), HasSubstr(Field(1, "Conv2D")));
  EXPECT_EQ(TF_OpIsStateful("RandomUniform", status), 1);
  EXPECT_EQ(TF_OpIsStateful("Neg", status), 0);
  TF_Operation* plain = TF_FinishOperationLocked(TF_NewOperationLocked(graph, "NoOp", "plain"), status);
  EXPECT_EQ(Named("plain").oper, plain);
  const TF_Output variable = Add("VariableV2", "v", {}, [](auto* node) {
    TF_SetAttrType(node, "dtype", TF_INT32);
    TF_SetAttrShape(node, "shape", nullptr, 0);
  });
  EXPECT_EQ(TF_OperationOutputType(variable), TF_INT32 + 100);
}

TEST_F(GraphTest, ABadOperationIsRefusedAndLeavesNoTrace) {
  const TF_Output x = Input("x");
  const TF_Output n = Input("n", TF_INT32);
  const struct {
    const char* op;
    const char* name;
    std::vector<TF_Output> inputs;
  } cases[] = {
      {"Nonsense", "a", {}}, {"Neg", "x", {x}},  {"Neg", "a", {x, x}}, {"Mul", "a", {x}},
      {"Mul", "a", {x, n}},  {"AddN", "a", {x}}, {"Cast", "a", {x}},   {"Assign", "a", {x, x}},
  };
  for (const auto& bad : cases) {
    EXPECT_EQ(Try(bad.op, bad.name, bad.inputs).oper, nullptr) << bad.op;
    EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT)) << bad.op;
  }
  EXPECT_EQ(TF_OperationOutputNumConsumers(x), 0);
  EXPECT_THAT(Compute(Add("Neg", "a", {x}), {{x, Scalar(1)}}), ElementsAre(-1));
}

TEST_F(GraphTest, OwnNullsAndStrangersAreRefused) {
  const TF_Output foreign = Input("foreign");
  graph = Own(TF_NewGraph());
  const TF_Output x = Input("x");
  Try("Neg", "y", {foreign});
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "another graph"));
  Try("Neg", "a b", {x});
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "cannot name a node"));
  Try("Neg", "y", {{}});
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "is null"));
  Try("Neg", "y", {{x.oper, 1}});
  EXPECT_TRUE(Gave(TF_OUT_OF_RANGE, "no output 1"));
  Try("Neg", "y", {x}, [](auto* node) { TF_SetAttrIntList(node, "_a", nullptr, 2); });
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "node 'y' (op Neg): attribute '_a'"));
  TF_FinishOperation(TF_NewOperation(nullptr, nullptr, nullptr), status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "is null"));
  TF_GraphToGraphDef(graph, Buffer("taken"), status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "not empty"));
  EXPECT_EQ(TF_OperationNumInputs(nullptr), 0);
  EXPECT_EQ(TF_OperationOutputType({x.oper, 9}), 0);
}

TEST_F(GraphTest, ShapesAreInferredAndRefined) {
  const TF_Output x = Input("x");
  EXPECT_EQ(TF_GraphGetTensorNumDims(graph, x, status), -1);
  for (const Sizes& sizes : {Sizes{2, -1}, Sizes{-1, -1}})
    TF_GraphSetTensorShape(graph, x, sizes.data(), 2, status);
  EXPECT_THAT(ShapeOf(x), ElementsAre(2, -1));
  const int64_t wrong[] = {3, 3};
  TF_GraphSetTensorShape(graph, x, wrong, 2, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  const TF_Output y = Add("MatMul", "y", {x, Constant("w", Make(TF_FLOAT, Floats(12), {3, 4}))});
  EXPECT_THAT(ShapeOf(y), ElementsAre(2, 4));
  int64_t size = 0;
  TF_GraphGetTensorShape(graph, y, &size, 1, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));

  TF_Tensor* value = nullptr;
  EXPECT_EQ(TF_TryEvaluateConstant(graph, y, &value, status), 0);
  ASSERT_EQ(TF_TryEvaluateConstant(graph, Add("Shape", "shape", {y}), &value, status), 1);
  EXPECT_THAT(Values<int>(Own(value)), ElementsAre(2, 4));
  ASSERT_EQ(TF_TryEvaluateConstant(graph, Add("Neg", "minus", {Constant("c", Scalar(3))}), &value, status),
            1);
  EXPECT_THAT(Values<float>(Own(value)), ElementsAre(-3));
}

TEST_F(GraphTest, IsEdited) {
  const TF_Output one = Constant("one", Scalar(1));
  const TF_Output two = Constant("two", Scalar(-2));
  const TF_Output y = Add("LeakyRelu", "y", {one});
  TF_UpdateEdge(graph, two, {y.oper, 0}, status);
  EXPECT_EQ(TF_OperationOutputNumConsumers(one), 0);
  TF_UpdateEdge(graph, two, {y.oper, 1}, status);
  EXPECT_TRUE(Gave(TF_OUT_OF_RANGE));
  TF_AddOperationControlInput(graph, y.oper, one.oper);
  EXPECT_EQ(TF_OperationNumControlInputs(y.oper), 1);
  TF_RemoveAllControlInputs(graph, y.oper);
  EXPECT_EQ(TF_OperationNumControlOutputs(one.oper), 0);
  TF_SetRequestedDevice(graph, y.oper, "/device:CPU:0");
  EXPECT_STREQ(TF_OperationDevice(y.oper), "/device:CPU:0");

  const int attrs = TF_OperationGetNumAttrs(y.oper);
  TF_SetAttr(graph, y.oper, "_note", Buffer(Field(3, 1)), status);
  EXPECT_EQ(TF_OperationGetNumAttrs(y.oper), attrs + 1);
  TF_ClearAttr(graph, y.oper, "_note", status);
  EXPECT_EQ(TF_OperationGetNumAttrs(y.oper), attrs);
  // The float 0.5.
  TF_SetAttr(graph, y.oper, "alpha", Buffer(std::string("\x25\0\0\0\x3f", 5)), status);
  EXPECT_THAT(Compute(y), ElementsAre(-1));
}

TEST_F(GraphTest, OwnEditsThatBreakTypesAreRefused) {
  const TF_Output y = Add("Neg", "y", {Constant("one", Scalar(1))});
  TF_UpdateEdge(graph, Input("n", TF_INT32), {y.oper, 0}, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "takes float"));
  TF_SetAttr(graph, y.oper, "T", Buffer(Field(6, TF_INT32)), status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "inputs or outputs"));
  EXPECT_THAT(Compute(y), ElementsAre(-1));
}

}  // namespace
}  // namespace c_api_test
