#include "cuda/runtime/gpu.h"

#include <algorithm>
#include <thread>

#include "cuda/plan/passes.h"
#include "cuda/runtime/workshop.h"
#include "cuda/tests/cases.h"
#include "cuda/tests/twin.h"

namespace runnel::cuda::test {
namespace {

template <class Body>
std::optional<Fault> FaultOf(const Body& body) {
  try {
    body();
  } catch (const Fault& fault) {
    return fault;
  }
  return std::nullopt;
}

template <class Body>
testing::AssertionResult Fails(const Body& body, Fault::Kind kind, std::string_view words) {
  const std::optional<Fault> fault = FaultOf(body);
  if (fault && fault->kind() == kind && std::string_view(fault->what()).find(words) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << (fault ? fault->what() : "it succeeded");
}

testing::AssertionResult MatchesTwin(Gpu& gpu, const Case& example, Precision precision = Precision::kFloat) {
  Outputs got;
  const std::optional<Fault> fault =
      FaultOf([&] { got = gpu.Load(example.net)->Run(example.Pointers(), nullptr); });
  if (fault) return testing::AssertionFailure() << example.name << ": " << fault->what();
  return Agree(example, got, Expected(example), precision);
}

Case Doubling(int64_t count) {
  Case c("doubling");
  return c.Output(c.Scale(c.Input({count}), 2));
}

TEST(Compiler, TakesEachKindOfKernel) {
  Case c("kinds");
  const View image = c.Input({1, 8, 8, 16});
  c.Convolve(image, c.Weight({3, 3, 16, 16}));
  c.Convolve(image, c.Weight({3, 3, 1, 16}));
  const auto convolution = [&](int step) { return std::get<Convolution>(c.net.steps[step].work); };
  std::vector<KernelSource> sources{
      WinogradSources(convolution(0), 2).spread, WinogradSources(convolution(0), 4).spread,
      PatchesSource(convolution(0), Type::kHalf, 144), DepthwiseSource(convolution(1), Type::kFloat)};
  std::vector<Case> cases = AllCases();
  cases.erase(std::ranges::find(cases, true, &Case::uses_libraries), cases.end());
  for (Case& example : cases) {
    Optimize(example.net, {});
    std::vector<int> buffers;
    sources.push_back(MapSource(std::get<Map>(example.net.steps[0].work), example.net, buffers));
  }
  for (const KernelSource& source : sources) {
    const std::optional<Fault> fault = FaultOf([&] { Compile(source.text, 90); });
    EXPECT_FALSE(fault) << fault->what() << source.text;
  }
  EXPECT_TRUE(Fails([] { Compile("nonsense", 90); }, Fault::Kind::kFailed, "compiling a kernel failed"));
}

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::optional<Fault> fault = FaultOf([] { runnel_cuda_engine_1()->ListCards(); })) {
      ASSERT_EQ(fault->kind(), Fault::Kind::kNoGpu);
      GTEST_SKIP() << fault->what();
    }
  }

  CudaGpu gpu_{{}};
};

TEST_F(OnGpu, EachKernelMatchesItsTwin) {
  for (const Case& example : AllCases()) EXPECT_TRUE(MatchesTwin(gpu_, example));
}

TEST_F(OnGpu, DrawnMapsMatchTheirTwins) {
  for (uint32_t seed = 0; seed < 100; ++seed) EXPECT_TRUE(MatchesTwin(gpu_, DrawnCase(seed)));
}

// Whichever way wins a race on some card must be right, so each is made to win.
class EachWay : public OnGpu, public testing::WithParamInterface<std::tuple<Precision, size_t>> {};
INSTANTIATE_TEST_SUITE_P(, EachWay,
                         testing::Combine(testing::Values(Precision::kFloat, Precision::kTf32,
                                                          Precision::kHalf),
                                          testing::Range<size_t>(0, 5)));

TEST_P(EachWay, MatchesTheTwin) {
  const auto [precision, way] = GetParam();
  CudaGpu gpu({.precision = precision});
  gpu.context()->forced_choice = way;
  for (const Case& example : AllCases()) {
    if (!example.uses_libraries) continue;
    EXPECT_TRUE(MatchesTwin(gpu, example, precision));
  }
}

