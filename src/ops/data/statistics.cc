// TensorFlow 1's statistics of a pipeline: histograms of its elements' sizes and waits.
#include <chrono>

#include "formats/summary.h"
#include "ops/data/dataset.h"
#include "ops/io/summaries.h"
#include "ops/state/handles.h"

namespace runnel::data {

class Statistics : public Resource {
 public:
  static constexpr std::string_view kKind = "stats aggregator";

  void Add(const std::string& tag, double value) {
    const std::lock_guard lock(mutex_);
    HistogramBuilder& histogram = histograms_.try_emplace(tag, tag).first->second;
    histogram.Add({&value, 1});
    if (sink_) sink_(counts_[tag]++, histogram.Summary());
  }

  // From now on each histogram is written whenever it grows.
  void set_sink(SummarySink sink) {
    const std::lock_guard lock(mutex_);
    if (sink_)
      throw FailedPrecondition("the stats aggregator has a summary writer already; make another aggregator");
    sink_ = std::move(sink);
  }

  std::string Summary() const {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> summaries;
    for (const auto& histogram : histograms_) summaries.push_back(histogram.second.Summary());
    return MergeSummaries(summaries);
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, HistogramBuilder> histograms_;
  std::map<std::string, int64_t> counts_;
  SummarySink sink_;
};

namespace {

class MeasuringIterator : public Iterator {
 public:
  MeasuringIterator(const DatasetPtr& input, std::string tag, bool counts_bytes)
      : input_(input->Open()), tag_(std::move(tag)), counts_bytes_(counts_bytes) {}

  void Transfer(State& state) override { state.Input(input_); }

 private:
  using Clock = std::chrono::steady_clock;

  Pull Advance(Pump& pump, Element& out) override {
    const Clock::time_point start = std::exchange(waiting_since_, std::nullopt).value_or(Clock::now());
    const Pull pull = input_->Next(pump, out);
    if (pull == Pull::kPending) waiting_since_ = start;
    if (pull != Pull::kElement) return pull;
    size_t bytes = 0;
    for (const Tensor& component : out) bytes += component.byte_size() + TextBytes(component);
    const auto micros = (Clock::now() - start) / std::chrono::microseconds(1);
    pump.caller().pipeline->Record(tag_,
                                   counts_bytes_ ? static_cast<double>(bytes) : static_cast<double>(micros));
    return pull;
  }

  IteratorPtr input_;
  std::string tag_;
  bool counts_bytes_;
  std::optional<Clock::time_point> waiting_since_;
};

Opener Measure(Dataset& dataset) {
  dataset.cardinality = dataset.Input()->cardinality;
  return Opens<MeasuringIterator>(dataset.Input(), dataset.Text(1, "tag"),
                                  dataset.recipe.op.starts_with("Bytes"));
}

class RecordingIterator : public Iterator {
 public:
  RecordingIterator(const DatasetPtr& input, Pipeline::Recorder recorder)
      : input_(input->Open()), recorder_(std::move(recorder)) {}

  void Transfer(State& state) override { state.Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (recorder_) pump.caller().pipeline->set_recorder(std::exchange(recorder_, nullptr));
    return input_->Next(pump, out);
  }

  IteratorPtr input_;
  Pipeline::Recorder recorder_;
};

Opener SetAggregator(Dataset& dataset) {
  const auto& handle = dataset.Argument(1).scalar<ResourceHandle>();
  const auto statistics = ResourceAs<Statistics>(handle.slot ? handle.slot->Get() : nullptr, handle);
  const std::string& tag = dataset.Text(2, "tag");
  dataset.cardinality = dataset.Input()->cardinality;
  return Opens<RecordingIterator>(dataset.Input(),
                                  Pipeline::Recorder([statistics, prefix = tag.empty() ? "" : tag + "::"](
                                                         const std::string& name, double value) {
                                    statistics->Add(prefix + name, value);
                                  }));
}

class MakeAggregator : public Kernel {
 public:
  explicit MakeAggregator(const KernelSetup& setup)
      : handle_(SharedOrPrivateHandle(setup, "N10tensorflow4data23StatsAggregatorResourceE")) {}

  void Run(KernelContext& c) const override {
    LookupOrCreate<Statistics>(c, c.SetOutput(0, handle_).scalar<ResourceHandle>(),
                               [] { return std::make_shared<Statistics>(); });
  }

 private:
  Tensor handle_;
};

void SetSummaryWriter(KernelContext& c) { c.Lookup<Statistics>(0)->set_sink(SinkOfWriter(c, 1)); }

void SummarizeStatistics(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(c.Lookup<Statistics>(0)->Summary()));
}

}  // namespace

void AddStatisticsOps(OpRegistry& ops) {
  AddDataset<Measure>(ops, "BytesProducedStatsDataset(input_dataset: variant, tag: string)", {kTyped});
  AddDataset<Measure>(ops, "LatencyStatsDataset(input_dataset: variant, tag: string)", {kTyped});
  AddDataset<SetAggregator>(ops,
                            "SetStatsAggregatorDataset(input_dataset: variant, stats_aggregator: resource, "
                            "tag: string, counter_prefix: string)",
                            {kTyped});
  for (const char* version : {"", "V2"}) {
    ops.Add<MakeAggregator>(
        Cat("stateful StatsAggregatorHandle", version,
            "() -> (handle: resource) where container: string = '', shared_name: string = '' => {}"));
  }
  ops.Add("stateful StatsAggregatorSetSummaryWriter(stats_aggregator: resource, summary: resource) -> ()",
          SetSummaryWriter);
  ops.Add("stateful StatsAggregatorSummary(iterator: resource) -> (summary: string) => {}",
          SummarizeStatistics);
}

}  // namespace runnel::data
