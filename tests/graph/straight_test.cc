#include "graph/straight.h"

#include "ops/all_ops.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

TEST(StraightGraphs, TakeSizesFromShapesButNotFromValues) {
  for (const auto& [op, is_straight] : {std::pair("Shape", true), {"Abs", false}}) {
    GraphBuilder builder;
    const Endpoint sizes = builder.Op(op, {builder.Feed(I32({1}, {2}))});
    builder.Fetch(builder.Op("Fill", {sizes, builder.Feed(F32({}, {1}))}));
    EXPECT_EQ(IsStraight(builder.graph, AllOps()), is_straight) << op;
  }
}

}  // namespace
}  // namespace runnel::test
