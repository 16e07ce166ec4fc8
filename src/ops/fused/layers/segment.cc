#include "ops/fused/layers/segment.h"

#include <absl/container/inlined_vector.h>

#include <cstring>

#include "base/allocator.h"
#include "base/parallel.h"

namespace runnel {
namespace {

// What a thread keeps of a band, and weights that stay in its second-level cache beside that.
constexpr int64_t kBandBytes = 384 << 10;
constexpr int64_t kKeptWeightBytes = 640 << 10;
// Larger weights pass through for each band, which pays only if each thread has so many pixels.
constexpr int64_t kPixelsForPassingWeights = 48;
constexpr int64_t kFewestBandedPixels = 12;
// A thread computes again the lines that its first band shares with another's last, so it needs a few. From
// some number of lines on, bands give many threads more to share than channels would.
constexpr int64_t kOverlappingLinesOfThread = 6;
constexpr int64_t kEnoughOverlappingLines = 24;
// A longer run of items would leave threads waiting at the end of the loop.
constexpr double kLongestRunNs = 100'000;
constexpr int64_t kGroupChannels = 32;

int64_t WeightBytes(Segment::Stages stages) {
  int64_t bytes = 0;
  for (const auto& stage : stages) bytes += stage->weight_bytes;
  return bytes;
}

bool HasWindow(const std::unique_ptr<LayerStage>& stage) { return stage->along.has_value(); }

// Whole tiles of the panel kernel, unless that leaves too few items to share evenly.
int64_t LinesInItem(const LineForm& form) {
  return form.width > 1 ? 1 : form.lines() > 96 ? NativePanelFormat().tile_rows : 4;
}
int64_t CountLineItems(const LineForm& form) { return CeilDiv(form.lines(), LinesInItem(form)); }

bool SuitBands(Segment::Stages stages, int threads) {
  const int64_t fewest_lines = std::min(kEnoughOverlappingLines, kOverlappingLinesOfThread * threads);
  int64_t fewest_pixels = INT64_MAX;
  for (const auto& stage : stages) {
    if (stage->runs_only_whole) return false;
    const bool follows_product = fewest_pixels != INT64_MAX;
    if (follows_product && stage->along && stage->along->Extent() > stage->along->stride &&
        stage->output.lines() < fewest_lines * (stage->along->Extent() / 2)) {
      return false;
    }
    if (stage->is_product) fewest_pixels = std::min(fewest_pixels, stage->output.pixels());
  }
  // Products alone can be cut into enough tiles for any number of threads.
  const auto first_product =
      std::ranges::find_if(stages, [](const auto& stage) { return stage->is_product; });
  if (first_product == stages.end()) return true;
  if (std::none_of(first_product + 1, stages.end(), HasWindow) &&
      CountLineItems(stages.back()->output) < threads)
    return false;
  return fewest_pixels >=
         (WeightBytes(stages) > kKeptWeightBytes ? kPixelsForPassingWeights * threads : kFewestBandedPixels);
}

// How many stages can follow a first product on some of its channels.
size_t CountForGroups(Segment::Stages stages) {
  size_t count = 1;
  while (count < stages.size() && stages[count - 1]->takes_some_channels &&
         stages[count - 1]->residual == Layer::kNone && stages[count]->takes_some_channels &&
         !stages[count]->is_product) {
    ++count;
  }
  return count;
}

}  // namespace

// One thread's part in a segment's loop.
class Segment::Worker {
 public:
  Worker(const Segment& segment, ChainInputs inputs, CodedRows from, CodedRows to)
      : segment_(segment), inputs_(inputs), from_(from), to_(to), held_(segment.stages_.size()) {
    if (segment.offsets_.back() > 0) scratch_.emplace(segment.offsets_.back());
  }

