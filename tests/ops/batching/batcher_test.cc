#include "ops/batching/batcher.h"

#include <algorithm>
#include <future>

#include "support/op_harness.h"

namespace runnel::test {
namespace {

constexpr std::chrono::hours kNever(1);

// Calls whose batches are their own results, unless they hold a negative number.
class Batching : public ::testing::Test {
 protected:
  struct Answer {
    std::shared_ptr<Cancellation> cancellation;
    std::future<Tensor> result;
  };

  void Start(BatchOptions options) { batcher = std::make_shared<Batcher>(std::move(options)); }

  Answer Add(Tensor input, bool may_repeat = true) {
    const auto promise = promises.emplace_back(std::make_shared<std::promise<Tensor>>());
    Answer answer{std::make_shared<Cancellation>(), promise->get_future()};
    const auto run = [this](const std::shared_ptr<Step>& /*step*/, std::vector<Tensor> inputs,
                            const ResultsCallback& done) {
      std::unique_lock lock(mutex);
      batches.push_back(inputs[0]);
      lock.unlock();
      Require(std::ranges::none_of(inputs[0].span<float>(), [](float x) { return x < 0; }), "negative");
      done({}, std::move(inputs));
    };
    const auto done = [promise](const Status& status, const std::vector<Tensor>& results) {
      status.ok() ? promise->set_value(results[0])
                  : promise->set_exception(std::make_exception_ptr(Error(status)));
    };
    batcher->Add({{std::move(input)}, answer.cancellation, run, done, may_repeat});
    return answer;
  }

