#include "formats/rewrite_config.h"

#include <absl/strings/str_join.h>
#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "proto/config.pb.h"

namespace runnel {
namespace {

using Rewriter = proto::RewriterConfig;

constexpr int kMostReplicas = 1024;

// By Pass.
constexpr const char* kPassNames[] = {"pruning",        "function",   "common_subgraph_elimination",
                                      "debug_stripper", "constfold",  "shape",
                                      "arithmetic",     "layout",     "remap",
                                      "loop",           "dependency", "memory",
                                      "autoparallel"};

struct NamedToggle {
  std::string_view name;
  Rewriter::Toggle (Rewriter::*toggle)() const;
};
constexpr NamedToggle kIdlePasses[] = {
    {"pin_to_host", &Rewriter::pin_to_host_optimization},
    {"scoped_allocator", &Rewriter::scoped_allocator_optimization},
    {"auto_mixed_precision", &Rewriter::auto_mixed_precision},
    {"auto_mixed_precision_cpu", &Rewriter::auto_mixed_precision_cpu},
};
// The second is the first's old name.
constexpr NamedToggle kBFloat16Passes[] = {
    {"auto_mixed_precision_onednn_bfloat16", &Rewriter::auto_mixed_precision_onednn_bfloat16},
    {"auto_mixed_precision_mkl", &Rewriter::auto_mixed_precision_mkl},
};

bool IsAskedFor(const Rewriter& rewriter, const NamedToggle& pass) {
  const Rewriter::Toggle toggle = (rewriter.*pass.toggle)();
  return toggle == Rewriter::ON || toggle == Rewriter::AGGRESSIVE;
}

void LogIdle(const NamedToggle& pass) {
  LogWarningOnce(Cat("the pass ", pass.name, " has no effect: Runnel has no GPU, and no float16 arithmetic"));
}

Rewriter::Toggle ToggleOf(const Rewriter& rewriter, Pass pass) {
  const auto on_if = [](bool condition) { return condition ? Rewriter::ON : Rewriter::OFF; };
  switch (pass) {
    case Pass::kPruning:
      return on_if(!rewriter.disable_model_pruning());
    case Pass::kFunction:
      return rewriter.function_optimization();
    case Pass::kCommonSubgraphs:
      return rewriter.common_subgraph_elimination();
    case Pass::kDebugStripper:
      return on_if(rewriter.debug_stripper() == Rewriter::ON);
    case Pass::kConstantFolding:
      return rewriter.constant_folding();
    case Pass::kShape:
      return rewriter.shape_optimization();
    case Pass::kArithmetic:
      return rewriter.arithmetic_optimization();
    case Pass::kLayout:
      return rewriter.layout_optimizer();
    case Pass::kRemap:
      return rewriter.remapping();
    case Pass::kLoop:
      return rewriter.loop_optimization();
    case Pass::kDependency:
      return rewriter.dependency_optimization();
    case Pass::kMemory:
      return on_if(rewriter.memory_optimization() != Rewriter::NO_MEM_OPT);
    case Pass::kAutoParallel:
      break;
  }
  return on_if(rewriter.auto_parallel().enable());
}

// As in TensorFlow, the MLIR settings switch off every pass but remapping, and arithmetic includes merging.
bool IsOn(const Rewriter& rewriter, Pass pass) {
  if (pass == Pass::kCommonSubgraphs && !IsOn(rewriter, Pass::kArithmetic)) return false;
  const Rewriter::Toggle toggle = ToggleOf(rewriter, pass);
  const bool is_mlir = toggle == Rewriter::EXPERIMENTAL_MLIR || toggle == Rewriter::EXPERIMENTAL_BOTH;
  return toggle != Rewriter::OFF && (!is_mlir || pass == Pass::kRemap);
}

void ReadPasses(const Rewriter& rewriter, RewriteConfig& config) {
  const auto add = [&](Pass pass) {
    config.steps.push_back({pass, ToggleOf(rewriter, pass) == Rewriter::AGGRESSIVE});
  };
  const auto add_named = [&](std::string_view name) {
    const auto* known = std::find(std::begin(kPassNames), std::end(kPassNames), name);
    if (known != std::end(kPassNames)) return add(static_cast<Pass>(known - kPassNames));
    if (std::ranges::count(kBFloat16Passes, name, &NamedToggle::name) > 0) {
      config.precision = Precision::kBFloat16;
      return;
    }
    const auto* idle = std::ranges::find(kIdlePasses, name, &NamedToggle::name);
    if (idle != std::end(kIdlePasses)) return LogIdle(*idle);
    LogWarningOnce(Cat("there is no pass '", name.substr(0, 100), "', so it is skipped; the passes are ",
                       absl::StrJoin(kPassNames, ", ")));
  };
  for (size_t index = 0; rewriter.optimizers().empty() && index < std::size(kPassNames); ++index) {
    if (IsOn(rewriter, static_cast<Pass>(index))) add(static_cast<Pass>(index));
  }
  constexpr int kMostListedPasses = 256;
  Require(rewriter.optimizers_size() + rewriter.custom_optimizers_size() <= kMostListedPasses,
          "rewrite_options lists more than ", kMostListedPasses, " passes; list fewer");
  for (const std::string& name : rewriter.optimizers()) add_named(name);
  for (const auto& custom : rewriter.custom_optimizers()) add_named(custom.name());
  for (const NamedToggle& idle : kIdlePasses) {
    if (IsAskedFor(rewriter, idle)) LogIdle(idle);
  }
  for (const NamedToggle& pass : kBFloat16Passes) {
    if (IsAskedFor(rewriter, pass)) add_named(pass.name);
  }
}

void ReadMemoryOptions(const Rewriter& rewriter, RewriteConfig& config) {
  using enum RewriteConfig::Recomputing;
  using enum RewriteConfig::SplittingSums;
  // As in TensorFlow, the pass is manual when it is listed by name.
  const auto type = rewriter.optimizers().empty() ? rewriter.memory_optimization() : Rewriter::MANUAL;
  const bool does_all = type == Rewriter::HEURISTICS;
  config.recomputing = does_all || type == Rewriter::RECOMPUTATION_HEURISTICS ? kHintedAndCheap
                       : type == Rewriter::MANUAL                             ? kHinted
                                                                              : kNothing;
  config.splitting_sums = does_all || type == Rewriter::SCHEDULING_HEURISTICS ? kAlways
                          : type == Rewriter::DEFAULT_MEM_OPT                 ? kIfHuge
                                                                              : kNever;
  if (type == Rewriter::SWAPPING_HEURISTICS) {
    LogWarningOnce("SWAPPING_HEURISTICS has no effect: every tensor is in the host's memory already");
  }
  if (!rewriter.memory_optimizer_target_node_name_scope().empty()) {
    config.gradient_scope = rewriter.memory_optimizer_target_node_name_scope();
  }
}

bool IsSwitchedOff() {
  const char* setting = std::getenv("RUNNEL_OPTIMIZE");
  return setting != nullptr && std::string_view(setting) == "0";
}

}  // namespace

std::string_view ToString(Pass pass) { return kPassNames[static_cast<size_t>(pass)]; }

RewriteConfig RewriteConfig::Default() { return RewriteConfigFromProto({}); }

bool RewriteConfig::Has(Pass pass) const {
  return std::ranges::find(steps, pass, &Step::pass) != steps.end();
}

RewriteConfig RewriteConfigFromProto(const proto::GraphOptions& options) {
  const Rewriter& rewriter = options.rewrite_options();
  RewriteConfig config;
  if (rewriter.disable_meta_optimizer() || IsSwitchedOff()) return config;
  ReadPasses(rewriter, config);
  if (rewriter.meta_optimizer_iterations() == Rewriter::ONE) config.rounds = 1;
  if (rewriter.min_graph_nodes() != 0) config.min_graph_nodes = rewriter.min_graph_nodes();
  config.timeout =
      std::chrono::milliseconds(std::clamp<int64_t>(rewriter.meta_optimizer_timeout_ms(), 0, INT32_MAX));
  config.stops_at_failure = rewriter.fail_on_optimizer_errors();
  config.verifies_each_pass =
      rewriter.inter_optimizer_verifier_config().structure_verifier() == proto::VerifierConfig::ON;
  config.verifies_result =
      rewriter.post_optimization_verifier_config().structure_verifier() == proto::VerifierConfig::ON;
  if (const int64_t bytes = options.optimizer_options().max_folded_constant_in_bytes(); bytes > 0) {
    config.max_folded_bytes = bytes;
  }
  config.folds_fake_quantization = !rewriter.experimental_disable_folding_quantization_emulation();
  if (rewriter.cpu_layout_conversion() == Rewriter::NCHW_TO_NHWC)
    config.layout = RewriteConfig::Layout::kChannelsLast;
  if (rewriter.cpu_layout_conversion() == Rewriter::NHWC_TO_NCHW)
    config.layout = RewriteConfig::Layout::kChannelsFirst;
  ReadMemoryOptions(rewriter, config);
  config.replicas = rewriter.auto_parallel().num_replicas();
  Require(!config.Has(Pass::kAutoParallel) || (config.replicas >= 2 && config.replicas <= kMostReplicas),
          "auto_parallel has num_replicas ", config.replicas, "; ask for 2 to ", kMostReplicas,
          ", or disable it");
  return config;
}

// A bool that was written as false meant "off", which the binary form cannot tell from "unset".
void RespellOldRewriteOptions(std::string& text) {
  constexpr std::pair<const char*, const char*> kSpellings[] = {
      {R"(\bmemory_optimizer_target_node_name_prefix\b)", "memory_optimizer_target_node_name_scope"},
      {R"(\boptimize_tensor_layout(\s*:\s*)0\b)", R"(layout_optimizer\1OFF)"},
      {R"(\boptimize_tensor_layout\b)", "layout_optimizer"},
      {R"(\b((?:constant_folding|layout_optimizer)\s*:\s*)(?:true|True|t)\b)", R"(\1ON)"},
      {R"(\b((?:constant_folding|layout_optimizer)\s*:\s*)(?:false|False|f)\b)", R"(\1OFF)"},
  };
  for (const auto& [old_form, new_form] : kSpellings) RE2::GlobalReplace(&text, old_form, new_form);
}

}  // namespace runnel
