// The samplers of classes behind sampled softmax and noise-contrastive losses.
#include <bit>
#include <cfloat>
#include <mutex>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "formats/record_file.h"
#include "ops/arguments.h"
#include "ops/random/random_kernel.h"
#include "ops/random/words.h"
#include "ops/text/parse_number.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Exactly uniform in [0, limit): the lowest words, which would favour some results, are drawn again.
template <class Word>
Word Below(Word limit, WordReader& reader) {
  const Word unfair = std::has_single_bit(limit) ? 0 : ~Word{0} % limit + 1;
  for (;;) {
    Word word = *reader.Take(1);
    if constexpr (sizeof(Word) == 8) word |= Word{*reader.Take(1)} << 32;
    if (word >= unfair) return word % limit;
  }
}

const Tensor& TrueClasses(const KernelContext& c, int64_t columns) {
  const Tensor& classes = WithRank(c.input(0), 2, "true_classes");
  Require(classes.dim(1) == columns, "true_classes must have num_true columns, which is ", columns,
          ", but has shape ", classes.shape());
  return classes;
}

class Sampler : public RandomKernel {
 public:
  explicit Sampler(const KernelSetup& setup)
      : RandomKernel(setup),
        range_(setup.attrs.Int("range_max")),
        num_true_(setup.attrs.Int("num_true")),
        count_(setup.attrs.Int("num_sampled")),
        is_unique_(setup.attrs.Bool("unique")) {
    Require(range_ > 0 && count_ > 0, "range_max and num_sampled must be positive");
  }

  void Run(KernelContext& c) const override {
    constexpr uint64_t kBlocksPerClass = 512;
    const Tensor& truths = TrueClasses(c, num_true_);
    CheckIndices(truths.span<int64_t>(), truths.shape(), range_,
                 "`true_candidate` out of range: true_classes");
    Require(!is_unique_ || count_ <= Drawable(), "Sampler's range is too small: it cannot draw ", count_,
            " different classes out of ", Drawable());
    Tensor& drawn = c.Allocate(0, {count_});
    WordReader reader(Take(c, count_ * kBlocksPerClass));
    std::unordered_set<int64_t> seen;
    int64_t tries = 0;
    for (int64_t& candidate : drawn.mutable_span<int64_t>()) {
      do {
        // The rarest classes can take very long to come up.
        if (c.step().cancellation.cancelled()) throw Error(c.step().cancellation.reason());
        candidate = Draw(reader);
        ++tries;
      } while (is_unique_ && !seen.insert(candidate).second);
    }
    SetExpectedCounts(c, 1, truths, tries);
    SetExpectedCounts(c, 2, drawn, tries);
  }

 protected:
  virtual int64_t Draw(WordReader& reader) const = 0;
  virtual double Chance(int64_t candidate) const = 0;
  virtual int64_t Drawable() const { return range_; }
  int64_t range() const { return range_; }

 private:
  void SetExpectedCounts(KernelContext& c, int output, const Tensor& classes, int64_t tries) const {
    float* out = c.Allocate(output, classes.shape()).mutable_data<float>();
    for (const int64_t candidate : classes.span<int64_t>()) {
      const double chance = Chance(candidate);
      *out++ = tries == count_ ? chance * count_ : -std::expm1(tries * std::log1p(-chance));
    }
  }

  int64_t range_;
  int64_t num_true_;
  int64_t count_;
  bool is_unique_;
};

class UniformSampler : public Sampler {
 public:
  using Sampler::Sampler;

 private:
  int64_t Draw(WordReader& reader) const override { return Below<uint64_t>(range(), reader); }
  double Chance(int64_t /*candidate*/) const override { return 1.0 / range(); }
};

class LogUniformSampler : public Sampler {
 public:
  using Sampler::Sampler;

 private:
  int64_t Draw(WordReader& reader) const override {
    return (static_cast<uint64_t>(std::exp(UnitInterval<double>(reader.Take(2)) * log_range_)) - 1) % range();
  }
  double Chance(int64_t candidate) const override { return std::log1p(1 / (candidate + 1.0)) / log_range_; }

  double log_range_ = std::log1p(range());
};

