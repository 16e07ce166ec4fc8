#pragma once

// Joins calls along their first axis, for the model server and for the ops Batch and BatchFunction.

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/timer.h"
#include "runtime/step.h"

namespace runnel {

struct BatchOptions {
  // Throws INVALID_ARGUMENT, with TensorFlow's names for the fields.
  void Check() const;

  // A larger call is refused.
  int64_t most_call_rows = 1000;
  // A larger call is split.
  int64_t most_batch_rows = 1000;
  // How long a batch that is not full waits for more calls. With none, calls join only while all the running
  // places are taken.
  std::chrono::microseconds timeout{0};
  int64_t most_waiting_batches = 10;
  // Zero or less stands for the scheduler's threads.
  int64_t most_running_batches = 0;
  // A batch gets copies of its first row, up to the next of these sizes.
  std::vector<int64_t> allowed_sizes;
  // Whether calls may differ on the other axes too. Each is then padded with its own first element.
  bool pads_lengths = false;
  Code when_full = Code::kUnavailable;
};

struct BatchCall {
  using Run =
      std::function<void(std::shared_ptr<Step> step, std::vector<Tensor> inputs, ResultsCallback done)>;

  std::vector<Tensor> inputs;
  // It ends the call at once, and a batch when all of its calls have ended.
  std::shared_ptr<Cancellation> cancellation;
  // Computes a whole batch. That of the batch's last call is used. It may throw instead of calling `done`.
  Run run;
  ResultsCallback done;
  // Whether `run` changes no state, so that the halves of a failed batch can be run again to find the bad
  // call.
  bool may_repeat = true;
  // May be null. Told how long the call waited for its batch.
  std::function<void(std::chrono::nanoseconds)> on_start;
};

// Thread-safe, and it must be owned by a shared_ptr.
class Batcher : public Resource, public std::enable_shared_from_this<Batcher> {
 public:
  static constexpr std::string_view kKind = "batcher";

  // Gives each call its results from a batch's, which has `padded` rows of which the calls have `rows`.
  using Deal = std::vector<std::vector<Tensor>> (*)(const std::vector<Tensor>& outputs,
                                                    std::span<const int64_t> rows, int64_t padded);
  static std::vector<std::vector<Tensor>> DealRows(const std::vector<Tensor>& outputs,
                                                   std::span<const int64_t> rows, int64_t padded);

  explicit Batcher(BatchOptions options, Deal deal = DealRows);

  // Either throws, or calls `call.done` once.
  void Add(BatchCall call);

 private:
  struct Job;
  // All of a call, or one part of a call that was split.
  struct Piece {
    int64_t rows() const { return inputs[0].dim(0); }

    std::shared_ptr<Job> job;
    size_t index;
    std::vector<Tensor> inputs;
  };
  using Batch = std::vector<Piece>;
  // The waiting pieces that can be joined.
  struct Group {
    std::deque<Piece> pieces;
    int64_t rows = 0;
  };
  using Groups = std::map<std::string, Group>;

  void Withdraw(const Job& job);
  // The ready group that has waited longest, or the end. It needs the lock, and sets the timer for the
  // others.
  Groups::iterator FindReady();
  // Starts a worker if there is a place and work for it. It releases the lock.
  void Schedule(std::unique_lock<std::mutex> lock);
  void RunNext();
  // Runs these one after another, from the back, and then gives up their place.
  void RunAll(std::vector<Batch> batches);
  void Conclude(Batch batch, Status status, const std::vector<Tensor>& outputs, std::vector<Batch> rest);
  int64_t PaddedRows(const Batch& batch) const;
  std::vector<Tensor> Join(const Batch& batch) const;

  const BatchOptions options_;
  const Deal deal_;

  std::mutex mutex_;
  Groups groups_;
  int64_t waiting_rows_ = 0;
  int64_t running_ = 0;
  // A worker has a place and has yet to take its batch.
  bool is_starting_ = false;
  std::optional<Timer> timer_;
  Timer::Clock::time_point timer_due_;
};

}  // namespace runnel
