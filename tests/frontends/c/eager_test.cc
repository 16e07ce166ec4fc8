#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

constexpr char kCpu[] = "/job:localhost/replica:0/task:0/device:CPU:0";

class EagerTest : public Fixture {
 protected:
  using Handles = std::vector<TFE_TensorHandle*>;
  using Configure = std::function<void(TFE_Op*)>;

  TFE_TensorHandle* Keep(TFE_TensorHandle* handle) { return Own(handle, TFE_DeleteTensorHandle); }
  TFE_TensorHandle* Handle(const TF_Tensor* tensor) { return Keep(TFE_NewTensorHandle(tensor, status)); }
  TFE_Op* Op(const char* name, const Handles& inputs = {}) {
    TFE_Op* op = Own(TFE_NewOp(context, name, status), TFE_DeleteOp);
    for (TFE_TensorHandle* input : inputs) TFE_OpAddInput(op, input, status);
    return op;
  }
  Handles Execute(TFE_Op* op, int room = 8) {
    Handles results(room);
    TFE_Execute(op, results.data(), &room, status);
    results.resize(TF_GetCode(status) == TF_OK ? room : 0);
    for (TFE_TensorHandle* result : results) Keep(result);
    return results;
  }
  // Gives the first result, if there is one.
  TFE_TensorHandle* Call(const char* name, const Handles& inputs, const Configure& configure = {}) {
    TFE_Op* op = Op(name, inputs);
    if (configure) configure(op);
    const Handles results = Execute(op);
    EXPECT_TRUE(Ok()) << name;
    return results.empty() ? nullptr : results[0];
  }
  template <class T = float>
  std::vector<T> Read(TFE_TensorHandle* handle) {
    return Values<T>(Own(TFE_TensorHandleResolve(handle, status)));
  }

  TFE_ContextOptions* settings = Own(TFE_NewContextOptions(), TFE_DeleteContextOptions);
  TFE_Context* context = Own(TFE_NewContext(settings, status), TFE_DeleteContext);
};

