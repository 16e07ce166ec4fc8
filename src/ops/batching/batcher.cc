#include "ops/batching/batcher.h"

#include <algorithm>
#include <atomic>

#include "base/scheduler.h"
#include "ops/batching/rows.h"
#include "ops/sparse/entries.h"

namespace runnel {
namespace {

// Every input's rows, which must agree.
int64_t CountCallRows(const std::vector<Tensor>& inputs) {
  Require(!inputs.empty(), "batching needs at least one input");
  for (const Tensor& input : inputs) {
    Require(input.rank() > 0, "Batching input tensors must have at least one dimension, but one is ", input);
    Require(
        input.dim(0) == inputs[0].dim(0),
        "Batching input tensors supplied in a given op invocation must have equal 0th-dimension size, but ",
        "two are ", inputs[0], " and ", input);
  }
  return inputs[0].dim(0);
}

// Calls with equal keys can be joined.
std::string KeyOfCall(const std::vector<Tensor>& inputs, bool pads) {
  std::string key = pads ? "padded" : "";
  for (const Tensor& input : inputs) {
    key += pads ? Cat(input.dtype(), " ", input.rank()) : Cat(input.dtype(), input.shape().dims().subspan(1));
  }
  return key;
}

}  // namespace

void BatchOptions::Check() const {
  Require(most_call_rows > 0, "max_batch_size must be positive, but is ", most_call_rows);
  Require(most_batch_rows > 0 && most_batch_rows <= most_call_rows, "a batch is to have ", most_batch_rows,
          " rows; keep max_execution_batch_size and allowed_batch_sizes between 1 and max_batch_size");
  Require(timeout.count() >= 0, "batch_timeout_micros must not be negative, but is ", timeout.count());
  Require(most_waiting_batches > 0, "max_enqueued_batches must be positive, but is ", most_waiting_batches);
  if (allowed_sizes.empty()) return;
  Require(std::ranges::adjacent_find(allowed_sizes, std::greater_equal()) == allowed_sizes.end(),
          "allowed_batch_sizes entries must be monotonically increasing, but are ", allowed_sizes);
  Require(allowed_sizes.back() == most_batch_rows || allowed_sizes.back() == most_call_rows,
          "final entry in allowed_batch_sizes must equal max_batch_size, but is ", allowed_sizes.back());
}

// A call until it is answered.
struct Batcher::Job {
  void Finish(Status status, std::vector<Tensor> outputs) {
    if (has_ended.exchange(true)) return;
    call.cancellation->Unsubscribe(token);
    std::exchange(call.done, nullptr)(std::move(status), std::move(outputs));
  }

  void Deliver(size_t piece, std::vector<Tensor> outputs) {
    if (results.size() == 1) return Finish({}, std::move(outputs));
    results[piece] = std::move(outputs);
    if (--missing > 0) return;
    std::vector<Tensor> whole;
    Status status = Capture([&] {
      for (size_t output = 0; output < results[0].size(); ++output) {
        std::vector<Tensor> parts;
        parts.reserve(results.size());
        for (const std::vector<Tensor>& result : results) parts.push_back(result[output]);
        whole.push_back(JoinRows(parts));
      }
    });
    Finish(std::move(status), std::move(whole));
  }

