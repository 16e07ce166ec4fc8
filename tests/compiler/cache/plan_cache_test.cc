#include "compiler/plan_cache.h"

#include <gtest/gtest.h>

#include <latch>
#include <list>
#include <random>
#include <thread>

#include "base/error.h"

namespace runnel {
namespace {

std::shared_ptr<const int> Get(PlanCache<int>& cache, const std::string& key, int value) {
  return cache.Get(key, [&] { return std::make_shared<int>(value); });
}

TEST(PlanCache, EvictsAsAListOfRecentKeysWould) {
  constexpr size_t kCapacity = 5;
  PlanCache<int> cache(kCapacity);
  std::list<int> recent;
  std::mt19937 random(1);
  for (int turn = 0; turn < 2000; ++turn) {
    const int key = static_cast<int>(random() % 9);
    const bool was_cached = recent.remove(key) > 0;
    ASSERT_EQ(*Get(cache, Cat(key), turn) != turn, was_cached) << turn;
    recent.push_front(key);
    if (recent.size() > kCapacity) recent.pop_back();
  }
}

TEST(PlanCache, AnEvictedPlanLivesWhileItIsHeld) {
  PlanCache<int> cache(1);
  std::shared_ptr<const int> held = Get(cache, "a", 1);
  const std::weak_ptr<const int> watched = held;
  Get(cache, "b", 2);
  EXPECT_EQ(cache.Find("a"), nullptr);
  EXPECT_EQ(*held, 1);
  held.reset();
  EXPECT_TRUE(watched.expired());
}

TEST(PlanCache, ANewPlanIsCompiledOnceAndBlocksNoOther) {
  PlanCache<int> cache;
  Get(cache, "warm", 1);
  std::atomic<int> compilations = 0;
  std::latch has_begun(1);
  std::latch may_end(1);
  const auto compile = [&] {
    if (++compilations == 1) has_begun.count_down();
    may_end.wait();
    return std::make_shared<int>(2);
  };
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers)
    caller = std::jthread([&] { EXPECT_EQ(*cache.Get("slow", compile), 2); });
  has_begun.wait();
  EXPECT_EQ(*Get(cache, "warm", 0), 1);
  EXPECT_EQ(*Get(cache, "other", 3), 3);
  may_end.count_down();
  callers.clear();
  EXPECT_EQ(compilations, 1);
}

TEST(PlanCache, KeepsNeitherAFailureNorAPlanThatWasErasedWhileItCompiled) {
  PlanCache<int> cache(1);
  EXPECT_THROW(cache.Get("a", []() -> std::shared_ptr<const int> { throw InvalidArgument("no"); }), Error);
  const auto erased = [&] {
    cache.Clear();
    return std::make_shared<int>(1);
  };
  EXPECT_EQ(*cache.Get("a", erased), 1);
  EXPECT_EQ(*Get(cache, "a", 2), 2);
}

}  // namespace
}  // namespace runnel
