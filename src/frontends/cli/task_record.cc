#include "frontends/cli/task_record.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/scheduler.h"
#include "formats/trace/step_stats.h"

namespace runnel {
namespace {

// Each event starts a span of time, which the next one ends. A step's first span has none.
enum Event : char { kLoopStart = '(', kPieceStart = '|', kLoopEnd = ')' };

class SpanRecorder : public LoopObserver {
 public:
  explicit SpanRecorder(bool starts_afresh) : starts_afresh_(starts_afresh) {}

  void Record(const Job& job, proto::StepStats* trace = nullptr) {
    const std::string earlier_events = std::exchange(events_, {});
    events_.reserve(earlier_events.size());
    marks_.clear();
    {
      ObserveLoops(this);
      const absl::Cleanup stop = [] { ObserveLoops(nullptr); };
      Mark();
      job.Step(trace);
      Mark();
    }
    Require(samples_.empty() || events_ == earlier_events,
            "the model's loops differ from step to step; record a model whose shapes stay the same");
    samples_.resize(marks_.size() - 1);
    for (size_t span = 0; span < samples_.size(); ++span)
      samples_[span].push_back(marks_[span + 1] - marks_[span]);
  }

  const std::string& events() const { return events_; }
  // When each span of the last step started, as a trace counts time.
  const std::vector<int64_t>& marks() const { return marks_; }

  std::vector<int64_t> Medians() {
    std::vector<int64_t> medians;
    medians.reserve(samples_.size());
    for (std::vector<int64_t>& times : samples_) {
      std::ranges::sort(times);
      medians.push_back(times[times.size() / 2]);
    }
    return medians;
  }

 private:
  bool OnLoopStart() override {
    Note(kLoopStart);
    return starts_afresh_;
  }
  void OnPieceStart() override { Note(kPieceStart); }
  void OnLoopEnd() override { Note(kLoopEnd); }

  void Note(Event event) {
    events_.push_back(event);
    Mark();
  }
  void Mark() {
    marks_.push_back(std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1));
  }

  const bool starts_afresh_;
  std::string events_;
  std::vector<int64_t> marks_;
  std::vector<std::vector<int64_t>> samples_;  // By span.
};

// The nodes of one step, each with the span in which it started and the time that it took.
nlohmann::json DescribeNodes(const Job& job) {
  SpanRecorder recorder(false);
  proto::StepStats trace;
  recorder.Record(job, &trace);
  nlohmann::json nodes = nlohmann::json::array();
  for (const proto::DeviceStepStats& device : trace.dev_stats()) {
    for (const proto::NodeExecStats& entry : device.node_stats()) {
      const auto span =
          std::ranges::upper_bound(recorder.marks(), StartNs(entry)) - recorder.marks().begin() - 1;
      nodes.push_back({{"node", entry.node_name()},
                       {"op", ParseTimelineLabel(entry).op},
                       {"span", span},
                       {"ns", LengthNs(entry)}});
    }
  }
  return nodes;
}

}  // namespace

std::string RecordTasks(const Job& job, double seconds) {
  constexpr int kFewestRounds = 3;
  constexpr int kMostRounds = 101;
  SetIntraOpThreads(1);
  // The memory plan may have been made for several threads.
  for (int step = 0; step < kFewestRounds; ++step) job.Step();
  SpanRecorder following(false);
  SpanRecorder afresh(true);
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  for (int round = 0;
       round < kFewestRounds || (round < kMostRounds && std::chrono::steady_clock::now() < end); ++round) {
    following.Record(job);
    afresh.Record(job);
  }
  const nlohmann::json record = {{"events", following.events()},
                                 {"ns", following.Medians()},
                                 {"afresh_ns", afresh.Medians()},
                                 {"nodes", DescribeNodes(job)}};
  return record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace runnel
