#include <thread>

#include "frontends/c/fixture.h"
#include "support/process_use.h"

namespace c_api_test {
namespace {

using runnel::test::ReadFloats;

class SessionsTest : public Fixture {
 protected:
  TF_Output Variable(const char* name) {
    return Add("VarHandleOp", name, {}, [&](auto* node) {
      TF_SetAttrType(node, "dtype", TF_FLOAT);
      TF_SetAttrShape(node, "shape", nullptr, -1);
      TF_SetAttrString(node, "shared_name", name, std::strlen(name));
    });
  }
  TF_Output Read(TF_Output variable) {
    return Add("ReadVariableOp", "read", {variable},
               [](auto* node) { TF_SetAttrType(node, "dtype", TF_FLOAT); });
  }
  void Assign(TF_Session* session, TF_Output assignment, TF_Output input, TF_Tensor* value) {
    TF_SessionRun(session, nullptr, &input, &value, 1, nullptr, nullptr, 0, &assignment.oper, 1, nullptr,
                  status);
    EXPECT_TRUE(Ok());
  }
  TF_Session* LoadDigits(TF_Graph* into, TF_Buffer* meta_graph = nullptr, const char* tag = "serve") {
    return TF_LoadSessionFromSavedModel(options, nullptr, RUNNEL_EXAMPLE "/model", &tag, 1, into, meta_graph,
                                        status);
  }
  TF_Server* NewServer(const std::string& job = "local") {
    const std::string definition =
        Field(1, Field(1, Field(1, "local") + Field(2, Field(1, 0) + Field(2, "127.0.0.1:0")))) +
        Field(2, job) + Field(5, "grpc");
    return Own(TF_NewServer(definition.data(), definition.size(), status), TF_DeleteServer);
  }

