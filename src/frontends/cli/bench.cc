#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "formats/trace/step_stats.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/job.h"
#include "frontends/cli/task_record.h"

namespace runnel {
namespace {

using Clock = StepObserver::Clock;
using Json = nlohmann::ordered_json;

constexpr int kWarmUpSteps = 3;
constexpr size_t kMostProfileRows = 20;

double Milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

class Profile {
 public:
  void Add(const proto::StepStats& stats) {
    for (const proto::DeviceStepStats& device : stats.dev_stats()) {
      for (const proto::NodeExecStats& entry : device.node_stats()) {
        const std::string op(ParseTimelineLabel(entry).op);
        // These only wait, while other nodes work.
        if (op.ends_with("Recv") || op == "RecvTensor") continue;
        for (Total* total : {&by_op_[op], &by_node_[entry.node_name()]}) {
          total->time += std::chrono::nanoseconds(LengthNs(entry));
          ++total->calls;
        }
      }
    }
  }

  Json Ops(size_t steps) const { return Slowest(by_op_, steps); }
  Json Nodes(size_t steps) const { return Slowest(by_node_, steps); }

 private:
  struct Total {
    Clock::duration time{};
    int64_t calls = 0;
  };
  using Totals = std::map<std::string, Total>;

  static Json Slowest(const Totals& totals, size_t steps) {
    std::vector<std::pair<std::string_view, Total>> rows(totals.begin(), totals.end());
    std::sort(rows.begin(), rows.end(),
              [](const auto& a, const auto& b) { return a.second.time > b.second.time; });
    rows.resize(std::min(rows.size(), kMostProfileRows));
    Json list = Json::array();
    for (const auto& [name, total] : rows) {
      list.push_back(
          {{"name", name}, {"ms", Milliseconds(total.time) / steps}, {"calls", total.calls / steps}});
    }
    return list;
  }

  Totals by_op_;
  Totals by_node_;
};

struct Timings {
  std::vector<double> step_ms;
  std::vector<Tensor> last_outputs;
  Clock::time_point end;

  // Once the times are sorted.
  double Percentile(size_t percent) const { return step_ms[step_ms.size() * percent / 100]; }
};

Timings TimeSteps(const Job& job, double seconds, Profile* profile) {
  Timings timings;
  const Clock::time_point began = Clock::now();
  Clock::time_point start = began;
  do {
    if (profile == nullptr) {
      timings.last_outputs = job.Step();
    } else {
      proto::StepStats trace;
      job.Step(&trace);
      profile->Add(trace);
    }
    const Clock::time_point end = Clock::now();
    timings.step_ms.push_back(Milliseconds(end - start));
    start = end;
  } while (Milliseconds(start - began) < seconds * 1e3);
  timings.end = start;
  return timings;
}

// So many threads, this one among them, run steps at once.
Timings TimeCallers(const Job& job, double seconds, int callers) {
  std::vector<std::future<Timings>> others;
  others.reserve(callers);
  while (std::ssize(others) + 1 < callers)
    others.push_back(std::async(std::launch::async, TimeSteps, std::cref(job), seconds, nullptr));
  Timings all = TimeSteps(job, seconds, nullptr);
  for (std::future<Timings>& other : others) {
    const Timings own = other.get();
    all.step_ms.insert(all.step_ms.end(), own.step_ms.begin(), own.step_ms.end());
    all.end = std::max(all.end, own.end);
  }
  std::ranges::sort(all.step_ms);
  return all;
}

void PrintRows(std::string_view heading, const Json& rows) {
  fmt::print("\n{:>10} {:>8}  {}\n", "ms/step", "calls", heading);
  for (const Json& row : rows) {
    fmt::print("{:10.4f} {:8}  {}\n", row["ms"].get<double>(), row["calls"].get<int64_t>(),
               row["name"].get<std::string>());
  }
}

}  // namespace

void Bench(const ModelArguments& arguments, const BenchArguments& bench) {
  const Job job(arguments);
  for (int step = 0; step < kWarmUpSteps; ++step) job.Step();
  // Each caller that overlaps another has memory of its own to plan.
  if (bench.callers > 1) TimeCallers(job, bench.seconds / 2, bench.callers);
  const Clock::time_point start = Clock::now();
  const Timings timings = TimeCallers(job, bench.seconds, bench.callers);
  job.Save(timings.last_outputs);
  // The first traced step has planning to do, so the second takes its place.
  for (int step = 0; step < 2 && !arguments.trace.empty(); ++step) job.StepAndSaveTrace();

  Json report{{"median_ms", timings.Percentile(50)},
              {"p10_ms", timings.Percentile(10)},
              {"p90_ms", timings.Percentile(90)},
              {"steps", timings.step_ms.size()},
              {"steps_per_second",
               static_cast<double>(timings.step_ms.size()) * 1e3 / Milliseconds(timings.end - start)}};
  if (bench.profile) {
    Profile profile;
    const size_t steps = TimeSteps(job, bench.seconds, &profile).step_ms.size();
    report["ops"] = profile.Ops(steps);
    report["nodes"] = profile.Nodes(steps);
  }
  if (!bench.tasks.empty()) WriteFileAtomically(bench.tasks, RecordTasks(job, bench.seconds));
  if (bench.json) {
    fmt::print("{}\n", report.dump(-1, ' ', false, Json::error_handler_t::replace));
    return;
  }
  fmt::print("{:.4g} ms a step (median of {}; 80% took {:.4g} to {:.4g} ms)\n", timings.Percentile(50),
             timings.step_ms.size(), timings.Percentile(10), timings.Percentile(90));
  if (bench.callers > 1) fmt::print("{:.4g} steps a second\n", report["steps_per_second"].get<double>());
  if (!bench.profile) return;
  PrintRows("op", report["ops"]);
  PrintRows("node", report["nodes"]);
}

}  // namespace runnel
