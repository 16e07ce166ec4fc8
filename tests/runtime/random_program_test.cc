// Random nests of calls, branches and loops give the answer of plain C++, however they are planned.
#include "compiler/passes/optimizer.h"
#include "ops/all_ops.h"
#include "runtime/executable.h"
#include "support/program_generator.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

TEST(RandomPrograms, AgreeWithPlainCode) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    ProgramGenerator generator(seed);
    const Term main = generator.MakeFunction(3);
    for (const int variant : {0, 1, 2, 3, 4, 6}) {
      SCOPED_TRACE(Cat("seed ", seed, ", variant ", variant));
      Graph graph = Lowered({Op("a", "Placeholder"), Op("b", "Placeholder"), Op("y", main.name, {"a", "b"})},
                            {"y"}, generator.functions);
      if ((variant & 1) != 0)
        Optimize(graph, AllOps(), {.config = RewriteConfig::Default(), .runs_here = true});
      Prune(graph);
      const Executable executable(
          std::move(graph), AllOps(), std::make_shared<Device>(), nullptr,
          {.always_count_inputs = (variant & 2) != 0, .always_share_regions = (variant & 4) != 0});
      for (int32_t b = 0; b < 8; ++b) {
        const auto results =
            executable.Run(std::make_shared<Step>(), {Tensor::Scalar(7 - 3 * b), Tensor::Scalar(b)});
        ASSERT_EQ(results[0].scalar<int32_t>(), main.meaning(7 - 3 * b, b));
      }
    }
  }
}

}  // namespace
}  // namespace runnel::test
