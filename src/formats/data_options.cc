#include "formats/data_options.h"

#include "base/error.h"
#include "proto/data_options.pb.h"

namespace runnel {

DataOptions DataOptions::Parse(std::string_view message) {
  proto::data::Options options;
  Require(options.ParseFromArray(message.data(), static_cast<int>(message.size())),
          "serialized_options is no tf.data Options message; set them with Dataset.with_options");
  const proto::data::OptimizationOptions& asked = options.optimization_options();
  const bool by_default = !asked.has_apply_default_optimizations() || asked.apply_default_optimizations();
  proto::data::OptimizationOptions singly = asked;
  singly.clear_apply_default_optimizations();
  return {.fuses_map_and_batch = asked.has_map_and_batch_fusion() ? asked.map_and_batch_fusion() : by_default,
          .drops_noops = asked.has_noop_elimination() ? asked.noop_elimination() : by_default,
          .parallelizes_maps = asked.has_map_parallelization() ? asked.map_parallelization() : by_default,
          .is_rewritten = by_default || singly.ByteSizeLong() > 0,
          .is_deterministic = !options.has_deterministic() || options.deterministic(),
          .external_state_policy = options.has_external_state_policy()
                                       ? std::optional<int64_t>(options.external_state_policy())
                                       : std::nullopt};
}

}  // namespace runnel
