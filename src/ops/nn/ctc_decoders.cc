#include <map>

#include "base/parallel.h"
#include "ops/nn/ctc_inputs.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Path {
  std::vector<int64_t> labels;
  double score = 0;
};

// For each rank, a sparse matrix of the batch's labels; and then all the scores.
void SetPaths(KernelContext& c, const std::vector<std::vector<Path>>& paths) {
  const int ranks = c.num_outputs() / 3;
  const int64_t batch = std::ssize(paths);
  Tensor scores(DType::kDouble, {batch, ranks});
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<int64_t> indices;
    std::vector<int64_t> values;
    int64_t longest = 0;
    for (int64_t item = 0; item < batch; ++item) {
      const Path& path = paths[item][rank];
      for (int64_t i = 0; i < std::ssize(path.labels); ++i) indices.insert(indices.end(), {item, i});
      values.insert(values.end(), path.labels.begin(), path.labels.end());
      longest = std::max<int64_t>(longest, std::ssize(path.labels));
      scores.mutable_data<double>()[item * ranks + rank] = path.score;
    }
    SetIndexOutput(c, rank, {std::ssize(values), 2}, indices);
    SetIndexVector(c, ranks + rank, values);
    SetIndexVector(c, 2 * ranks + rank, Dims{batch, longest});
  }
  c.SetOutput(3 * ranks, CastTo(c.output_dtype(3 * ranks), scores));
}

class GreedyDecoder : public Kernel {
 public:
  explicit GreedyDecoder(const KernelSetup& setup)
      : merges_(setup.attrs.Bool("merge_repeated")), blank_(setup.attrs.Int("blank_index")) {}

  void Run(KernelContext& c) const override {
    const CtcInputs in(c.input(0), c.input(1), FailedPrecondition);
    const int64_t blank = blank_ < 0 ? blank_ + in.classes() : blank_;
    Require(blank >= 0 && blank < in.classes(), "blank_index expected to be between ", -in.classes(), " and ",
            in.classes() - 1, " but was ", blank_);
    std::vector<std::vector<Path>> paths(in.batch(), std::vector<Path>(1));
    for (int64_t item = 0; item < in.batch(); ++item) {
      Path& path = paths[item][0];
      for (int64_t t = 0, last = -1; t < in.lengths[item]; ++t) {
        const std::span<const double> row = in.Row(t, item);
        const int64_t best = std::max_element(row.begin(), row.end()) - row.begin();
        path.score -= row[best];
        if (best != blank && !(merges_ && best == last)) path.labels.push_back(best);
        last = best;
      }
    }
    SetPaths(c, paths);
  }

 private:
  bool merges_;
  int64_t blank_;
};

// A prefix beam search over one sequence. The last class is the blank.
class BeamSearch {
 public:
  explicit BeamSearch(int64_t width) : width_(width) { prefixes_[0].now = {0, kImpossible, 0}; }

  void Advance(std::span<const double> scores, double normaliser) {
    const std::vector<int64_t> sources = BestFirst();
    for (const int64_t id : sources) prefixes_[id].before = prefixes_[id].now;
    for (const int64_t id : sources) {
      Prefix& prefix = prefixes_[id];
      if (id != 0) {
        const Prefix& parent = prefixes_[prefix.parent];
        if (parent.IsInBeam()) prefix.now.on_label = LogAdd(prefix.now.on_label, parent.Before(prefix.label));
        prefix.now.on_label += scores[prefix.label] - normaliser;
      }
      prefix.now.on_blank = prefix.before.total + scores.back() - normaliser;
      const double total = LogAdd(prefix.now.on_blank, prefix.now.on_label);
      prefix.now.total = std::isnan(total) ? kImpossible : total;  // NaN would break the ordering.
    }
    std::make_heap(beam_.begin(), beam_.end(), IsBetter{prefixes_});
    for (const int64_t id : sources) {
      if (!Admits(prefixes_[id].before.total)) continue;
      for (int64_t label = 0; label + 1 < std::ssize(scores); ++label)
        Extend(id, label, scores[label] - normaliser);
    }
  }

  std::vector<Path> Best(int64_t count, bool merges) const {
    Require(count <= std::ssize(beam_), "Less leaves in the beam search than requested; lower top_paths");
    const std::vector<int64_t> order = BestFirst();
    std::vector<Path> paths(count);
    for (int64_t rank = 0; rank < count; ++rank) {
      std::vector<int64_t>& labels = paths[rank].labels;
      for (int64_t id = order[rank]; id != 0; id = prefixes_[id].parent) {
        if (!merges || labels.empty() || labels.back() != prefixes_[id].label)
          labels.push_back(prefixes_[id].label);
      }
      std::reverse(labels.begin(), labels.end());
      paths[rank].score = prefixes_[order[rank]].now.total;
    }
    return paths;
  }