  BatchCall call;
  std::string key;
  Timer::Clock::time_point arrival = Timer::Clock::now();
  // Of each piece.
  std::vector<std::vector<Tensor>> results;
  std::atomic<size_t> missing = 0;
  std::atomic<Cancellation::Token> token = Cancellation::kAlreadyCancelled;
  std::atomic<bool> has_ended = false;
};

std::vector<std::vector<Tensor>> Batcher::DealRows(const std::vector<Tensor>& outputs,
                                                   std::span<const int64_t> rows, int64_t padded) {
  std::vector<std::vector<Tensor>> results(rows.size());
  for (const Tensor& output : outputs) {
    if (output.rank() == 0 || output.dim(0) != padded) {
      throw FailedPrecondition(
          "Batched output tensor's 0th dimension does not equal the sum of the 0th dimension ",
          "sizes of the input tensors: a batch of ", padded, " gives ", output,
          "; batch only what gives a row for each row");
    }
    int64_t first = 0;
    for (size_t call = 0; call < rows.size(); first += rows[call++])
      results[call].push_back(SliceRows(output, first, first + rows[call]));
  }
  return results;
}

Batcher::Batcher(BatchOptions options, Deal deal) : options_(std::move(options)), deal_(deal) {
  options_.Check();
}

void Batcher::Add(BatchCall call) {
  const int64_t rows = CountCallRows(call.inputs);
  Require(rows <= options_.most_call_rows, "Task size ", rows, " is larger than maximum input batch size ",
          options_.most_call_rows, "; send fewer rows, or raise max_batch_size");
  const auto job = std::make_shared<Job>();
  Batch pieces;
  for (int64_t first = 0; first < rows || pieces.empty(); first += options_.most_batch_rows) {
    Piece& piece = pieces.emplace_back(Piece{job, pieces.size()});
    for (const Tensor& input : call.inputs)
      piece.inputs.push_back(SliceRows(input, first, std::min(rows, first + options_.most_batch_rows)));
  }
  // The pieces of one call could not be joined again if they were padded to different lengths.
  job->key = KeyOfCall(call.inputs, options_.pads_lengths && pieces.size() == 1);
  job->results.resize(pieces.size());
  job->missing = pieces.size();
  call.inputs.clear();
  job->call = std::move(call);

  std::unique_lock lock(mutex_);
  if (waiting_rows_ > 0 &&
      (waiting_rows_ + rows - 1) / options_.most_batch_rows >= options_.most_waiting_batches) {
    throw Error(options_.when_full, Cat("the batch queue is full, with ", waiting_rows_,
                                        " rows; try again later, or raise max_enqueued_batches"));
  }
  job->token = job->call.cancellation->Subscribe([self = shared_from_this(), job](const Status& reason) {
    self->Withdraw(*job);
    job->Finish(reason, {});
  });
  if (job->token == Cancellation::kAlreadyCancelled) throw Error(job->call.cancellation->reason());
  Group& group = groups_[job->key];
  std::ranges::move(pieces, std::back_inserter(group.pieces));
  group.rows += rows;
  waiting_rows_ += rows;
  Schedule(std::move(lock));
}

void Batcher::Withdraw(const Job& job) {
  const std::lock_guard lock(mutex_);
  const auto found = groups_.find(job.key);
  if (found == groups_.end()) return;
  Group& group = found->second;
  std::erase_if(group.pieces, [&](const Piece& piece) {
    if (piece.job.get() != &job) return false;
    group.rows -= piece.rows();
    waiting_rows_ -= piece.rows();
    return true;
  });
  if (group.pieces.empty()) groups_.erase(found);
}

Batcher::Groups::iterator Batcher::FindReady() {
  constexpr std::chrono::microseconds kAsGoodAsNever = std::chrono::years(1);
  const auto arrival = [](Groups::iterator group) { return group->second.pieces.front().job->arrival; };
  const Timer::Clock::time_point now = Timer::Clock::now();
  auto oldest = groups_.end();
  auto next_due = Timer::Clock::time_point::max();
  for (auto group = groups_.begin(); group != groups_.end(); ++group) {
    const auto due = arrival(group) + std::min(options_.timeout, kAsGoodAsNever);
    if (due > now && group->second.rows < options_.most_batch_rows) {
      next_due = std::min(next_due, due);
    } else if (oldest == groups_.end() || arrival(group) < arrival(oldest)) {
      oldest = group;
    }
  }
  if (next_due != Timer::Clock::time_point::max() && next_due != timer_due_) {
    timer_due_ = next_due;
    timer_.emplace(next_due - now, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->Schedule(std::unique_lock(self->mutex_));
    });
  }
  return oldest;
}

void Batcher::Schedule(std::unique_lock<std::mutex> lock) {
  const int64_t places = options_.most_running_batches > 0 ? options_.most_running_batches : ThreadCount();
  if (is_starting_ || running_ >= places || FindReady() == groups_.end()) return;
  is_starting_ = true;
  ++running_;
  std::shared_ptr<Batcher> self = shared_from_this();
  lock.unlock();
  RunSoon([self = std::move(self)] { self->RunNext(); });
}

