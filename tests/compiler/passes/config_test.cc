#include <absl/strings/str_join.h>

#include "base/files.h"
#include "formats/session_config.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

RewriteConfig Load(const std::string& contents) {
  const TemporaryFolder folder;
  WriteFileAtomically(folder / "config", contents);
  return ReadSessionConfig(folder / "config").rewrites;
}

RewriteConfig LoadText(const std::string& options) {
  return Load(Cat("graph_options { rewrite_options { ", options, " } }"));
}

std::string Names(const RewriteConfig& config) {
  return absl::StrJoin(config.steps, " ", [](std::string* out, RewriteConfig::Step step) {
    *out += Cat(ToString(step.pass), step.is_aggressive ? "!" : "");
  });
}

TEST(RewriteConfig, ListsThePassesThatAreAskedFor) {
  const std::pair<std::string, std::string> cases[] = {
      {"",
       "pruning function common_subgraph_elimination constfold shape arithmetic layout remap loop dependency "
       "memory"},
      {"disable_meta_optimizer: true", ""},
      {"disable_model_pruning: true arithmetic_optimization: OFF constant_folding: AGGRESSIVE "
       "debug_stripper: ON "
       "memory_optimization: NO_MEM_OPT remapping: OFF function_optimization: OFF pin_to_host_optimization: "
       "ON",
       "debug_stripper constfold! shape layout loop dependency"},
      {"optimizers: ['loop', 'nonsense', 'scoped_allocator', 'constfold'] custom_optimizers { name: 'shape' "
       "}",
       "loop constfold shape"},
  };
  for (const auto& [options, names] : cases) EXPECT_EQ(Names(LoadText(options)), names) << options;
}

TEST(RewriteConfig, ReadsOldSpellings) {
  EXPECT_FALSE(LoadText("optimize_tensor_layout: false").Has(Pass::kLayout));
  EXPECT_TRUE(LoadText("optimize_tensor_layout: true").Has(Pass::kLayout));
  EXPECT_FALSE(LoadText("constant_folding: false").Has(Pass::kConstantFolding));
  EXPECT_TRUE(LoadText("constant_folding: true\r\n# Old.\r\n").Has(Pass::kConstantFolding));
  EXPECT_EQ(LoadText("memory_optimizer_target_node_name_prefix: 'back/'").gradient_scope, "back/");
  // Fields 1 and 3 as bools, and the prefix in field 6.
  const RewriteConfig binary = Load(
      "\x52\x0a\x52\x08\x08\x01\x18\x01\x32\x02"
      "b/");
  EXPECT_TRUE(binary.Has(Pass::kLayout) && binary.Has(Pass::kConstantFolding));
  EXPECT_EQ(binary.gradient_scope, "b/");
}

TEST(RewriteConfig, RefusesFewerThanTwoReplicas) {
  EXPECT_EQ(LoadText("auto_parallel { enable: true num_replicas: 2 }").replicas, 2);
  EXPECT_TRUE(Fails([] { LoadText("auto_parallel { enable: true num_replicas: 1 }"); },
                    Code::kInvalidArgument, "num_replicas 1"));
}

}  // namespace
}  // namespace runnel::test