  TF_Tensor* images = Make(TF_FLOAT, ReadFloats(RUNNEL_EXAMPLE "/images.npy", 2048), {8, 16, 16, 1});
};

TEST_F(SessionsTest, ASavedModelGivesStocksAnswers) {
  TF_Buffer* meta_graph = Own(TF_NewBuffer());
  TF_Session* session = Own(LoadDigits(graph, meta_graph));
  ASSERT_TRUE(Ok());
  EXPECT_THAT(TextOf(meta_graph), HasSubstr("serving_default_images:0"));
  const TF_Output input = Named("serving_default_images");
  const TF_Output probabilities{Named("StatefulPartitionedCall").oper, 2};
  EXPECT_EQ(TF_GraphGetTensorNumDims(graph, input, status), 4);
  EXPECT_EQ(TF_GraphGetTensorNumDims(graph, probabilities, status), 2);
  EXPECT_THAT(
      Values<float>(Fetch(session, probabilities, {{input, images}})),
      ::testing::Pointwise(::testing::FloatNear(1e-5), ReadFloats(RUNNEL_EXAMPLE "/probabilities.npy", 80)));

  EXPECT_EQ(LoadDigits(Own(TF_NewGraph()), nullptr, "train"), nullptr);
  EXPECT_TRUE(Gave(TF_NOT_FOUND, "train"));
  const char* const tag = "serve";
  for (const char* path : {RUNNEL_EXAMPLE "/nothing", RUNNEL_EXAMPLE}) {
    TF_LoadSessionFromSavedModel(options, nullptr, path, &tag, 1, Own(TF_NewGraph()), nullptr, status);
    EXPECT_TRUE(Gave(TF_NOT_FOUND, path));
  }
}

TEST_F(SessionsTest, OwnThousandCyclesLeaveNothingBehind) {
  runnel::test::ExpectFlatOverCycles(1000, [&] {
    TF_Graph* loaded = TF_NewGraph();
    TF_Session* session = LoadDigits(loaded);
    const TF_Output input{TF_GraphOperationByName(loaded, "serving_default_images"), 0};
    const TF_Output digit{TF_GraphOperationByName(loaded, "StatefulPartitionedCall"), 1};
    TF_DeleteGraph(loaded);
    TF_Tensor* digits = nullptr;
    TF_SessionRun(session, nullptr, &input, &images, 1, &digit, &digits, 1, nullptr, 0, nullptr, status);
    EXPECT_THAT(Values<int64_t>(digits), ElementsAre(3, 1, 4, 1, 5, 9, 2, 6));
    TF_DeleteTensor(digits);
    TF_CloseSession(session, status);
    TF_DeleteSession(session, status);
  });
}

TEST_F(SessionsTest, TheGraphGrowsUnderASessionUntilItIsClosed) {
  const TF_Buffer* config = Own(TF_CreateConfig(0, 0, 1));
  TF_SetConfig(options, config->data, config->length, status);
  TF_Session* session = NewSession();
  const TF_Output x = Constant("x", Scalar(2));
  EXPECT_THAT(Values<float>(Fetch(session, x)), ElementsAre(2));
  TF_GraphCopyFunction(graph, Negation("F"), nullptr, status);
  const TF_Output y = Add("F", "y", {x});
  EXPECT_THAT(Values<float>(Fetch(session, y)), ElementsAre(-2));
  EXPECT_TRUE(Ok());

  const TF_Output input = Input("input");
  const TF_Output traced = Add("Exp", "traced", {input});
  TF_ExtendSession(session, status);
  TF_Tensor* value = Scalar(0);
  TF_Tensor* result = nullptr;
  const auto step = [&](TF_Buffer* metadata) {
    TF_SessionRun(session, Own(TF_CreateRunOptions(1)), &input, &value, 1, &traced, &result, 1, nullptr, 0,
                  metadata, status);
  };
  EXPECT_THAT(Filled(step), HasSubstr("traced"));
  Own(result);
  TF_CloseSession(session, status);
  EXPECT_EQ(Fetch(session, x), nullptr);
  EXPECT_TRUE(Gave(TF_CANCELLED, "closed"));
  TF_SetConfig(options, "\xff", 1, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
}

TEST_F(SessionsTest, StringsAndEmptyTensorsPass) {
  const TF_Output text = Input("text", TF_STRING);
  const TF_Output x = Input("x");
  const TF_Output twice = Add("Add", "twice", {text, text});
  TF_Session* session = NewSession();
  for (const std::string part : {"", "short", "longer than fits inside"}) {
    const TF_Tensor* result = Fetch(session, twice, {{text, String(part.c_str())}});
    ASSERT_TRUE(Ok());
    EXPECT_EQ(TextOf(static_cast<TF_TString*>(TF_TensorData(result))), part + part);
  }
  EXPECT_EQ(TF_Dim(Fetch(session, Add("Neg", "y", {x}), {{x, Make<float>(TF_FLOAT, {}, {0, 3})}}), 1), 3);
}

TEST_F(SessionsTest, OwnTensorsNeverShareWithASessionsState) {
  const TF_Output x = Input("x");
  const TF_Output variable = Variable("v");
  const TF_Output assignment = Add("AssignVariableOp", "assign", {variable, x});
  const TF_Output read = Read(variable);
  TF_Session* session = NewSession();
  TF_Tensor* given = Vector(Floats(100, 1));
  Assign(session, assignment, x, given);
  for (const TF_Tensor* tensor : {given, Fetch(session, read)})
    *static_cast<float*>(TF_TensorData(tensor)) = 9;
  EXPECT_EQ(Values<float>(Fetch(session, read, {{variable, Fetch(session, variable)}})), Floats(100, 1));
}

TEST_F(SessionsTest, OwnBadStepsGiveAStatus) {
  const TF_Output x = Input("x");
  const TF_Output y = Add("Neg", "y", {x});
  TF_Session* session = NewSession();
  const int64_t many = 9;
  TF_Tensor* stretched = Scalar(1);
  TF_SetShape(stretched, &many, 1);
  const std::pair<Feeds, const char*> cases[] = {
      {{}, "'x'"},
      {{{x, nullptr}}, "the value for 'x': the tensor is null"},
      {{{x, Integer(1)}}, "int32"},
      {{{{}, Scalar(1)}}, "is null"},
      {{{x, stretched}}, "only 4 bytes"},
      {{{x, Own(TF_AllocateTensor(TF_STRING, &many, 1, 72))}}, "24 for each element"},
  };
  for (const auto& [feeds, message] : cases) {
    EXPECT_EQ(Fetch(session, y, feeds), nullptr);
    EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, message));
  }
  Fetch(nullptr, y);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "the session is null"));
  TF_Reset(options, nullptr, 0, status);
  EXPECT_TRUE(Gave(TF_UNIMPLEMENTED));
}

