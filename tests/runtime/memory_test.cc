#include "ops/all_ops.h"
#include "runtime/arena.h"
#include "runtime/offsets.h"
#include "runtime/planner.h"
#include "support/dice.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

TEST(AssignOffsets, KeepsLiveBuffersApart) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    std::vector<Lifetime> buffers(dice.Between(0, 30));
    for (Lifetime& buffer : buffers) {
      buffer = {static_cast<size_t>(dice.Between(1, 500)), dice.Between(0, 20)};
      buffer.end = buffer.begin + dice.Between(1, 8);
    }
    const size_t span = AssignOffsets(buffers, 16);
    for (const Lifetime& a : buffers) {
      ASSERT_TRUE(a.offset % 16 == 0 && a.offset + a.bytes <= span);
      for (const Lifetime& b : buffers) {
        ASSERT_TRUE(&a == &b || a.end <= b.begin || b.end <= a.begin || a.offset + a.bytes <= b.offset ||
                    b.offset + b.bytes <= a.offset);
      }
    }
  }
}

// A chain of tensors, of which each is released once the next exists unless it is kept.
std::vector<Tensor> RunChain(Arena& arena, int kept_link) {
  static constexpr int64_t kSizes[] = {1024, 4096, 2048, 512, 1024};
  std::vector<Tensor> kept;
  Tensor link;
  for (int index = 0; index < std::ssize(kSizes); ++index) {
    link = arena.Allocate(&kSizes[index], DType::kInt32, {kSizes[index]});
    std::ranges::fill(link.mutable_span<int32_t>(), index);
    if (index == kept_link) kept.push_back(link);
  }
  link.Clear();
  arena.EndStep();
  return kept;
}

TEST(Arena, PlansSteadyStepsAndSurvivesOthers) {
  Arena arena;
  RunChain(arena, -1);
  EXPECT_EQ(arena.planned_bytes(), 0);
  RunChain(arena, -1);
  EXPECT_EQ(arena.planned_bytes(), 4 * (4096 + 2048));
  const std::vector<Tensor> kept = RunChain(arena, 1);
  for (int step = 0; step < 3; ++step) RunChain(arena, -1);
  EXPECT_EQ(std::ranges::count(kept[0].span<int32_t>(), 1), 4096);
  EXPECT_EQ(arena.planned_bytes(), 4 * (2048 + 512));
}

TEST(Planner, RunsTheLastReaderOfATensorAsSoonAsItCan) {
  GraphBuilder g;
  const Endpoint shared = g.Op("Exp", {g.Feed(Noise({4}, 1))});
  g.Fetch(g.Op("Cos", {g.Op("Sin", {shared})}));
  g.Fetch(g.Op("L2Loss", {shared}));
  g.Fetch(g.Op("Size", {shared}));
  const Draft draft = DraftPlan(std::move(g.graph), AllOps(), std::make_shared<Device>(), nullptr, false);
  std::string order;
  for (const int index : draft.blocks[0].instructions) order += draft.instructions[index].info.op + " ";
  EXPECT_EQ(order, "Exp Size Sin L2Loss Cos _Retval _Retval _Retval ");
}

}  // namespace
}  // namespace runnel::test
