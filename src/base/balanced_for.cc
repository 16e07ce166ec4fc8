#include "base/balanced_for.h"

#include <absl/container/fixed_array.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "base/parallel.h"

namespace runnel {
namespace {

// The pieces that one thread starts with. It takes them from the front, and others from the back.
struct alignas(64) Share {
  std::optional<int64_t> TakeFront() { return left.fetch_sub(1) > 0 ? std::optional(front++) : std::nullopt; }
  std::optional<int64_t> TakeBack() { return left.fetch_sub(1) > 0 ? std::optional(--back) : std::nullopt; }

  std::atomic<int64_t> left;
  int64_t front;
  std::atomic<int64_t> back;
};

}  // namespace

void BalancedFor(int64_t count, int64_t grain, double ns_per_item,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  const double cost_ns = static_cast<double>(count) * ns_per_item;
  const int64_t pieces = (count + grain - 1) / grain;
  if (cost_ns < kParallelThresholdNs || pieces <= 2) return ParallelFor(count, ns_per_item, body);
  const ThreadLease lease(cost_ns);
  const int64_t threads = lease.threads();
  if (threads == 1) return body(0, count);
  absl::FixedArray<Share, 8> shares(threads);
  for (int64_t member = 0; member < threads; ++member) {
    Share& share = shares[member];
    share.front = pieces * member / threads;
    share.back = pieces * (member + 1) / threads;
    share.left = share.back - share.front;
  }
  const auto run = [&](int64_t piece) { body(piece * grain, std::min(count, (piece + 1) * grain)); };
  ParallelForSlow(threads, cost_ns, [&](int64_t begin, int64_t end) {
    for (int64_t member = begin; member < end; ++member) {
      while (const auto piece = shares[member].TakeFront()) run(*piece);
    }
    for (int64_t other = 0; other < threads; ++other) {
      while (const auto piece = shares[(end + other) % threads].TakeBack()) run(*piece);
    }
  });
}

}  // namespace runnel