  // Returns where the last stage put them.
  CodedRows Make(Interval lines, Interval channels) {
    const Stages stages = segment_.stages_;
    const size_t last = stages.size() - 1;
    const bool is_group = segment_.cut_ == Cut::kIntoGroups;
    // Each stage makes only what its reader needs and it does not hold from the band before.
    absl::InlinedVector<Interval, 8> fresh(stages.size());
    fresh[last] = lines;
    for (size_t index = last; index > 0 && fresh[index].size() > 0; --index) {
      const Interval needed = stages[index]->Needs(fresh[index]);
      fresh[index - 1] = {is_group ? needed.first : Keep(index - 1, needed), needed.end};
      held_[index - 1] = needed;
    }
    CodedRows to;
    for (size_t index = 0; index <= last; ++index) {
      const LayerStage& stage = *stages[index];
      const Interval own = is_group || index == last ? channels : Interval{0, stage.output.channels};
      if (fresh[index].size() == 0) continue;
      const CodedRows from = index == 0 ? from_.From(stage.Needs(fresh[0]).first * stage.input.width)
                                        : Buffer(index - 1, is_group ? channels.size() : 0);
      to = index == last ? to_.From(lines.first * stage.output.width, channels.first)
                         : Buffer(index, is_group ? channels.size() : 0)
                               .From((fresh[index].first - held_[index].first) * stage.output.width);
      stage.Run(inputs_, {fresh[index], own, from, to, index < last});
    }
    return to;
  }

 private:
  CodedRows Buffer(size_t index, int64_t stride = 0) const {
    const LineForm& form = segment_.stages_[index]->output;
    return {scratch_ ? scratch_->data() + segment_.offsets_[index] : nullptr,
            stride != 0 ? stride : form.stride, form.coding};
  }

  // Moves the lines that are needed again to the front of a stage's buffer, and returns the first of the
  // others.
  int64_t Keep(size_t index, Interval needed) const {
    const Interval held = held_[index];
    if (needed.first < held.first || needed.first >= held.end) return needed.first;
    const int64_t end = std::min(held.end, needed.end);
    const int64_t line_bytes = segment_.stages_[index]->output.LineBytes();
    char* const front = static_cast<char*>(Buffer(index).data);
    if (line_bytes > 0)
      std::memmove(front, front + (needed.first - held.first) * line_bytes,
                   (end - needed.first) * line_bytes);
    return end;
  }