TEST_F(EagerTest, AContextKeepsItsOptions) {
  TFE_ContextOptionsSetAsync(settings, 1);
  TFE_ContextOptionsSetDevicePlacementPolicy(settings, TFE_DEVICE_PLACEMENT_WARN);
  TFE_ContextOptionsSetConfig(settings, "\xff", 1, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  context = Own(TFE_NewContext(settings, status), TFE_DeleteContext);
  EXPECT_EQ(TFE_ContextGetDevicePlacementPolicy(context), TFE_DEVICE_PLACEMENT_WARN);
  TFE_ContextSetThreadLocalDevicePlacementPolicy(context, TFE_DEVICE_PLACEMENT_SILENT);
  EXPECT_EQ(TFE_ContextGetDevicePlacementPolicy(context), TFE_DEVICE_PLACEMENT_SILENT);
  EXPECT_STREQ(TF_DeviceListName(Own(TFE_ContextListDevices(context, status)), 0, status), kCpu);
  TFE_TensorHandle* result = Call("Neg", {Handle(Scalar(1))});
  TFE_ContextAsyncWait(context, status);
  EXPECT_THAT(Read(result), ElementsAre(-1));
}

TEST_F(EagerTest, AHandleDescribesItsTensor) {
  const int64_t sizes[] = {1, 2};
  TF_Tensor* tensor = Own(TFE_AllocateHostTensor(context, TF_INT32, sizes, 2, status));
  std::fill_n(static_cast<int*>(TF_TensorData(tensor)), 2, 7);
  TFE_TensorHandle* handle = Keep(TFE_NewTensorHandleFromTensor(context, tensor, status));
  EXPECT_EQ(TFE_TensorHandleDataType(handle), TF_INT32);
  EXPECT_EQ(TFE_TensorHandleNumDims(handle, status), 2);
  EXPECT_EQ(TFE_TensorHandleNumElements(handle, status), 2);
  EXPECT_EQ(TFE_TensorHandleDim(handle, 1, status), 2);
  EXPECT_STREQ(TFE_TensorHandleDeviceName(handle, status), kCpu);
  EXPECT_STREQ(TFE_TensorHandleBackingDeviceName(handle, status), kCpu);
  EXPECT_STREQ(TFE_TensorHandleDeviceType(handle, status), "CPU");
  EXPECT_EQ(TFE_TensorHandleDeviceID(handle, status), 0);
  auto* info = Own(TFE_TensorHandleTensorDebugInfo(handle, status), TFE_DeleteTensorDebugInfo);
  EXPECT_EQ(TFE_TensorDebugInfoOnDeviceNumDims(info), 2);
  EXPECT_EQ(TFE_TensorDebugInfoOnDeviceDim(info, 1), 2);
  EXPECT_THAT(Read<int>(Keep(TFE_TensorHandleCopySharingTensor(handle, status))), ElementsAre(7, 7));
  EXPECT_THAT(Read<int>(Keep(TFE_TensorHandleCopyToDevice(handle, context, "CPU:0", status))),
              ElementsAre(7, 7));
  EXPECT_EQ(TFE_TensorHandleCopyToDevice(handle, context, "GPU:0", status), nullptr);
  EXPECT_EQ(TFE_TensorHandleNumDims(nullptr, status), -1);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
}

TEST_F(EagerTest, AnOpDescribesItselfAndIsReused) {
  Handles parts = {Handle(Vector({1})), Handle(Vector({2, 3}))};
  TFE_Op* op = Op("ConcatV2");
  TFE_OpAddInputList(op, parts.data(), 2, status);
  TFE_OpAddInput(op, Handle(Integer(0)), status);
  TFE_OpSetDevice(op, kCpu, status);
  EXPECT_STREQ(TFE_OpGetDevice(op, status), kCpu);
  EXPECT_STREQ(TFE_OpGetName(op, status), "ConcatV2");
  EXPECT_EQ(TFE_OpGetContext(op, status), context);
  EXPECT_EQ(TFE_OpGetFlatInputCount(op, status), 3);
  EXPECT_EQ(TFE_OpGetFlatInput(op, 1, status), parts[1]);
  EXPECT_EQ(TFE_OpGetInputLength(op, "values", status), 2);
  EXPECT_EQ(TFE_OpGetOutputLength(op, "output", status), 1);
  unsigned char is_list = 1;
  EXPECT_EQ(TFE_OpGetAttrType(op, "N", &is_list, status), TF_ATTR_INT);
  EXPECT_EQ(is_list, 0);
  EXPECT_EQ(TFE_OpNameGetAttrType(context, "Conv2D", "strides", &is_list, status), TF_ATTR_INT);
  EXPECT_EQ(is_list, 1);
  EXPECT_THAT(Read(Execute(op).at(0)), ElementsAre(1, 2, 3));

  TFE_OpReset(op, "AddN", nullptr, status);
  TFE_OpSetAttrInt(op, "N", 2);
  TFE_OpSetAttrType(op, "T", TF_FLOAT);
  for (int term = 0; term < 2; ++term) TFE_OpAddInput(op, parts[1], status);
  EXPECT_THAT(Read(Execute(op).at(0)), ElementsAre(4, 6));
  EXPECT_THAT(Read(parts[1]), ElementsAre(2, 3));
}

TEST_F(EagerTest, AttributesOfEachKindReachTheKernel) {
  TFE_TensorHandle* row = Handle(Make<float>(TF_FLOAT, {-4, 2}, {1, 2}));
  EXPECT_THAT(Read(Call("LeakyRelu", {row}, [](auto* op) { TFE_OpSetAttrFloat(op, "alpha", 0.5); })),
              ElementsAre(-2, 2));
  EXPECT_THAT(Read(Call("MatMul", {row, row}, [](auto* op) { TFE_OpSetAttrBool(op, "transpose_b", 1); })),
              ElementsAre(20));
  const std::string yes = Field(5, 1);
  EXPECT_EQ(Read(Call("MatMul", {row, row},
                      [&](auto* op) {
                        TFE_OpSetAttrValueProto(op, "transpose_a", yes.data(), yes.size(), status);
                      }))
                .size(),
            4);
  const float bounds[] = {0, 1};
  EXPECT_THAT(Read<int>(Call("Bucketize", {row},
                             [&](auto* op) { TFE_OpSetAttrFloatList(op, "boundaries", bounds, 2); })),
              ElementsAre(0, 2));
  const int64_t zero = 0;
  EXPECT_EQ(TFE_TensorHandleNumDims(
                Call("Squeeze", {row}, [&](auto* op) { TFE_OpSetAttrIntList(op, "squeeze_dims", &zero, 1); }),
                status),
            1);
  EXPECT_THAT(Read(Call("Const", {},
                        [&](auto* op) {
                          TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
                          TFE_OpSetAttrTensor(op, "value", Scalar(8), status);
                          const unsigned char flag = 1;
                          const void* const text = "a";
                          const size_t length = 1;
                          TFE_OpSetAttrBoolList(op, "_flags", &flag, 1);
                          TFE_OpSetAttrStringList(op, "_texts", &text, &length, 1);
                        })),
              ElementsAre(8));

  const TF_DataType type = TF_FLOAT;
  const int64_t* shape = &zero;
  const int rank = 0;
  TFE_TensorHandle* queue = Call("FIFOQueueV2", {}, [&](auto* op) {
    TFE_OpSetAttrTypeList(op, "component_types", &type, 1);
    TFE_OpSetAttrShapeList(op, "shapes", &shape, &rank, 1, status);
    TFE_OpSetAttrString(op, "shared_name", "queue", 5);
  });
  TFE_Op* enqueue = Op("QueueEnqueueV2", {queue});
  TFE_OpAddInputList(enqueue, &row, 1, status);
  Execute(enqueue);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "[1,2]"));
}

TEST_F(EagerTest, AnAttributeKeepsItsFirstValue) {
  const auto types = [](TFE_Op* op) {
    TFE_OpSetAttrType(op, "SrcT", TF_UINT8);
    TFE_OpSetAttrType(op, "DstT", TF_FLOAT);
    TFE_OpSetAttrType(op, "DstT", TF_DOUBLE);
  };
  EXPECT_THAT(Read(Call("Cast", {Handle(Integer(300))}, types)), ElementsAre(300));
}