// The batch is made only now, so that it takes in the calls that came while the worker was on its way.
void Batcher::RunNext() {
  std::vector<Batch> batches(1);
  std::unique_lock lock(mutex_);
  is_starting_ = false;
  if (const auto found = FindReady(); found != groups_.end()) {
    Group& group = found->second;
    int64_t rows = 0;
    while (!group.pieces.empty() && rows + group.pieces.front().rows() <= options_.most_batch_rows) {
      rows += batches[0].emplace_back(std::move(group.pieces.front())).rows();
      group.pieces.pop_front();
    }
    group.rows -= rows;
    waiting_rows_ -= rows;
    if (group.pieces.empty()) groups_.erase(found);
  }
  Schedule(std::move(lock));
  for (const Piece& piece : batches[0]) {
    if (piece.job->call.on_start) piece.job->call.on_start(Timer::Clock::now() - piece.job->arrival);
  }
  RunAll(std::move(batches));
}

void Batcher::RunAll(std::vector<Batch> batches) {
  struct Running {
    Batch batch;
    std::vector<Batch> rest;
    std::vector<Cancellation::Token> tokens;
  };
  const auto running = std::make_shared<Running>();
  for (; running->batch.empty() && !batches.empty(); batches.pop_back()) {
    running->batch = std::move(batches.back());
    std::erase_if(running->batch, [](const Piece& piece) { return piece.job->has_ended.load(); });
  }
  if (running->batch.empty()) {
    std::unique_lock lock(mutex_);
    --running_;
    return Schedule(std::move(lock));
  }
  running->rest = std::move(batches);

  const auto step = std::make_shared<Step>();
  const auto leave =
      [step, left = std::make_shared<std::atomic<size_t>>(running->batch.size())](const Status& reason) {
        if (--*left == 0) step->cancellation.Cancel(reason);
      };
  for (const Piece& piece : running->batch) {
    Cancellation& cancellation = *piece.job->call.cancellation;
    if (running->tokens.emplace_back(cancellation.Subscribe(leave)) == Cancellation::kAlreadyCancelled)
      leave(cancellation.reason());
  }
  const auto conclude = [self = shared_from_this(), running](Status status,
                                                             const std::vector<Tensor>& outputs) {
    for (size_t index = 0; index < running->batch.size(); ++index)
      running->batch[index].job->call.cancellation->Unsubscribe(running->tokens[index]);
    self->Conclude(std::move(running->batch), std::move(status), outputs, std::move(running->rest));
  };
  const std::shared_ptr<const Job> last = running->batch.back().job;
  const Status refusal = Capture([&] { last->call.run(step, Join(running->batch), conclude); });
  if (!refusal.ok()) conclude(refusal, {});
}

void Batcher::Conclude(Batch batch, Status status, const std::vector<Tensor>& outputs,
                       std::vector<Batch> rest) {
  std::vector<std::vector<Tensor>> results;
  if (status.ok()) {
    status = Capture([&] {
      std::vector<int64_t> rows(batch.size());
      std::ranges::transform(batch, rows.begin(), &Piece::rows);
      results = deal_(outputs, rows, PaddedRows(batch));
    });
  }
  if (!status.ok() && batch.size() > 1 && batch.back().job->call.may_repeat) {
    const auto middle = batch.begin() + std::ssize(batch) / 2;
    rest.emplace_back(middle, batch.end());
    rest.emplace_back(batch.begin(), middle);
    batch.clear();
  }
  for (size_t index = 0; index < batch.size(); ++index) {
    Job& job = *batch[index].job;
    status.ok() ? job.Deliver(batch[index].index, std::move(results[index])) : job.Finish(status, {});
  }
  if (rest.empty()) return RunAll({});
  RunSoon([self = shared_from_this(), rest = std::move(rest)]() mutable { self->RunAll(std::move(rest)); });
}

int64_t Batcher::PaddedRows(const Batch& batch) const {
  int64_t rows = 0;
  for (const Piece& piece : batch) rows += piece.rows();
  const auto allowed = std::ranges::lower_bound(options_.allowed_sizes, rows);
  return rows == 0 || allowed == options_.allowed_sizes.end() ? rows : *allowed;
}

std::vector<Tensor> Batcher::Join(const Batch& batch) const {
  std::vector<Tensor> joined;
  std::vector<Tensor> parts(batch.size());
  for (size_t input = 0; input < batch[0].inputs.size(); ++input) {
    std::ranges::transform(batch, parts.begin(), [&](const Piece& piece) { return piece.inputs[input]; });
    joined.push_back(JoinRows(parts, PaddedRows(batch), options_.pads_lengths));
  }
  return joined;
}

}  // namespace runnel
