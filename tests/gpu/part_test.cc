#include "gpu/harness.h"

namespace runnel::test {
namespace {

using Kind = cuda::Fault::Kind;

GraphBuilder Rectifier() {
  GraphBuilder g;
  g.Fetch(g.Op("Relu", {g.Feed(F32({1}, {0}))}));
  return g;
}

testing::AssertionResult Rectifies(const OnGpu& split, int64_t size) {
  const Tensor x = Noise({size}, size);
  return TensorsMatch(split.Run({x})[0], RunOp("Relu", {x})[0]);
}

TEST(GpuPart, LoadsShapesThatComeAgain) {
  const OnGpu split(Rectifier());
  for (const int64_t size : {5, 6, 7, 0, 0, 6, 5, 6}) EXPECT_TRUE(Rectifies(split, size));
  EXPECT_EQ(split.gpu->loads, 2);
  EXPECT_EQ(split.gpu->runs, 4);
  // More shapes than it has room for do not make it load in every step.
  for (int step = 0; step < 600; ++step) EXPECT_TRUE(Rectifies(split, 1 + step % 12));
  EXPECT_EQ(split.gpu->loads, 8);
  for (int step = 0; step < 64; ++step) EXPECT_TRUE(Rectifies(split, 100));
  EXPECT_EQ(split.gpu->loads, 9);
}

TEST(GpuPart, ShapeArithmeticDoesNotCutAPart) {
  for (const bool measures_feed : {false, true}) {
    GraphBuilder g;
    const Tensor x = Noise({2, 3, 4}, 1);
    const Endpoint fed = g.Feed(x);
    const Endpoint y = g.Op("Tanh", {fed});
    const Endpoint one = g.Constant(I32({1}, {1}));
    const Endpoint batch =
        g.Op("Slice", {g.Op("Shape", {measures_feed ? fed : y}), g.Constant(I32({1}, {0})), one});
    const Endpoint sizes = g.Op("ConcatV2", {batch, g.Constant(I32({1}, {-1})), g.Constant(I32({}, {0}))});
    g.Fetch(g.Op("Softmax", {g.Op("Reshape", {y, sizes})}));
    g.Fetch(sizes);
    const OnGpu split(g);
    const std::vector<Tensor> actual = split.Run({x});
    for (size_t index = 0; const Tensor& expected : g.Run())
      EXPECT_TRUE(TensorsMatch(actual[index++], expected));
    EXPECT_EQ(split.parts, 1);
    EXPECT_EQ(split.gpu->runs, 1);
  }
}

// The padding, the transposes and the bias all vanish into the two windows.
TEST(GpuPart, AnImageWithItsChannelsFirstIsConvertedOnlyAtTheEdges) {
  struct Ops : StepObserver {
    void OnKernel(const KernelCall& call) override {
      const bool is_kernel =
          call.device.ends_with("/device:GPU:0/stream:all") && !call.op.starts_with("CopyTo");
      if (is_kernel) seen += Cat(call.op, " ");
    }
    std::string seen;
  };
  GraphBuilder g;
  const Tensor image = Noise({2, 4, 9, 9}, 1);
  Attrs attrs{{"data_format", Str("NCHW")}, {"padding", Str("VALID")}, {"strides", IntList({1, 1, 2, 2})}};
  const auto pad = [&](Endpoint x) {
    return g.Op("Pad", {x, g.Constant(I32({4, 2}, {0, 0, 0, 0, 1, 2, 2, 1}))});
  };
  Endpoint x = g.Op("Conv2D", {pad(g.Feed(image)), g.Constant(Noise({3, 3, 4, 8}, 2))}, attrs);
  x = g.Op("BiasAdd", {x, g.Constant(Noise({8}, 3))}, {{"data_format", Str("NCHW")}});
  attrs.Set("ksize", IntList({1, 1, 3, 3}));
  g.Fetch(g.Op("MaxPool", {pad(x)}, attrs));
  Ops ops;
  const Tensor actual = OnGpu(g).Run({image}, &ops)[0];
  EXPECT_TRUE(TensorsMatch(actual, g.Run()[0]));
  EXPECT_EQ(ops.seen, "Conv2D Conv2D MaxPool MaxPool ");
}

TEST(GpuPart, AVariableIsSentOnlyWhenItChanges) {
  const auto host = std::make_shared<Device>();
  const auto handle = [](GraphBuilder& g) {
    return g.Op("VarHandleOp", {},
                {{"dtype", DType::kFloat}, {"shape", PartialShape()}, {"shared_name", Str("w")}});
  };
  const auto update = [&](const char* op, const Tensor& value) {
    GraphBuilder g;
    g.graph.targets.push_back(g.Op(op, {handle(g), g.Constant(value.Clone())}).node);
    OnGpu(g, host).Run({});
  };
  const Tensor ones = F32({6}, {1, 1, 1, 1, 1, 1});
  const Tensor x = Noise({6}, 1);
  GraphBuilder g;
  g.Fetch(g.Op("Mul", {g.Feed(x), g.Op("ReadVariableOp", {handle(g)}, {{"dtype", DType::kFloat}})}));
  const OnGpu split(g, host);
  update("AssignVariableOp", ones);
  for (const float factor : {1, 2, 3}) {
    for (int step = 0; step < 3; ++step)
      EXPECT_TRUE(TensorsMatch(split.Run({x})[0], RunOp("Mul", {x, F32({}, {factor})})[0]));
    update("AssignAddVariableOp", ones);
  }
  EXPECT_EQ(split.gpu->uploads, 9 + 3);
}

TEST(GpuPart, WeightsFromOtherTasksDoNotCutANetworkButASendDoes) {
  for (const bool sends : {false, true}) {
    GraphBuilder g;
    const auto edge = [](const std::string& name) {
      return Attrs{{"tensor_name", name},
                   {"send_device", Str("/cpu:0")},
                   {"recv_device", Str("/cpu:0")},
                   {"send_device_incarnation", Int(1)},
                   {"tensor_type", DType::kFloat}};
    };
    Endpoint x = g.Feed(Noise({2, 2}, 1));
    Endpoint sent;
    for (int layer = 0; layer < 3; ++layer) {
      x = g.Op("Relu", {g.Op("MatMul", {x, g.Op("_Recv", {}, edge(Cat("w", layer)))})});
      // The next weight may be the peer's answer to this.
      if (layer == 1) sent = x;
    }
    g.Fetch(x);
    if (sends) g.graph.targets.push_back(g.Op("_Send", {sent}, edge("x")).node);
    EXPECT_EQ(OnGpu(g).parts, sends ? 2 : 1);
  }
}

TEST(GpuPart, ABadIndexGetsTheHostsError) {
  GraphBuilder g;
  g.Fetch(g.Op("Gather", {g.Constant(F32({3}, {5, 6, 7})), g.Feed(I32({2}, {0, 0}))}));
  const OnGpu split(g);
  EXPECT_TRUE(Fails([&] { split.Run({I32({2}, {1, 3})}); }, Code::kInvalidArgument, "indices[1] = 3"));
  EXPECT_TRUE(TensorsMatch(split.Run({I32({2}, {2, 0})})[0], F32({2}, {7, 5})));
  EXPECT_EQ(split.gpu->runs, 2);
}

TEST(GpuPart, AFaultFailsOneStep) {
  struct Failure {
    Kind kind;
    Code code;
    const char* remedy;
  };
  const Failure failures[] = {{Kind::kOutOfMemory, Code::kResourceExhausted, "use a smaller batch"},
                              {Kind::kFailed, Code::kInternal, "run the step again"},
                              {Kind::kLost, Code::kInternal, "the host runs later steps"}};
  for (const Failure& failure : failures) {
    for (const int good_steps : {0, 1}) {
      const OnGpu split(Rectifier());
      for (int step = 0; step < good_steps; ++step) EXPECT_TRUE(Rectifies(split, 5));
      split.gpu->fault.emplace(failure.kind, "the cause");
      EXPECT_TRUE(Fails([&] { Rectifies(split, 5); }, failure.code, failure.remedy));
      EXPECT_TRUE(Rectifies(split, 5));
      EXPECT_EQ(split.gpu->runs, good_steps + (failure.kind == Kind::kLost ? 0 : 1));
    }
  }
}

TEST(GpuPart, OtherShapesMakeRoomWhenMemoryRunsOut) {
  const OnGpu split(Rectifier());
  EXPECT_TRUE(Rectifies(split, 5));
  EXPECT_TRUE(Rectifies(split, 6));
  split.gpu->fault.emplace(Kind::kOutOfMemory, "no room");
  EXPECT_TRUE(Rectifies(split, 6));
  EXPECT_EQ(split.gpu->runs, 2);
}

}  // namespace
}  // namespace runnel::test
