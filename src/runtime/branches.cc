#include "runtime/branches.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <queue>

#include "base/memory_limit.h"
#include "base/parallel.h"
#include "base/scheduler.h"
#include "base/shared_job.h"

namespace runnel {
namespace {

// A cheaper instruction is no reason to call for help.
constexpr double kCostlyNs = 10'000;
// Before an instruction has been timed, one with inputs this large is taken to be costly.
constexpr int64_t kCostlyBytes = 64 << 10;
// What it costs to share a region at all, and to take one instruction through a job.
constexpr double kSharingNs = 30'000;
constexpr double kInstructionNs = 150;
// Timing a region that is not shared may cost this part of its time.
constexpr double kTimingShare = 0.005;
constexpr int kShortestPeriod = 16;
constexpr int kPeriodWithoutHelp = 1024;
// Work that runs ahead of the plan's order may take so much for each thread, within a part of the memory
// limit.
constexpr size_t kBytesAheadOfEachThread = size_t{8} << 20;
constexpr size_t kMemoryShare = 64;

int64_t BytesOf(const Operand* operands, uint32_t count, const Tensor* slots) {
  int64_t bytes = 0;
  for (const Operand* end = operands + count; operands != end; ++operands) {
    const Tensor& value = slots[operands->slot];
    if (!value.is_inline()) bytes += static_cast<int64_t>(value.byte_size());
  }
  return bytes;
}

}  // namespace

// Every thread takes the ready instruction that comes first in the plan, so one thread alone keeps the plan's
// order. A second one may start only beside a costly instruction, so cheap ones stay where they are.
class Branches::Job final : public SharedJob {
 public:
  Job(Branches& branches, uint32_t region, Interpreter& owner, ReadyQueue* beyond)
      : plan_(branches.plan_),
        counts_(branches.counts_),
        timings_(branches.timings_),
        region_(plan_.regions[region]),
        is_shared_(branches.habits_[region].is_shared),
        owner_(owner),
        beyond_(beyond) {}

  void Add(uint32_t index) { region_.Has(index) ? ready_.Push(index) : beyond_->Push(index); }

