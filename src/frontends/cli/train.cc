#include <fmt/core.h>
#include <unistd.h>

#include <chrono>

#include "base/file_system.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/job.h"
#include "frontends/cpp/boundary.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kProgressLines = 10;
constexpr int64_t kMostShownElements = 4;
constexpr std::chrono::milliseconds kRedrawInterval(100);

// On a terminal the newest figures overwrite each other between the lines that stay.
class Progress {
 public:
  Progress(const std::vector<std::string>& names, int64_t steps) : names_(names), steps_(steps) {}

  void Show(int64_t step, const std::vector<Tensor>& outputs) {
    const bool stays =
        step == 1 || step == steps_ || step % std::max<int64_t>(steps_ / kProgressLines, 1) == 0;
    const Clock::time_point now = Clock::now();
    if (!stays && (!is_terminal_ || now < drawn_ + kRedrawInterval)) return;
    drawn_ = now;
    std::string line = fmt::format("step {:{}}/{}", step, Cat(steps_).size(), steps_);
    for (size_t index = 0; index < outputs.size(); ++index) {
      line += Cat("  ", names_[index], " ", FormatElements(outputs[index], kMostShownElements));
    }
    const double rate = static_cast<double>(step) / std::chrono::duration<double>(now - began_).count();
    fmt::print("{}{}  {:.0f} steps/s{}", is_terminal_ ? "\r\033[K" : "", line, rate, stays ? "\n" : "");
    std::fflush(stdout);
  }

 private:
  const std::vector<std::string>& names_;
  const int64_t steps_;
  const bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  const Clock::time_point began_ = Clock::now();
  Clock::time_point drawn_;
};

}  // namespace

void Train(const ModelArguments& arguments, const TrainArguments& train) {
  Require(!arguments.target.empty(),
          "training needs a cluster; give --target, or run this under `runnel launch`");
  // An unknown scheme is refused before the steps, whose result it would lose.
  FileSystemFor(train.save);
  const Job job(arguments, train.step_nodes);
  Require(train.save.empty() || job.session().can_save(), arguments.model,
          " does not say how to save; export it as a MetaGraph with a Saver");
  if (!train.init_nodes.empty() && arguments.checkpoint.empty())
    ValueOf(job.session().Run({}, {}, train.init_nodes));

  Progress progress(job.output_names(), train.steps);
  std::vector<Tensor> outputs;
  for (int64_t step = 1; step <= train.steps; ++step) {
    // The first traced step has planning to do, so the second takes its place.
    outputs = step < train.steps - 1 ? job.Step() : job.StepAndSaveTrace();
    progress.Show(step, outputs);
  }
  if (!train.save.empty()) {
    ThrowIfFailed(job.session().Save(train.save));
    fmt::print("saved {}\n", train.save);
  }
  job.Save(outputs);
}

}  // namespace runnel
