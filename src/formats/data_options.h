#pragma once

#include <string_view>

namespace runnel {

// tf.data.Options, as far as they change what a pipeline yields.
struct DataOptions {
  // From a serialised Options message. Throws INVALID_ARGUMENT if it is none.
  static DataOptions Parse(std::string_view message);

  bool fuses_map_and_batch = true;
  // Such as take(-1), which would otherwise keep a map and a batch apart.
  bool drops_noops = true;
  // Whether any rewrite may apply.
  bool is_rewritten = true;
  // For the parallel ops that do not say themselves.
  bool is_deterministic = true;
};

}  // namespace runnel