TEST_F(EagerTest, StateLastsBetweenOps) {
  const auto floats = [](TFE_Op* op) { TFE_OpSetAttrType(op, "dtype", TF_FLOAT); };
  TFE_TensorHandle* variable = Call("VarHandleOp", {}, [&](auto* op) {
    floats(op);
    TFE_OpSetAttrShape(op, "shape", nullptr, -1, status);
  });
  TFE_TensorHandle* ones = Handle(Vector(Floats(9, 1)));
  Call("AssignVariableOp", {variable, ones});
  TFE_TensorHandle* before = Call("ReadVariableOp", {variable}, floats);
  Call("AssignAddVariableOp", {variable, ones});
  EXPECT_EQ(Read(before), Floats(9, 1));

  const auto draw = [&] {
    return Read(Call("RandomUniform", {Handle(Make<int>(TF_INT32, {2}, {1}))}, [&](auto* op) {
      floats(op);
      TFE_OpSetAttrInt(op, "seed", 5);
    }));
  };
  const Floats first = draw();
  EXPECT_NE(draw(), first);
  TFE_ContextClearCaches(context);
  EXPECT_EQ(draw(), first);
  EXPECT_EQ(Read(Call("ReadVariableOp", {variable}, floats)), Floats(9, 2));

  TFE_ContextStartStep(context);
  const auto elements = [](TFE_Op* op) { TFE_OpSetAttrType(op, "elem_type", TF_FLOAT); };
  TFE_TensorHandle* stack = Call("StackV2", {Handle(Integer(4))}, elements);
  Call("StackPushV2", {stack, ones});
  EXPECT_EQ(Read(Call("StackPopV2", {stack}, elements)), Floats(9, 1));
  TFE_ContextEndStep(context);
}

TEST_F(EagerTest, FunctionsAreAddedCalledAndRemoved) {
  TFE_ContextAddFunction(context, Negation("Minus"), status);
  const std::string square =
      Filled([&](auto* out) { TF_FunctionToFunctionDef(Negation("Squared", "Square"), out, status); });
  TFE_ContextAddFunctionDef(context, square.data(), square.size(), status);
  EXPECT_THAT(Filled([&](auto* out) { TFE_ContextGetFunctionDef(context, "Minus", out, status); }),
              HasSubstr("Neg"));
  TFE_TensorHandle* three = Handle(Scalar(3));
  EXPECT_THAT(Read(Call("Minus", {three})), ElementsAre(-3));

  const TF_DataType type = TF_FLOAT;
  const auto on_three = [&](TFE_Op* op) {
    TFE_OpAddInputList(op, &three, 1, status);
    TFE_OpSetAttrTypeList(op, "Tout", &type, 1);
  };
  EXPECT_THAT(Read(Call("If", {Handle(Integer(0))},
                        [&](auto* op) {
                          on_three(op);
                          TFE_OpSetAttrFunction(op, "then_branch", Op("Minus"));
                          TFE_OpSetAttrFunctionName(op, "else_branch", "Squared", 7);
                        })),
              ElementsAre(9));
  EXPECT_THAT(Read(Call("Case", {Handle(Integer(1))},
                        [&](auto* op) {
                          on_three(op);
                          const TFE_Op* branches[] = {Op("Squared"), Op("Minus")};
                          TFE_OpSetAttrFunctionList(op, "branches", branches, 2);
                        })),
              ElementsAre(-3));

  EXPECT_EQ(TFE_ContextHasFunction(context, "Minus"), 1);
  TFE_ContextRemoveFunction(context, "Minus", status);
  EXPECT_EQ(TFE_ContextHasFunction(context, "Minus"), 0);
  TFE_ContextAddFunction(context, Negation("Minus", "Abs"), status);
  EXPECT_THAT(Read(Call("Minus", {three})), ElementsAre(3));
}

TEST_F(EagerTest, OwnBadOpsGiveAStatus) {
  EXPECT_EQ(Op("Nonsense"), nullptr);
  EXPECT_TRUE(Gave(TF_NOT_FOUND, "Nonsense"));
  TFE_TensorHandle* one = Handle(Scalar(1));
  const std::pair<TFE_Op*, const char*> cases[] = {
      {nullptr, "the op is null"},
      {Op("Mul", {one}), "1 inputs but takes 2"},
      {Op("Mul", {one, Handle(Integer(1))}), "int32"},
      {Op("Cast", {one}), "'DstT' is missing"},
      {Op("MatMul", {one, one}), "MatMul"},
      {Op("Assign", {one, one}), "reference"},
  };
  for (const auto& [op, message] : cases) {
    Execute(op);
    EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, message));
  }
  Execute(Op("Neg", {one}), 0);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "room for 0"));
  Op("Neg", {nullptr});
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "is null"));
  TFE_TensorHandleDim(one, 0, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
}

}  // namespace
}  // namespace c_api_test
