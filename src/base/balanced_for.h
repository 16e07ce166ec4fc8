#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace runnel {

// As ParallelFor, but a thread that has finished its share takes items from the end of another's, so one slow
// core holds up less. Ranges are at most `grain` items, unless one thread does all the work.
void BalancedFor(int64_t count, int64_t grain, double ns_per_item,
                 absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace runnel
