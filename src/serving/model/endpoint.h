#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "ops/batching/batcher.h"
#include "serving/model/signatures.h"
#include "serving/model/statistics.h"

namespace runnel::serving {

// One way to run a version, such as a signature with some of its outputs, and what its runs have been like.
// Thread-safe.
class Endpoint {
 public:
  using Shapes = std::vector<Shape>;

  // How long a run of these inputs should take: for ever, unless one has been timed and it is sure to end.
  std::chrono::duration<float> ExpectTime(size_t input_bytes) const;
  void NoteTime(size_t input_bytes, Clock::duration time);
  void NotePlan(bool is_straight) { is_straight_.store(is_straight, std::memory_order_relaxed); }

  void NoteShapes(const std::vector<Tensor>& inputs);
  // Of the last few runs that differed.
  std::vector<Shapes> RecentShapes() const;

  // Null if it joins several signatures.
  const ServedSignature* signature = nullptr;
  ModelInterface interface;
  // May be null.
  std::shared_ptr<Batcher> batcher;

 private:
  std::atomic<bool> is_straight_{false};
  // It follows a slow run at once, and quick ones by degrees. Zero until the first.
  std::atomic<float> seconds_per_byte_{0};
  std::atomic<uint64_t> last_shapes_{0};
  mutable std::mutex mutex_;
  std::deque<Shapes> recent_shapes_;
};

struct Invocation {
  size_t CountBytes() const;

  std::shared_ptr<Endpoint> endpoint;
  // In the order of its interface.
  std::vector<Tensor> inputs;
};

}  // namespace runnel::serving
