#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "ops/fused/layers/stage.h"

namespace runnel {

// Neighbouring stages that run as one shared loop. Only the last one's output is ever whole in memory.
class Segment {
 public:
  using Stages = std::span<const std::unique_ptr<LayerStage>>;
  // Is shown each finished part of the output, while that is in the cache.
  using Watcher = absl::FunctionRef<void(Interval lines, Interval channels, CodedRows values)>;

  // The longest segment with which these stages can start.
  static Segment Leading(Stages stages, int threads);

  Stages stages() const { return stages_; }
  const LineForm& output() const { return stages_.back()->output; }

  void Run(ChainInputs inputs, CodedRows from, CodedRows to, const Watcher* watcher) const;

 private:
  enum class Cut : uint8_t {
    kByProduct,   // One product, which cuts its own tiles.
    kIntoBands,   // A thread takes some lines through all the stages.
    kIntoGroups,  // It takes some channels of a whole image.
  };
  class Worker;

  Segment(Stages stages, Cut cut);
  // The most lines of each stage's output that so many of the last one's need.
  std::vector<int64_t> LinesFor(int64_t lines) const;
  int64_t ScratchBytes(int64_t lines) const;

  Stages stages_;
  Cut cut_;
  // The loop's items are `grain_` lines or channels each, of which an image has `image_items_`. If no stage
  // has a window, the whole batch counts as one image.
  int64_t image_lines_ = 0;
  int64_t grain_ = 1;
  int64_t image_items_ = 1;
  // A thread takes a run of so many at most, and cuts that at multiples of the next.
  int64_t most_items_ = 1;
  int64_t items_at_once_ = 1;
  double item_ns_ = 0;
  // Where each stage but the last keeps its lines in a thread's scratch space, and then its size.
  std::vector<int64_t> offsets_;
};

}  // namespace runnel
