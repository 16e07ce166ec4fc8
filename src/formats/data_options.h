#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace runnel {

// tf.data.Options, as far as Runnel acts on them.
struct DataOptions {
  // From a serialised Options message. Throws INVALID_ARGUMENT if it is none.
  static DataOptions Parse(std::string_view message);

  bool fuses_map_and_batch = true;
  // Such as take(-1), which would otherwise keep a map and a batch apart.
  bool drops_noops = true;
  bool parallelizes_maps = true;
  // Whether any rewrite may apply.
  bool is_rewritten = true;
  // For the parallel ops that do not say themselves.
  bool is_deterministic = true;
  std::optional<int64_t> external_state_policy;
};

}  // namespace runnel