 private:
  // Log probabilities of a prefix, by what its alignments end on.
  struct Odds {
    double on_blank = kImpossible;
    double on_label = kImpossible;
    double total = kImpossible;
  };
  struct Prefix {
    bool IsInBeam() const { return now.total != kImpossible; }
    // Of the alignments that `next` can follow as a new label: a repeat needs a blank between.
    double Before(int64_t next) const { return next == label ? before.on_blank : before.total; }

    int64_t parent = -1;
    int64_t label = -1;
    Odds before;
    Odds now;
  };
  struct IsBetter {
    bool operator()(int64_t a, int64_t b) const { return prefixes[a].now.total > prefixes[b].now.total; }
    const std::vector<Prefix>& prefixes;
  };

  std::vector<int64_t> BestFirst() const {
    std::vector<int64_t> order = beam_;
    std::sort(order.begin(), order.end(), IsBetter{prefixes_});
    return order;
  }

  bool Admits(double total) const {
    return total > (std::ssize(beam_) < width_ ? kImpossible : prefixes_[beam_.front()].now.total);
  }

  void Extend(int64_t parent, int64_t label, double score) {
    const double total = prefixes_[parent].Before(label) + score;
    const auto found = children_.find({parent, label});
    int64_t id = found == children_.end() ? std::ssize(prefixes_) : found->second;
    if (found != children_.end() && prefixes_[id].IsInBeam()) return;
    if (!Admits(total)) {
      // As in TensorFlow, a prefix that was pushed out in this step and cannot return has no offspring.
      if (found != children_.end()) prefixes_[id].before = {};
      return;
    }
    if (found == children_.end()) {
      children_[{parent, label}] = id;
      prefixes_.push_back({parent, label});
    }
    if (std::ssize(beam_) == width_) {
      std::pop_heap(beam_.begin(), beam_.end(), IsBetter{prefixes_});
      prefixes_[beam_.back()].now = {};
      beam_.pop_back();
    }
    prefixes_[id].now = {kImpossible, total, total};
    beam_.push_back(id);
    std::push_heap(beam_.begin(), beam_.end(), IsBetter{prefixes_});
  }

  int64_t width_;
  // A tree, whose root is the empty prefix.
  std::vector<Prefix> prefixes_{1};
  std::map<std::pair<int64_t, int64_t>, int64_t> children_;
  // A heap with the worst on top.
  std::vector<int64_t> beam_ = {0};
};

class BeamSearchDecoder : public Kernel {
 public:
  explicit BeamSearchDecoder(const KernelSetup& setup)
      : width_(setup.attrs.Int("beam_width")),
        count_(setup.attrs.Int("top_paths")),
        merges_(setup.attrs.Bool("merge_repeated")) {
    Require(count_ > 0, "top_paths must be positive");
    Require(count_ <= width_, "requested more paths than the beam width; lower top_paths");
  }

  void Run(KernelContext& c) const override {
    const CtcInputs in(c.input(0), c.input(1), FailedPrecondition);
    std::vector<std::vector<Path>> paths(in.batch());
    ParallelFor(in.batch(), 20.0 * in.scores.dim(0) * in.classes() * width_, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        BeamSearch search(width_);
        for (int64_t t = 0; t < in.lengths[item]; ++t)
          search.Advance(in.Row(t, item), in.Normaliser(t, item));
        paths[item] = search.Best(count_, merges_);
      }
    });
    SetPaths(c, paths);
  }

 private:
  int64_t width_;
  int64_t count_;
  bool merges_;
};

}  // namespace

void AddCtcDecoderOps(OpRegistry& ops) {
  ops.Add<GreedyDecoder>(
      "CTCGreedyDecoder(inputs: T, sequence_length: int32) -> (decoded_indices: int64, "
      "decoded_values: int64, decoded_shape: int64, log_probability: T) where merge_repeated: bool = false, "
      "blank_index: int = -1, T: type = float => {? 2} {?} {2} {a[1] 1}");
  ops.Add<BeamSearchDecoder>(
      "CTCBeamSearchDecoder(inputs: T, sequence_length: int32) -> (decoded_indices: top_paths * int64, "
      "decoded_values: top_paths * int64, decoded_shape: top_paths * int64, log_probability: T) "
      "where beam_width: int, top_paths: int, merge_repeated: bool = true, T: type = float "
      "=> {? 2} {?} {2} {a[1] @top_paths}");
}

}  // namespace runnel