// Each line ends with a count, after a comma.
std::vector<float> ReadCounts(const std::string& path, const FileAccess& files) {
  RecordFile file(files.Check(path), Compression::kNone);
  std::vector<float> counts;
  while (const std::optional<std::string> line = file.ReadLineWithInnerReturns()) {
    const std::string_view text = *line;
    if (text.empty()) continue;
    counts.push_back(InContext([&] { return ParseNumber<float>(text.substr(text.rfind(',') + 1)); },
                               "vocabulary '", path, "', entry ", counts.size() + 1));
  }
  return counts;
}

// Walker's alias method.
class UnigramSampler : public Sampler {
 public:
  explicit UnigramSampler(const KernelSetup& setup) : Sampler(setup) {
    const std::string& path = setup.attrs.String("vocab_file");
    Require(path.empty() != setup.attrs.Floats("unigrams").empty(),
            "give exactly one of vocab_file and unigrams");
    const std::vector<float> counts =
        path.empty() ? setup.attrs.Floats("unigrams") : ReadCounts(path, setup.device.files);
    const int64_t reserved = setup.attrs.Int("num_reserved_ids");
    const int64_t shards = setup.attrs.Int("num_shards");
    const int64_t shard = setup.attrs.Int("shard");
    Require(shard >= 0 && shard < shards && reserved >= 0 && reserved <= INT32_MAX,
            "shard must be in [0, num_shards), and num_reserved_ids a count that fits in an int32");
    // TensorFlow numbers the words from this shard's count of reserved ids.
    const int64_t own_reserved = reserved > shard ? (reserved - shard - 1) / shards + 1 : 0;
    for (int64_t i = 0; i < std::ssize(counts); ++i) {
      if ((own_reserved + i) % shards != shard) continue;
      const float weight = weights_.emplace_back(std::pow(counts[i], setup.attrs.Float("distortion")));
      Require(weight >= 0 && std::isfinite(weight), "the count ", counts[i],
              " gives no finite weight of at least 0");
      total_ += weight;
    }
    Require(own_reserved + std::ssize(weights_) == range() && total_ > 0, "range is ", range(),
            " and must be equal to weights size ", own_reserved + weights_.size(),
            ", with some weight above 0");
    weights_.insert(weights_.begin(), own_reserved, 0);
    PairClasses();
  }

 private:
  struct Column {
    double own_share;
    int64_t alias;
  };

  void PairClasses() {
    std::vector<int64_t> light;
    std::vector<int64_t> heavy;
    const auto file = [&](int64_t i) { (columns_[i].own_share < 1 ? light : heavy).push_back(i); };
    for (int64_t i = 0; i < range(); ++i) {
      columns_.push_back({weights_[i] * range() / total_, i});
      drawable_ += weights_[i] > 0 ? 1 : 0;
      file(i);
    }
    while (!light.empty() && !heavy.empty()) {
      Column& filled = columns_[light.back()];
      filled.alias = heavy.back();
      light.pop_back();
      heavy.pop_back();
      columns_[filled.alias].own_share -= 1 - filled.own_share;
      file(filled.alias);
    }
  }

  int64_t Draw(WordReader& reader) const override {
    const float height = UnitInterval<float>(reader.Take(1));
    const int64_t column = Below<uint32_t>(range(), reader);
    return height < columns_[column].own_share ? column : columns_[column].alias;
  }
  double Chance(int64_t candidate) const override { return weights_[candidate] / total_; }
  int64_t Drawable() const override { return drawable_; }

  std::vector<float> weights_;
  std::vector<Column> columns_;
  double total_ = 0;
  int64_t drawable_ = 0;
};

// Each class starts with a count of 1, and each step adds its true classes.
class LearnedSampler : public Sampler {
 public:
  explicit LearnedSampler(const KernelSetup& setup) : Sampler(setup) {
    Require(range() < INT32_MAX, "range_max cannot exceed max int32 value ", INT32_MAX);
  }

  void Run(KernelContext& c) const override {
    const std::lock_guard lock(mutex_);
    Sampler::Run(c);
    for (const int64_t truth : c.input(0).span<int64_t>()) {
      if (std::ssize(seen_) == kMostSeen) break;
      seen_.push_back(truth);
      ++counts_[truth];
    }
  }