  uint32_t Run() {
    is_shared_ ? RunShared(1) : Work(0);
    if (!failure_) return finished_;
    owner_.set_current(culprit_);
    std::rethrow_exception(failure_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Task {
    uint32_t index;
    const Operand* operands;
    bool is_costly;
    // It starts before something that comes earlier in the plan has ended.
    bool is_ahead;
    int64_t input_bytes;
  };

  void Work(Seat seat) noexcept override {
    Interpreter interpreter = is_shared_ ? owner_.Beside() : owner_;
    std::unique_lock lock(mutex_);
    while (MayStart() && !MustLeave(seat)) {
      const Task task = Start();
      const int width = MayStart() ? running_ + static_cast<int>(ready_.size()) : 0;
      width > 0 ? Announce() : Withdraw();
      lock.unlock();
      if (width > 0) Recruit(width);
      const std::exception_ptr failure = Execute(task, interpreter);
      lock.lock();
      --running_;
      costly_running_ -= task.is_costly ? 1 : 0;
      failure ? Fail(task.index, failure, interpreter.current()) : Finish(task);
    }
    MayStart() ? Announce() : Withdraw();
  }

  bool MayStart() const {
    if (ready_.empty() || failure_) return false;
    return running_ == 0 || (costly_running_ > 0 && std::cmp_less(bytes_ahead_, most_bytes_ahead_));
  }

  Task Start() {
    const uint32_t index = ready_.Pop();
    Task task{index, counts_.Claim(index), false, running_++ > 0, 0};
    if (!is_shared_) return task;
    // What ran ahead of this is in order now.
    for (; !task.is_ahead && !made_ahead_.empty() && made_ahead_.top().first < index; made_ahead_.pop())
      bytes_ahead_ -= made_ahead_.top().second;
    const Instruction& instruction = plan_.instructions[index];
    task.input_bytes = BytesOf(task.operands, instruction.num_inputs, owner_.slots());
    task.is_costly = timings_[index].ns >= 0
                         ? timings_[index].ns >= kCostlyNs
                         : instruction.opcode == Opcode::kLoop ||
                               (instruction.opcode == Opcode::kKernel && task.input_bytes >= kCostlyBytes);
    task.is_costly |= plan_.always_shares_regions;
    costly_running_ += task.is_costly ? 1 : 0;
    // Until it ends, its inputs stand for the size of its outputs.
    if (task.is_ahead) bytes_ahead_ += task.input_bytes;
    return task;
  }

  std::exception_ptr Execute(const Task& task, Interpreter& interpreter) {
    const Instruction& instruction = plan_.instructions[task.index];
    const uint64_t wide_loops = CountWideLoops();
    const Clock::time_point start = Clock::now();
    interpreter.set_current(&instruction);
    try {
      if (interpreter.IsLive(instruction, task.operands)) interpreter.Run(instruction, task.operands);
    } catch (...) {
      return std::current_exception();
    }
    timings_[task.index] = {std::chrono::duration<float, std::nano>(Clock::now() - start).count(),
                            CountWideLoops() != wide_loops};
    return nullptr;
  }

  void Finish(const Task& task) {
    if (task.is_ahead) {
      const Instruction& instruction = plan_.instructions[task.index];
      const int64_t made =
          BytesOf(task.operands + instruction.num_reads(), instruction.num_outputs, owner_.slots());
      bytes_ahead_ += made - task.input_bytes;
      made_ahead_.emplace(task.index, made);
    }
    ++finished_;
    counts_.Retire(task.index, owner_.slots(), [this](uint32_t successor) { Add(successor); });
  }

  void Fail(uint32_t index, const std::exception_ptr& failure, const Instruction* culprit) {
    if (failure_ && failed_index_ < index) return;
    failure_ = failure;
    failed_index_ = index;
    culprit_ = culprit;
  }

  using Made = std::pair<uint32_t, int64_t>;

  const Plan& plan_;
  Counts& counts_;
  std::vector<Timing>& timings_;
  const Region& region_;
  const bool is_shared_;
  Interpreter& owner_;
  ReadyQueue* const beyond_;
  const size_t most_bytes_ahead_ =
      std::min<size_t>(kBytesAheadOfEachThread * IntraOpThreads(), MemoryLimit() / kMemoryShare);

  std::mutex mutex_;
  ReadyQueue ready_{plan_};
  int running_ = 0;
  int costly_running_ = 0;
  uint32_t finished_ = 0;
  // The outputs of the instructions that ran ahead, whether or not they have been released since.
  std::priority_queue<Made, std::vector<Made>, std::greater<>> made_ahead_;
  int64_t bytes_ahead_ = 0;
  std::exception_ptr failure_;
  uint32_t failed_index_ = 0;
  const Instruction* culprit_ = nullptr;
};

Branches::Branches(const Plan& plan, Counts& counts)
    : plan_(plan),
      counts_(counts),
      habits_(plan.regions.size()),
      timings_(plan.regions.empty() ? 0 : plan.instructions.size()) {}

void Branches::RunWhole(uint32_t index, Interpreter& owner) {
  const Region& region = plan_.regions[index];
  const Block& block = plan_.blocks[plan_.infos[region.first].block];
  const auto for_each_read = [&](const auto& visit) {
    for (uint32_t at = region.first; at < region.end; ++at) {
      const Instruction& instruction = plan_.instructions[at];
      for (const Operand read :
           std::span(plan_.operands).subspan(instruction.first_operand, instruction.num_reads())) {
        if (block.Owns(read.slot)) visit(counts_.readers_left[read.slot], read);
      }
    }
  };
  // One reader stands for the last, which may come after the region.
  for_each_read([](uint32_t& readers, Operand /*read*/) { readers = 1; });
  for_each_read([](uint32_t& readers, Operand read) { readers += read.is_last_use ? 0 : 1; });
  Job job(*this, index, owner, nullptr);
  for (uint32_t at = region.first; at < region.end; ++at) {
    counts_.missing_inputs[at] = plan_.predecessor_counts[at];
    if (plan_.predecessor_counts[at] == 0) job.Add(at);
  }
  job.Run();
}

uint32_t Branches::RunReady(uint32_t first, Interpreter& owner, ReadyQueue& ready) {
  const uint32_t index = plan_.instructions[first].region;
  Job job(*this, index, owner, &ready);
  job.Add(first);
  while (!ready.empty() && plan_.regions[index].Has(ready.Peek())) job.Add(ready.Pop());
  return job.Run();
}

bool Branches::Review(uint32_t index) {
  Habit& habit = habits_[index];
  const bool has_help = IntraOpThreads() > 1;
  if (!habit.is_timed) {
    // Nothing is known of the first turn, and it may be the only one.
    habit.is_shared = habit.period == 0 && has_help;
    habit.is_timed = has_help;
    habit.turns_to_review = has_help ? 1 : kPeriodWithoutHelp;
    return habit.is_timed;
  }
  const Region& region = plan_.regions[index];
  const uint32_t count = region.end - region.first;
  std::vector<double> starts(count);
  double work = 0;
  // These three count only costly instructions.
  double costly_work = 0;
  double narrow_work = 0;
  double longest_path = 0;
  for (uint32_t at = region.first; at < region.end; ++at) {
    const Timing timing = timings_[at];
    const double ns = timing.ns >= kCostlyNs ? timing.ns : 0;
    const double end = starts[at - region.first] + ns;
    work += std::max(timing.ns, 0.0F);
    costly_work += ns;
    narrow_work += timing.is_wide ? 0 : ns;
    longest_path = std::max(longest_path, end);
    for (const uint32_t later : plan_.infos[at].successors) {
      if (region.Has(later)) starts[later - region.first] = std::max(starts[later - region.first], end);
    }
  }
  const double gain = std::min(costly_work - longest_path, narrow_work);
  habit.is_shared =
      plan_.always_shares_regions || (has_help && gain > kSharingNs + kInstructionNs * count + work / 20);
  habit.is_timed = habit.is_shared;
  // The first turns are not like the later ones, so they are reviewed more often.
  const double longest_period = kInstructionNs * (count + 4) / (kTimingShare * (work + kInstructionNs));
  habit.period = static_cast<int32_t>(
      std::min(4.0 * habit.period + 1, std::max<double>(longest_period, kShortestPeriod)));
  habit.turns_to_review = habit.period;
  return habit.is_timed;
}

}  // namespace runnel
