#include "session/model.h"

#include <thread>

#include "base/memory_limit.h"
#include "support/op_harness.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

constexpr int32_t kChannels = 1024;
constexpr int64_t kFilterBytes = sizeof(float) * kChannels * kChannels;

// y and z are activations of one convolution. Its filter is drawn at start-up, and restored into two
// variables.
ModelFile Convolution() {
  const Attrs floats{{"T", DType::kFloat}};
  const Attrs of_variable{{"dtype", DType::kFloat}};
  const Attrs handle{{"dtype", DType::kFloat}, {"shape", PartialShape()}};
  ModelFile file{.init_ops = {"init", "init_twin"}};
  file.graph.nodes = {
      Const("sizes", Tensor::Vector<int32_t>({1, 1, kChannels, kChannels})),
      Op("drawn", "RandomStandardNormal", {"sizes"}, {{"dtype", DType::kFloat}, {"seed", int64_t{1}}}),
      Op("copy", "DeepCopy", {"drawn"}, floats),
      Op("filter", "VarHandleOp", {}, handle),
      Op("twin", "VarHandleOp", {}, handle),
      Op("init", "AssignVariableOp", {"filter", "drawn"}, of_variable),
      Op("init_twin", "AssignVariableOp", {"twin", "copy"}, of_variable),
      Op("read", "ReadVariableOp", {"filter"}, of_variable),
      Op("read_twin", "ReadVariableOp", {"twin"}, of_variable),
      Op("is_set", "VarIsInitializedOp", {"filter"}),
      Op("clear", "AssignSubVariableOp", {"filter", "read_twin"}, of_variable),
      Op("cleared", "ReadVariableOp", {"filter", "^clear"}, of_variable),
      Op("x", "Placeholder", {}, of_variable),
      Op("sums", "Conv2D", {"x", "read"},
         {{"T", DType::kFloat}, {"strides", AttrList{.ints = {1, 1, 1, 1}}}, {"padding", Str("SAME")}}),
      Op("y", "Relu", {"sums"}, floats),
      Op("z", "Relu6", {"sums"}, floats)};
  return file;
}

class LoadedConvolution : public ::testing::Test {
 protected:
  static SessionConfig Config(bool is_optimised) {
    return {.rewrites = is_optimised ? RewriteConfig::Default() : RewriteConfig()};
  }
  static Tensor Fetch(Model& from, const std::string& output) {
    Tensor x(DType::kFloat, {1, 3, 3, kChannels});
    for (int index = 0; float& value : x.mutable_span<float>()) value = static_cast<float>(++index % 7) / 64;
    return from.runner().Run(from.Prepare(ChooseInterface(from.file(), "", {"x"}, {output}), {x}))[0];
  }
  static Tensor Plain(const std::string& output) {
    Model plain(Convolution(), "", Config(false));
    return Fetch(plain, output);
  }

  const int64_t before = MemoryInUse();
  Model model{Convolution(), "", Config(true)};
};

TEST_F(LoadedConvolution, AllStepsHoldTheWeightsOnce) {
  for (const char* output : {"y", "z", "y"}) {
    const Tensor first = Fetch(model, output);
    EXPECT_LT(MemoryInUse() - before, kFilterBytes * 3 / 2);
    EXPECT_TRUE(TensorsMatch(Fetch(model, output), first, 0));
    EXPECT_TRUE(TensorsMatch(first, Plain(output), 1e-5));
  }
}

TEST_F(LoadedConvolution, APackedVariableCanStillBeReadAndWritten) {
  const Tensor y = Fetch(model, "y");
  EXPECT_TRUE(TensorsMatch(Fetch(model, "read"), Plain("read"), 0));
  EXPECT_TRUE(Fetch(model, "is_set").scalar<bool>());
  Fetch(model, "z");
  EXPECT_TRUE(Fetch(model, "is_set").scalar<bool>());
  const Tensor cleared = Fetch(model, "cleared");
  EXPECT_TRUE(TensorsMatch(cleared, Tensor::Zeros(DType::kFloat, cleared.shape()), 0));
  EXPECT_TRUE(TensorsMatch(Fetch(model, "y"), Tensor::Zeros(DType::kFloat, y.shape()), 0));
  EXPECT_TRUE(TensorsMatch(Fetch(model, "read_twin"), Plain("read"), 0));
}

TEST_F(LoadedConvolution, AWriteIsSeenByPlansThatWereBeingCompiled) {
  {
    const std::jthread first([&] { Fetch(model, "y"); });
    const std::jthread second([&] { Fetch(model, "z"); });
    Fetch(model, "cleared");
  }
  for (const char* output : {"y", "z"})
    EXPECT_TRUE(TensorsMatch(Fetch(model, output), Tensor::Zeros(DType::kFloat, {1, 3, 3, kChannels}), 0));
}

}  // namespace
}  // namespace runnel::test