 private:
  static constexpr int64_t kMostSeen = 1 << 24;

  int64_t Draw(WordReader& reader) const override {
    const auto ticket = static_cast<int64_t>(Below<uint64_t>(range() + seen_.size(), reader));
    return ticket < range() ? ticket : seen_[ticket - range()];
  }
  double Chance(int64_t candidate) const override {
    const auto found = counts_.find(candidate);
    return (found != counts_.end() ? found->second + 1.0 : 1.0) / (range() + std::ssize(seen_));
  }

  mutable std::mutex mutex_;
  mutable std::vector<int64_t> seen_;
  mutable std::unordered_map<int64_t, int64_t> counts_;
};

class AllClasses : public Kernel {
 public:
  explicit AllClasses(const KernelSetup& setup)
      : num_true_(setup.attrs.Int("num_true")), count_(setup.attrs.Int("num_sampled")) {}

  void Run(KernelContext& c) const override {
    const Tensor& truths = TrueClasses(c, num_true_);
    CheckIndices(truths.span<int64_t>(), truths.shape(), count_,
                 "`true_candidate` out of range: true_classes");
    const std::span<int64_t> all = c.Allocate(0, {count_}).mutable_span<int64_t>();
    std::iota(all.begin(), all.end(), 0);
    std::ranges::fill(c.Allocate(1, truths.shape()).mutable_span<float>(), 1);
    std::ranges::fill(c.Allocate(2, {count_}).mutable_span<float>(), 1);
  }

 private:
  int64_t num_true_;
  int64_t count_;
};

class AccidentalHits : public Kernel {
 public:
  explicit AccidentalHits(const KernelSetup& setup) : num_true_(setup.attrs.Int("num_true")) {}

  void Run(KernelContext& c) const override {
    const std::span<const int64_t> truths = TrueClasses(c, num_true_).span<int64_t>();
    const std::span<const int64_t> sampled = WithRank(c.input(1), 1, "sampled_candidates").span<int64_t>();
    std::unordered_map<int64_t, int64_t> positions;
    for (int64_t i = 0; i < std::ssize(sampled); ++i) positions[sampled[i]] = i;
    Dims rows;
    Dims hits;
    for (int64_t i = 0; i < std::ssize(truths); ++i) {
      const auto found = positions.find(truths[i]);
      if (found == positions.end()) continue;
      rows.push_back(i / num_true_);
      hits.push_back(found->second);
    }
    SetIndexVector(c, 0, rows);
    SetIndexVector(c, 1, hits);
    std::ranges::fill(c.Allocate(2, {std::ssize(rows)}).mutable_span<float>(), -FLT_MAX);
  }

 private:
  int64_t num_true_;
};

}  // namespace

void AddCandidateOps(OpRegistry& ops) {
  const auto sampler = [](std::string_view kind, std::string_view attrs) {
    return Cat("stateful ", kind, "CandidateSampler(true_classes: int64) -> (sampled_candidates: int64, ",
               "true_expected_count: float, sampled_expected_count: float) where num_true: int, ",
               "num_sampled: int, unique: bool, seed: int = 0, seed2: int = 0", attrs,
               " => {@num_sampled} {a} {@num_sampled}");
  };
  ops.Add<AllClasses>(sampler("All", ""));
  ops.Add<UniformSampler>(sampler("Uniform", ", range_max: int"));
  ops.Add<LogUniformSampler>(sampler("LogUniform", ", range_max: int"));
  for (const char* kind : {"LearnedUnigram", "ThreadUnsafeUnigram"})
    ops.Add<LearnedSampler>(sampler(kind, ", range_max: int"));
  ops.Add<UnigramSampler>(sampler("FixedUnigram",
                                  ", range_max: int, vocab_file: string = '', distortion: float = 1, "
                                  "num_reserved_ids: int = 0, num_shards: int = 1, shard: int = 0, "
                                  "unigrams: list(float) = []"));
  ops.Add<AccidentalHits>(
      "ComputeAccidentalHits(true_classes: int64, sampled_candidates: int64) -> (indices: int32, ids: int64, "
      "weights: float) where num_true: int, seed: int = 0, seed2: int = 0 => {?}");
}

}  // namespace runnel