  const Segment& segment_;
  const ChainInputs inputs_;
  const CodedRows from_;
  const CodedRows to_;
  std::optional<Scratch<char>> scratch_;
  absl::InlinedVector<Interval, 8> held_;
};

Segment Segment::Leading(Stages stages, int threads) {
  size_t banded = stages.size();
  while (banded > 1 && !SuitBands(stages.first(banded), threads)) --banded;
  if (!stages[0]->is_product) {
    // A last product is left to the stages that follow it, if those could then share its loop.
    if (banded > 1 && stages[banded - 1]->is_product && CountForGroups(stages.subspan(banded - 1)) > 1)
      --banded;
    return {stages.first(banded), Cut::kIntoBands};
  }
  const Stages grouped = stages.first(CountForGroups(stages));
  if (grouped.size() > banded && std::ranges::any_of(grouped.subspan(1), HasWindow))
    return {grouped, Cut::kIntoGroups};
  return {stages.first(banded), banded > 1 ? Cut::kIntoBands : Cut::kByProduct};
}

Segment::Segment(Stages stages, Cut cut) : stages_(stages), cut_(cut) {
  const LineForm& form = output();
  if (cut == Cut::kByProduct) return;
  double total_ns = 0;
  for (const auto& stage : stages) total_ns += stage->line_ns * static_cast<double>(stage->output.lines());
  image_lines_ = std::ranges::any_of(stages, HasWindow) ? form.length : form.lines();
  int64_t most_lines = image_lines_;
  if (cut == Cut::kIntoGroups) {
    grain_ = kGroupChannels;
    image_items_ = CeilDiv(form.channels, grain_);
    items_at_once_ = kMaxPanelWidth / kGroupChannels;
    most_items_ =
        std::max(items_at_once_, static_cast<int64_t>(kLongestRunNs / (total_ns + 1) *
                                                      static_cast<double>(form.batch * image_items_)));
  } else {
    grain_ = LinesInItem(form);
    image_items_ = CeilDiv(image_lines_, grain_);
    const int64_t line_bytes = std::max<int64_t>(ScratchBytes(2) - ScratchBytes(1), 1);
    const double line_ns = total_ns / static_cast<double>(form.lines());
    most_lines = std::min(kBandBytes / line_bytes, static_cast<int64_t>(kLongestRunNs / (line_ns + 1)));
    if (const int64_t weight_bytes = WeightBytes(stages); weight_bytes > 0) {
      const int64_t pixels =
          weight_bytes > kKeptWeightBytes ? 2 * kPixelsForPassingWeights : kPixelsForPassingWeights;
      most_lines = std::max(most_lines, CeilDiv(pixels, form.width));
    }
    most_items_ = std::clamp<int64_t>(most_lines / grain_, 1, image_items_);
    most_lines = most_items_ * grain_;
    items_at_once_ = image_items_;
  }
  const int64_t items = form.lines() / image_lines_ * image_items_;
  item_ns_ = total_ns / static_cast<double>(items);
  const std::vector<int64_t> lines = LinesFor(most_lines);
  offsets_.push_back(0);
  for (size_t index = 0; index + 1 < stages.size(); ++index) {
    LineForm kept = stages[index]->output;
    if (cut == Cut::kIntoGroups) kept.stride = items_at_once_ * grain_;
    offsets_.push_back((offsets_.back() + lines[index] * kept.LineBytes() + 63) & -64);
  }
}

std::vector<int64_t> Segment::LinesFor(int64_t lines) const {
  std::vector<int64_t> counts(stages_.size(), lines);
  for (size_t index = stages_.size() - 1; index > 0; --index) {
    const std::optional<WindowAxis>& along = stages_[index]->along;
    counts[index - 1] =
        along ? std::min(along->input, (counts[index] - 1) * along->stride + along->Extent()) : counts[index];
  }
  return counts;
}

int64_t Segment::ScratchBytes(int64_t lines) const {
  const std::vector<int64_t> counts = LinesFor(lines);
  int64_t bytes = 0;
  for (size_t index = 0; index + 1 < stages_.size(); ++index)
    bytes += counts[index] * stages_[index]->output.LineBytes();
  return bytes;
}

void Segment::Run(ChainInputs inputs, CodedRows from, CodedRows to, const Watcher* watcher) const {
  const LineForm& form = output();
  if (cut_ == Cut::kByProduct) {
    stages_[0]->RunWhole(inputs, from, to);
    if (watcher == nullptr) return;
    return ParallelFor(form.lines(), static_cast<double>(form.width * form.channels) / 20,
                       [&](int64_t begin, int64_t end) {
                         (*watcher)({begin, end}, {0, form.channels}, to.From(begin * form.width));
                       });
  }
  ParallelItems(form.lines() / image_lines_ * image_items_, item_ns_, [&](Items& items) {
    Worker worker(*this, inputs, from, to);
    while (const std::optional<Items::Run> run = items.NextRun(most_items_)) {
      for (int64_t item = run->begin; item < run->end;) {
        const int64_t image = item / image_items_;
        const int64_t first = item - image * image_items_;
        const int64_t end =
            std::min({first + run->end - item, (first / items_at_once_ + 1) * items_at_once_, image_items_});
        const Interval part = {first * grain_, end * grain_};
        Interval lines = {image * image_lines_, (image + 1) * image_lines_};
        Interval channels = {0, form.channels};
        Interval& cut = cut_ == Cut::kIntoGroups ? channels : lines;
        cut = {cut.first + part.first, std::min(cut.end, cut.first + part.end)};
        const CodedRows values = worker.Make(lines, channels);
        if (watcher != nullptr) (*watcher)(lines, channels, values);
        item += end - first;
      }
    }
  });
}

}  // namespace runnel
