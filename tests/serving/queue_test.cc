#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "serving/model/endpoint.h"
#include "serving/model/request_queue.h"

namespace runnel::serving {
namespace {

constexpr Clock::time_point kNoDeadline = Clock::time_point::max();

// A queue of one place, which a request holds until `Finish`.
class OccupiedQueue : public ::testing::Test {
 protected:
  OccupiedQueue() {
    queue->SetThreads(1);
    Occupy();
  }

  void Occupy() {
    const auto has_begun = std::make_shared<std::promise<void>>();
    release = {};
    queue->Push([has_begun, released = release.get_future().share()] {
      has_begun->set_value();
      released.wait();
    });
    has_begun->get_future().wait();
  }

  RequestQueue::Ticket Push(int name) {
    return queue->Push([this, name] {
      const std::lock_guard lock(mutex);
      order.push_back(name);
      has_run.notify_one();
    });
  }

  // Returns the order in which that many ran.
  std::vector<int> Finish(size_t count) {
    release.set_value();
    std::unique_lock lock(mutex);
    has_run.wait(lock, [&] { return order.size() == count; });
    return order;
  }

  const std::shared_ptr<RequestQueue> queue = std::make_shared<RequestQueue>("m", QueueLimits{3, 100});
  std::promise<void> release;
  std::mutex mutex;
  std::condition_variable has_run;
  std::vector<int> order;
};

TEST_F(OccupiedQueue, ServesInOrder) {
  for (const int name : {1, 2, 3}) Push(name);
  EXPECT_EQ(Finish(3), (std::vector{1, 2, 3}));
}

TEST_F(OccupiedQueue, ServesTheNewestFirstOnceACallerGivesUp) {
  const RequestQueue::Ticket first = Push(1);
  for (const int name : {2, 3}) Push(name);
  queue->Abandon(first);
  EXPECT_EQ(Finish(2), (std::vector{3, 2}));
}

TEST_F(OccupiedQueue, BoundsRequestsAndBytes) {
  EXPECT_TRUE(queue->Admit(1000, kNoDeadline).ok());
  EXPECT_EQ(queue->Admit(1, kNoDeadline).code(), Code::kResourceExhausted);
  queue->Release(1000);
  for (const bool fits : {true, true, true, false}) EXPECT_EQ(queue->Admit(1, kNoDeadline).ok(), fits);
  Finish(0);
}

TEST_F(OccupiedQueue, RefusesARequestThatWouldMissItsDeadline) {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  Finish(0);
  Occupy();
  Push(1);
  EXPECT_EQ(queue->Admit(1, Clock::now() + std::chrono::milliseconds(1)).code(), Code::kResourceExhausted);
  EXPECT_TRUE(queue->Admit(1, Clock::now() + std::chrono::hours(1)).ok());
  Finish(1);
}

TEST(Endpoints, ExpectATimeOnlyOfAStraightPlanAndForgetASlowRunByDegrees) {
  using std::chrono::microseconds;
  Endpoint endpoint;
  endpoint.NoteTime(0, microseconds(10));
  EXPECT_GT(endpoint.ExpectTime(0), std::chrono::hours(1));
  endpoint.NotePlan(true);
  EXPECT_LT(endpoint.ExpectTime(0), microseconds(11));
  EXPECT_GT(endpoint.ExpectTime(1 << 20), microseconds(1000));
  endpoint.NoteTime(0, microseconds(5000));
  endpoint.NoteTime(0, microseconds(10));
  EXPECT_GT(endpoint.ExpectTime(0), microseconds(4000));
}

TEST(Endpoints, RememberTheLastFewShapes) {
  Endpoint endpoint;
  for (const int64_t rows : {1, 2, 3, 1, 4, 4, 5}) endpoint.NoteShapes({Tensor(DType::kFloat, {rows})});
  EXPECT_EQ(endpoint.RecentShapes(),
            (std::vector<Endpoint::Shapes>{{Shape{3}}, {Shape{1}}, {Shape{4}}, {Shape{5}}}));
}

}  // namespace
}  // namespace runnel::serving