TEST_F(SessionsTest, ThreadsShareASessionWhileTheGraphGrows) {
  const TF_Output x = Input("x");
  const TF_Output y = Add("Square", "y", {x});
  TF_Session* session = NewSession();
  std::vector<std::jthread> threads;
  for (const float value : {1.F, 2.F, 3.F}) {
    threads.emplace_back([&, value, input = Scalar(value)] {
      TF_Status* own = TF_NewStatus();
      for (int step = 0; step < 200; ++step) {
        TF_Tensor* result = nullptr;
        TF_SessionRun(session, nullptr, &x, &input, 1, &y, &result, 1, nullptr, 0, nullptr, own);
        EXPECT_THAT(Values<float>(result), ElementsAre(value * value));
        TF_DeleteTensor(result);
      }
      TF_DeleteStatus(own);
    });
  }
  for (int count = 0; count < 50; ++count) Add("Neg", std::to_string(count).c_str(), {y});
}

TEST_F(SessionsTest, APartialRunIsFedInParts) {
  const TF_Output inputs[] = {Input("a"), Input("b")};
  const TF_Output square = Add("Square", "square", {inputs[0]});
  const TF_Output outputs[] = {square, Add("Sub", "rest", {square, inputs[1]})};
  TF_Session* session = NewSession();
  const char* handle = nullptr;
  TF_SessionPRunSetup(session, inputs, 2, outputs, 2, nullptr, 0, &handle, status);
  Own(const_cast<char*>(handle), TF_DeletePRunHandle);
  TF_Tensor* const values[] = {Scalar(3), Scalar(4)};
  TF_Tensor* result = nullptr;
  for (const int part : {0, 1}) {
    TF_SessionPRun(session, handle, inputs + part, values + part, 1, outputs + part, &result, 1, nullptr, 0,
                   status);
    EXPECT_THAT(Values<float>(Own(result)), ElementsAre(part == 0 ? 9 : 5));
  }
  TF_SessionPRun(session, handle, inputs, values, 1, outputs, &result, 1, nullptr, 0, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
}

TEST_F(SessionsTest, TheOlderSessionGoesByNames) {
  Add("Neg", "y", {Input("x")});
  const std::string graph_def = Filled([&](auto* out) { TF_GraphToGraphDef(graph, out, status); });
  TF_DeprecatedSession* session = TF_NewDeprecatedSession(options, status);
  TF_ExtendGraph(session, graph_def.data(), graph_def.size(), status);
  const char* x = "x:0";
  const char* y = "y:0";
  const char* unknown = "z";
  TF_Tensor* value = Scalar(2);
  TF_Tensor* result = nullptr;
  TF_Run(session, nullptr, &x, &value, 1, &y, &result, 1, nullptr, 0, nullptr, status);
  EXPECT_THAT(Values<float>(Own(result)), ElementsAre(-2));
  TF_Run(session, nullptr, nullptr, nullptr, 0, nullptr, nullptr, 0, &unknown, 1, nullptr, status);
  EXPECT_TRUE(Gave(TF_NOT_FOUND, "z"));
  const char* handle = nullptr;
  TF_PRunSetup(session, &x, 1, &y, 1, nullptr, 0, &handle, status);
  TF_PRun(session, handle, &x, &value, 1, &y, &result, 1, nullptr, 0, status);
  TF_DeletePRunHandle(handle);
  EXPECT_THAT(Values<float>(Own(result)), ElementsAre(-2));
  EXPECT_EQ(TF_DeviceListCount(Own(TF_DeprecatedSessionListDevices(session, status))), 1);
  TF_CloseDeprecatedSession(session, status);
  TF_DeleteDeprecatedSession(session, status);
  EXPECT_TRUE(Ok());
}

TEST_F(SessionsTest, ASeededOpHasOneStreamInEachSession) {
  const TF_Output shape = Constant("shape", Make<int>(TF_INT32, {2}, {1}));
  const TF_Output draw = Add("RandomUniform", "draw", {shape}, [](auto* node) {
    TF_SetAttrType(node, "dtype", TF_FLOAT);
    TF_SetAttrInt(node, "seed", 5);
  });
  const TF_Output same = Add("Identity", "same", {draw});
  const auto stream = [&](const std::vector<TF_Output>& fetches) {
    TF_Session* session = NewSession();
    std::vector<Floats> drawn;
    for (const TF_Output& fetch : fetches) {
      TF_Tensor* result = nullptr;
      TF_SessionRun(session, nullptr, nullptr, nullptr, 0, &fetch, &result, 1, nullptr, 0, nullptr, status);
      EXPECT_TRUE(Ok());
      drawn.push_back(Values<float>(Own(result)));
    }
    return drawn;
  };
  const std::vector<Floats> expected = stream({draw, draw, draw});
  EXPECT_NE(expected[0], expected[1]);
  EXPECT_EQ(stream({draw, same, draw}), expected);
}

TEST_F(SessionsTest, DevicesAreListed) {
  const TF_DeviceList* list = Own(TF_SessionListDevices(NewSession(), status));
  EXPECT_STREQ(TF_DeviceListName(list, 0, status), "/job:localhost/replica:0/task:0/device:CPU:0");
  EXPECT_STREQ(TF_DeviceListType(list, 0, status), "CPU");
  EXPECT_GT(TF_DeviceListMemoryBytes(list, 0, status), 0);
  EXPECT_NE(TF_DeviceListIncarnation(list, 0, status), 0);
  EXPECT_EQ(TF_DeviceListName(list, 1, status), nullptr);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
}

TEST_F(SessionsTest, OwnServerKeepsVariablesUntilItIsReset) {
  EXPECT_EQ(NewServer("other"), nullptr);
  TF_Server* server = NewServer();
  TF_ServerStart(server, status);
  ASSERT_TRUE(Ok());
  TF_SetTarget(options, TF_ServerTarget(server));
  const TF_Output x = Input("x");
  const TF_Output variable = Variable("v");
  const TF_Output read = Read(variable);
  Assign(NewSession(), Add("AssignVariableOp", "assign", {variable, x}), x, Scalar(6));
  EXPECT_THAT(Compute(read), ElementsAre(6));
  TF_Reset(options, nullptr, 0, status);
  Fetch(NewSession(), read);
  EXPECT_TRUE(Gave(TF_FAILED_PRECONDITION));

  std::jthread waiting([server, own = Own(TF_NewStatus(), TF_DeleteStatus)] { TF_ServerJoin(server, own); });
  TF_ServerStop(server, status);
  TF_ServerStart(server, status);
  EXPECT_TRUE(Gave(TF_FAILED_PRECONDITION, "stopped"));
}

TEST_F(SessionsTest, OwnServerTakesItsBoundsFromTheEnvironment) {
  const auto load = [&](const char* variable, const char* value) {
    setenv(variable, value, 1);
    TF_SetTarget(options, TF_ServerTarget(NewServer()));
    unsetenv(variable);
    Own(LoadDigits(Own(TF_NewGraph())));
  };
  load("RUNNEL_ALLOW_PATH", RUNNEL_EXAMPLE);
  EXPECT_TRUE(Ok());
  load("RUNNEL_ALLOW_PATH", RUNNEL_EXAMPLE "/../c");
  EXPECT_TRUE(Gave(TF_PERMISSION_DENIED, "variables"));
  load("RUNNEL_ALLOW_FROM", "127.0.0.9");
  EXPECT_TRUE(Gave(TF_PERMISSION_DENIED, "127.0.0.1"));
}

TEST_F(SessionsTest, AListenerGetsWhatIsPrinted) {
  static std::string heard;
  [[maybe_unused]] static const bool once =
      (TF_RegisterLogListener([](const char* text) { heard = text; }), true);
  const TF_Output print = Add("PrintV2", "print", {Constant("text", String("hello"))});
  TF_SessionRun(NewSession(), nullptr, nullptr, nullptr, 0, nullptr, nullptr, 0, &print.oper, 1, nullptr,
                status);
  EXPECT_EQ(std::exchange(heard, ""), "hello\n");
}

}  // namespace
}  // namespace c_api_test