  std::shared_ptr<Batcher> batcher;
  std::mutex mutex;
  std::vector<Tensor> batches;
  // Kept past the last look at an exception, whose count of owners the thread sanitizer cannot see.
  std::vector<std::shared_ptr<std::promise<Tensor>>> promises;
};

TEST_F(Batching, ALoneCallRunsAtOnceAndIsPaddedToAnAllowedSize) {
  Start({.most_call_rows = 8, .most_batch_rows = 8, .allowed_sizes = {4, 8}});
  EXPECT_TRUE(TensorsMatch(Add(F32({2}, {1, 2})).result.get(), F32({2}, {1, 2})));
  EXPECT_TRUE(TensorsMatch(batches.at(0), F32({4}, {1, 2, 1, 1})));
  EXPECT_TRUE(TensorsMatch(Add(F32({0, 3}, {})).result.get(), F32({0, 3}, {})));
}

TEST_F(Batching, OnlyCallsOfOneShapeJoinAndATimeoutEndsTheWait) {
  Start({.most_call_rows = 3, .most_batch_rows = 3, .timeout = std::chrono::milliseconds(20)});
  Answer narrow = Add(F32({1, 1}, {1}));
  Answer wide = Add(F32({1, 2}, {2, 3}));
  EXPECT_TRUE(TensorsMatch(narrow.result.get(), F32({1, 1}, {1})));
  EXPECT_TRUE(TensorsMatch(wide.result.get(), F32({1, 2}, {2, 3})));
}

TEST_F(Batching, LengthsArePaddedWithEachCallsFirstElement) {
  Start({.most_call_rows = 3, .most_batch_rows = 3, .timeout = kNever, .pads_lengths = true});
  Answer first = Add(F32({2, 1}, {1, 2}));
  Answer second = Add(F32({1, 3}, {3, 4, 5}));
  EXPECT_TRUE(TensorsMatch(first.result.get(), F32({2, 3}, {1, 1, 1, 2, 1, 1})));
  EXPECT_TRUE(TensorsMatch(second.result.get(), F32({1, 3}, {3, 4, 5})));
  EXPECT_EQ(batches.size(), 1);
}

TEST_F(Batching, ALargeCallIsSplitAndALargerOneRefused) {
  Start({.most_call_rows = 5, .most_batch_rows = 2});
  const Tensor rows = F32({5, 1}, {1, 2, 3, 4, 5});
  EXPECT_TRUE(TensorsMatch(Add(rows).result.get(), rows));
  EXPECT_EQ(batches.size(), 3);
  EXPECT_TRUE(Fails([&] { Add(Noise({6}, 1)); }, Code::kInvalidArgument, "max_batch_size"));
  EXPECT_TRUE(Fails([&] { Add(F32({}, {1})); }, Code::kInvalidArgument, "at least one dimension"));
}

TEST_F(Batching, ABadCallFailsAloneUnlessARunMayNotBeRepeated) {
  for (const bool may_repeat : {true, false}) {
    Start({.most_call_rows = 5, .most_batch_rows = 5, .timeout = kNever});
    std::vector<Answer> answers;
    for (const float x : {0.0F, 1.0F, -2.0F, 3.0F, 4.0F}) answers.push_back(Add(F32({1}, {x}), may_repeat));
    for (int index = 0; index < 5; ++index) {
      if (may_repeat && index != 2) {
        EXPECT_EQ(answers[index].result.get().scalar<float>(), index);
      } else {
        EXPECT_TRUE(Fails([&] { answers[index].result.get(); }, Code::kInvalidArgument, "negative"));
      }
    }
  }
}

TEST_F(Batching, TheQueueIsBoundedAndACancelledCallLeavesIt) {
  Start({.most_call_rows = 2, .most_batch_rows = 2, .timeout = kNever, .most_waiting_batches = 1});
  Answer first = Add(F32({1, 1}, {1}));
  Answer second = Add(F32({1}, {2}));
  EXPECT_TRUE(Fails([&] { Add(F32({1}, {3})); }, Code::kUnavailable, "max_enqueued_batches"));
  first.cancellation->Cancel(absl::CancelledError("gone"));
  EXPECT_TRUE(Fails([&] { first.result.get(); }, Code::kCancelled, "gone"));
  EXPECT_EQ(Add(F32({1}, {3})).result.get().scalar<float>(), 3);
  EXPECT_EQ(second.result.get().scalar<float>(), 2);
  EXPECT_TRUE(TensorsMatch(batches.at(0), F32({2}, {2, 3})));
}

TEST_F(Batching, RefusesOptionsThatContradictEachOther) {
  const std::vector<std::pair<BatchOptions, std::string>> cases = {
      {{.most_call_rows = 0}, "max_batch_size"},
      {{.most_call_rows = 4, .most_batch_rows = 8}, "max_execution_batch_size"},
      {{.timeout = std::chrono::microseconds(-1)}, "batch_timeout_micros"},
      {{.most_waiting_batches = 0}, "max_enqueued_batches"},
      {{.allowed_sizes = {4, 4, 1000}}, "increasing"},
      {{.allowed_sizes = {4}}, "final entry"},
  };
  for (const auto& row : cases)
    EXPECT_TRUE(Fails([&] { Start(row.first); }, Code::kInvalidArgument, row.second));
}

TEST(BatchingOps, ComputeWhatOneStepCanSee) {
  const Tensor x = F32({3, 1}, {1, 2, 3});
  const Tensor index = I64({2, 3}, {7, 0, 1, 8, 1, 3});
  const Tensor square = F32({2, 2}, {1, 2, 3, 4});
  const Attrs waits{{"timeout_micros", Int(1000)}};
  const Attrs queue{{"num_batch_threads", Int(1)},
                    {"max_batch_size", Int(4)},
                    {"batch_timeout_micros", Int(0)},
                    {"grad_timeout_micros", Int(0)},
                    {"allowed_batch_sizes", IntList({4})}};
  CheckOps({
      {"Batch", {x}, queue, {F32({4, 1}, {1, 2, 3, 1})}},
      {"Unbatch", {x, index, I64({}, {8})}, waits, {F32({2, 1}, {2, 3})}},
      {"UnbatchGrad", {x, I64({1, 3}, {7, 0, 3}), x, I64({}, {7})}, {}, {x}},
      {"UnbatchGrad", {F32({0, 1}, {}), I64({0, 3}, {}), x, I64({}, {7})}, {}, {F32({0, 1}, {})}},
      {"BatchMatrixDiag", {F32({2}, {1, 2})}, {}, {F32({2, 2}, {1, 0, 0, 2})}},
      {"BatchMatrixDiagPart", {square}, {}, {F32({2}, {1, 4})}},
      {"BatchMatrixSetDiag", {square, F32({2}, {8, 9})}, {}, {F32({2, 2}, {8, 2, 3, 9})}},
      {"BatchMatrixBandPart", {square, I64({}, {0}), I64({}, {-1})}, {}, {F32({2, 2}, {1, 2, 0, 4})}},
      {"BatchSelfAdjointEig", {F32({1, 2, 2}, {3, 0, 0, 2})}, {}, {F32({1, 3, 2}, {2, 3, 0, 1, 1, 0})}},
      {"SelfAdjointEig", {F32({1, 1}, {3})}, {}, {F32({2, 1}, {3, 1})}},
  });
  CheckOpFailures({
      {"Unbatch", {x, index, I64({}, {9})}, waits, "did not arrive", Code::kDeadlineExceeded},
      {"Unbatch", {x, I64({1, 3}, {7, 2, 4}), I64({}, {7})}, waits, "rows from 2 to 4"},
      {"Unbatch", {x, I64({3}, {7, 0, 1}), I64({}, {7})}, waits, "[n,3]"},
      {"UnbatchGrad", {x, I64({0, 3}, {}), x, I64({}, {7})}, {}, "batch_index is empty"},
  });
}

}  // namespace
}  // namespace runnel::test