TEST_F(OnGpu, OutputsStayWithTheCallerAndAnInputCanStayOnTheGpu) {
  // The larger wraps around the staging buffer.
  for (const int64_t count : {5, 20'000'001}) {
    const Case example = Doubling(count);
    const auto loaded = gpu_.Load(example.net);
    std::vector<Outputs> held;
    for (int run = 0; run < 6; ++run) {
      Set(Type::kFloat, example.inputs[0].get(), count - 1, run);
      held.push_back(loaded->Run(example.Pointers(), nullptr));
    }
    for (int run = 0; run < 6; ++run) EXPECT_EQ(Get(Type::kFloat, held[run][0].get(), count - 1), 2 * run);
    EXPECT_TRUE(Agree(example, loaded->Run(std::vector<const void*>{nullptr}, nullptr), Expected(example),
                      Precision::kFloat));
  }
}

TEST_F(OnGpu, ThreadsLoadAndRunAtOnce) {
  std::vector<Case> cases = AllCases();
  std::erase_if(cases, [](const Case& example) { return !example.name.starts_with("attention"); });
  std::vector<std::jthread> threads;
  threads.reserve(cases.size());
  for (const Case& example : cases) {
    threads.emplace_back([&] {
      const Outputs expected = Expected(example);
      const auto loaded = gpu_.Load(example.net);
      for (int run = 0; run < 200; ++run)
        ASSERT_TRUE(Agree(example, loaded->Run(example.Pointers(), nullptr), expected, Precision::kFloat));
    });
  }
}

TEST_F(OnGpu, ATimelineHasTheCopiesAndEachKernel) {
  const Case example = Doubling(1 << 20);
  std::vector<Event> events;
  const Outputs outputs = gpu_.Load(example.net)->Run(example.Pointers(), &events);
  EXPECT_TRUE(Agree(example, outputs, Expected(example), Precision::kFloat));
  ASSERT_EQ(events.size(), 3);
  EXPECT_EQ(events[0].op + events[1].name + events[2].op, "CopyToGpustep0CopyToHost");
  for (const Event& event : events) EXPECT_LT(event.start, event.end);
}

TEST_F(OnGpu, ABadIndexFailsOneRun) {
  Case c("gather");
  c.Output(c.Gather(c.Weight({4, 8}), c.InputOf({0, 3}, Type::kInt64)));
  const auto loaded = gpu_.Load(c.net);
  for (const int64_t index : {int64_t{-1}, int64_t{4}, int64_t{1} << 32}) {
    const int64_t indices[] = {0, index};
    EXPECT_TRUE(Fails([&] { loaded->Run(std::vector<const void*>{indices}, nullptr); },
                      Fault::Kind::kBadIndex, "index"));
    EXPECT_TRUE(Agree(c, loaded->Run(c.Pointers(), nullptr), Expected(c), Precision::kFloat));
  }
}

TEST_F(OnGpu, TooLittleMemoryFailsOneLoad) {
  CudaGpu small({.memory_limit = 4 << 20, .reserves_memory = true});
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(
        Fails([&] { small.Load(Doubling(1 << 20).net); }, Fault::Kind::kOutOfMemory, "limit of 4 MiB"));
    EXPECT_TRUE(MatchesTwin(small, Doubling(400'000)));
  }
  Case huge("more than any card has");
  const View outer = huge.Apply(Op::kMul, {huge.Input({1 << 20, 1}), huge.Input({1 << 20})});
  huge.Output(huge.Multiply(outer, huge.Weight({1 << 20, 1})));
  EXPECT_TRUE(Fails([&] { gpu_.Load(huge.net); }, Fault::Kind::kOutOfMemory, "no room for"));
  EXPECT_TRUE(MatchesTwin(gpu_, Doubling(100)));
}

TEST_F(OnGpu, AFailedLaunchLeavesTheGpuWorking) {
  Net empty;
  Workshop workshop(*gpu_.context(), empty);
  const Launch too_wide = workshop.Kernel({"extern \"C\" __global__ void run(int*) {}", 1, 4096}, {});
  EXPECT_TRUE(Fails([&] { workshop.RunNow(too_wide); }, Fault::Kind::kFailed, "launching a kernel failed"));
  EXPECT_TRUE(MatchesTwin(gpu_, Doubling(100)));
}

TEST_F(OnGpu, AKernelThatFaultsIsReportedAsTheLossOfTheGpu) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fault = [&] {
    Case stray = Doubling(4);
    std::get<Map>(stray.net.steps[0].work).code[0].view.offset = int64_t{1} << 44;
    const auto loaded = gpu_.Load(stray.net);
    std::_Exit(
        Fails([&] { loaded->Run(stray.Pointers(), nullptr); }, Fault::Kind::kLost, "illegal memory access")
            ? 0
            : 1);
  };
  EXPECT_EXIT(fault(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace runnel::cuda::test
