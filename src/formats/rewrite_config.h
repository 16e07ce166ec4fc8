#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/precision.h"

namespace runnel {

namespace proto {
class GraphOptions;
}

// In the default order.
enum class Pass : uint8_t {
  kPruning,
  kFunction,
  kCommonSubgraphs,
  kDebugStripper,
  kConstantFolding,
  kShape,
  kArithmetic,
  kLayout,
  kRemap,
  kLoop,
  kDependency,
  kMemory,
  kAutoParallel,
};

// As RewriterConfig's `optimizers` spells it.
std::string_view ToString(Pass pass);

// What a RewriterConfig asks for. As it is constructed, it asks for nothing.
struct RewriteConfig {
  enum class Layout : uint8_t { kKeep, kChannelsLast, kChannelsFirst };
  enum class Recomputing : uint8_t { kNothing, kHinted, kHintedAndCheap };
  enum class SplittingSums : uint8_t { kNever, kIfHuge, kAlways };

  struct Step {
    Pass pass;
    bool is_aggressive = false;
  };

  // What an empty RewriterConfig asks for.
  static RewriteConfig Default();

  bool Has(Pass pass) const;

  std::vector<Step> steps;
  int rounds = 2;
  int min_graph_nodes = 4;
  std::chrono::milliseconds timeout{0};  // Zero means no limit.
  bool stops_at_failure = false;
  bool verifies_each_pass = false;
  bool verifies_result = false;

  // A folded result larger than both this and its inputs is cheaper to compute than to keep.
  int64_t max_folded_bytes = int64_t{4} << 20;
  bool folds_fake_quantization = true;
  Layout layout = Layout::kKeep;
  Recomputing recomputing = Recomputing::kNothing;
  SplittingSums splitting_sums = SplittingSums::kNever;
  std::string gradient_scope = "gradients/";
  int replicas = 0;
  // Fusion applies it, so no saved graph or partition shows it.
  Precision precision = Precision::kFloat32;
};

// Warns of unknown names and of passes that have no effect. RUNNEL_OPTIMIZE=0 leaves no step.
RewriteConfig RewriteConfigFromProto(const proto::GraphOptions& options);

// Brings the text of a ConfigProto from RewriterConfig's first two generations up to date.
void RespellOldRewriteOptions(std::string& text);

}  // namespace runnel
