// Threads, cancellation and the end of an iterator's life.
#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <future>
#include <thread>

#include "base/scheduler.h"
#include "compiler/program.h"
#include "ops/data/dataset.h"
#include "ops/data/reader.h"
#include "pipelines.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

using data::Dataset;
using data::Outcome;
using data::Reader;

const Status kStop = Cancelled("stop").status();

std::shared_ptr<Reader> ReaderOf(const Tensor& dataset, size_t shards = 1) {
  return std::make_shared<Reader>(Dataset::From(dataset)->Open(), shards);
}

std::future<Outcome> Ask(Reader& reader, std::shared_ptr<Step> step = std::make_shared<Step>(),
                         size_t shard = 0) {
  const auto answer = std::make_shared<std::promise<Outcome>>();
  std::future<Outcome> future = answer->get_future();
  reader.Read({std::move(step), 0, true}, shard,
              [answer](Outcome outcome) { answer->set_value(std::move(outcome)); });
  return future;
}

template <class T>
bool IsFreedSoon(const std::weak_ptr<T>& object) {
  for (int tries = 0; tries < 60'000 && !object.expired(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return object.expired();
}

TEST(Reader, AnswersOnTheCallersThreadWhenNothingWaits) {
  const Tensor shuffled = Apply("ShuffleDataset", Calling("MapDataset", "square", Range(0, 9)), {4, 1, 2});
  const auto reader = ReaderOf(Apply("BatchDataset", Apply("RepeatDataset", shuffled, {-1}), {4}));
  for (int step = 0; step < 9; ++step) {
    std::thread::id answerer;
    reader->Read({std::make_shared<Step>()}, 0,
                 [&](const Outcome& /*outcome*/) { answerer = std::this_thread::get_id(); });
    ASSERT_EQ(answerer, std::this_thread::get_id());
  }
}

TEST(Reader, GivesItsThreadUpDuringALongSearch) {
  std::promise<std::pair<std::thread::id, int64_t>> answer;
  std::future answered = answer.get_future();
  ReaderOf(Apply("SkipDataset", Range(0, INT64_MAX), {200'000}))
      ->Read({std::make_shared<Step>()}, 0, [&](const Outcome& outcome) {
        std::exchange(answer, {}).set_value({std::this_thread::get_id(), outcome.element.at(0).ToInt()});
      });
  const auto [answerer, value] = answered.get();
  EXPECT_NE(answerer, std::this_thread::get_id());
  EXPECT_EQ(value, 200'000);
}

// Reads to the end. Every third request is cancelled as soon as it is made.
std::vector<int64_t> ReadImpatiently(Reader& reader, size_t shard) {
  std::vector<int64_t> values;
  for (int turn = 0;; ++turn) {
    const auto step = std::make_shared<Step>();
    std::future<Outcome> answer = Ask(reader, step, shard);
    if (turn % 3 == 0) step->cancellation.Cancel(kStop);
    const Outcome outcome = answer.get();
    if (outcome.status == kStop) continue;
    EXPECT_TRUE(outcome.status.ok()) << outcome.status;
    if (outcome.element.empty() || outcome.pull == data::Pull::kEnd) return values;
    values.push_back(outcome.element[0].ToInt());
  }
}

TEST(Reader, GivesEachElementToOneOfManySteps) {
  constexpr int64_t kRuns = 70;
  std::vector<int64_t> expected;
  for (int64_t run = 0; run < kRuns; ++run) {
    for (int64_t n = 0; n < run; ++n) expected.push_back(n * n);
  }
  std::ranges::sort(expected);
  const absl::Cleanup restore = [] { SetInterOpThreads(0); };
  for (const auto& [pool, deterministic, shards] :
       {std::tuple{0, "true", 1}, {0, "false", 1}, {0, "true", 2}, {-1, "true", 1}, {-1, "false", 2}}) {
    SetInterOpThreads(pool);
    const Attrs order = {{"deterministic", Str(deterministic)}};
    const Tensor runs = Calling("ParallelInterleaveDatasetV4", "count",
                                Apply("PrefetchDataset", Range(0, kRuns), {1}), {5, 2, -1, -1, 3}, order);
    const auto reader = ReaderOf(
        Apply("PrefetchDataset", Calling("ParallelMapDatasetV2", "square", runs, {3}, order), {-1}), shards);
    std::vector<std::future<std::vector<int64_t>>> parts(4);
    for (size_t index = 0; index < parts.size(); ++index) {
      parts[index] = std::async(std::launch::async, ReadImpatiently, std::ref(*reader), index % shards);
    }
    std::vector<int64_t> values;
    for (auto& part : parts) std::ranges::copy(part.get(), std::back_inserter(values));
    std::ranges::sort(values);
    EXPECT_EQ(values, expected) << pool << deterministic << shards;
  }
}

TEST(Reader, StopsEndlessWorkAndThenFreesIt) {
  const std::function<Tensor(Tensor)> cases[] = {
      [](Tensor input) { return Calling("FilterDataset", "never", std::move(input)); },
      [](Tensor input) { return Calling("MapDataset", "spin", std::move(input)); },
      [](Tensor input) { return Calling("ParallelMapDatasetV2", "spin", std::move(input), {2}); },
      [](Tensor input) {
        return Apply("PrefetchDataset", Calling("MapDataset", "spin", std::move(input)), {2});
      },
      [](Tensor input) {
        return Apply("PrefetchDataset", Apply("SkipDataset", std::move(input), {INT64_MAX}), {2});
      },
  };
  for (const auto& make : cases) {
    Tensor source = Range(0, 1);
    const std::weak_ptr<const Dataset> watched = Dataset::From(source);
    std::shared_ptr<Reader> reader = ReaderOf(make(Apply("RepeatDataset", std::move(source), {-1})));
    const auto step = std::make_shared<Step>();
    auto answer = std::async(std::launch::async, [&] { return Ask(*reader, step).get(); });
    EXPECT_EQ(answer.wait_for(std::chrono::milliseconds(10)), std::future_status::timeout);
    step->cancellation.Cancel(kStop);
    EXPECT_EQ(answer.get().status, kStop);
    EXPECT_FALSE(watched.expired());
    reader.reset();
    EXPECT_TRUE(IsFreedSoon(watched)) << "case " << &make - cases;
  }
}

TEST(Iterators, LetTheirDeviceGoWhenTheSessionEnds) {
  for (const char* shared_name : {"", "shared"}) {
    auto device = std::make_shared<Device>();
    const std::weak_ptr<Device> watched = device;
    Graph graph = Lowered(
        {Op("iterator", "IteratorV2", {}, Typed({{"shared_name", Str(shared_name)}, {"container", Str("")}})),
         Op("input", "Placeholder", {}, {{"dtype", DType::kVariant}}),
         Op("mapped", "MapDataset", {"input"},
            Typed({{"f", FunctionAttr{"same"}}, {"Targuments", AttrList()}})),
         Op("make", "MakeIterator", {"mapped", "iterator"}), Const("done", 0, {"^make"})},
        {"done"}, {Function("same", {"x"}, {}, {"x"})});
    Program(std::move(graph), device, {}).Run(std::make_shared<Step>(), {Range(0, 3)});
    EXPECT_GT(device.use_count(), 1);
    ReleaseKeptFunctions(*std::exchange(device, nullptr), true);
    EXPECT_TRUE(watched.expired());
  }
}

}  // namespace
}  // namespace runnel::test
