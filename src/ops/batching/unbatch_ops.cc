// The ops that hand the rows of the op Batch back to their steps, and gather their gradients again.

#include <algorithm>
#include <map>
#include <optional>

#include "base/cancellable.h"
#include "base/timer.h"
#include "ops/arguments.h"
#include "ops/batching/rows.h"
#include "ops/batching/shared_state.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Where steps leave rows for each other, under the ids that Batch gave them. Thread-safe.
class RowExchange : public Resource, public std::enable_shared_from_this<RowExchange> {
 public:
  static constexpr std::string_view kKind = "unbatcher";
  using Timeout = std::optional<std::chrono::microseconds>;

  // What nobody takes in time is dropped.
  void Put(int64_t id, Tensor rows, Timeout timeout) {
    std::unique_lock lock(mutex_);
    const auto [place, is_new] = left_.try_emplace(id);
    if (!is_new)
      throw AlreadyExists("two steps have the batch key ", id, "; feed each the id of its own Batch");
    place->second.rows = std::move(rows);
    if (timeout) {
      place->second.expiry.emplace(*timeout, [weak = weak_from_this(), id] {
        if (const auto self = weak.lock()) self->Drop(id);
      });
    }
    const auto wanted = waits_.find(id);
    if (wanted != waits_.end()) TryToEnd(std::shared_ptr(wanted->second), std::move(lock));
  }

  // Makes the rows of `ids`, joined, the output.
  void Take(std::vector<int64_t> ids, Timeout timeout, KernelContext& c, AsyncKernel::Done done) {
    // Once the wait has ended, the kernel may be gone.
    const std::shared_ptr<RowExchange> self = shared_from_this();
    const auto wait = std::make_shared<Wait>();
    wait->ids = std::move(ids);
    const StatusCallback end =
        Cancellable(c.step().cancellation, [self, wait, &c, done = std::move(done)](const Status& status) {
          self->Forget(*wait);
          done(!status.ok() ? status : Capture([&] { c.SetOutput(0, JoinRows(wait->parts)); }));
        });
    std::unique_lock lock(mutex_);
    if (wait->has_ended) return;
    wait->end = end;
    for (const int64_t id : wait->ids) {
      if (waits_.emplace(id, wait).second) continue;
      lock.unlock();
      return end(AlreadyExists("two steps wait for the batch key ", id).status());
    }
    TryToEnd(wait, std::move(lock));
    if (!timeout) return;
    const std::lock_guard again(mutex_);
    if (!wait->parts.empty() || wait->has_ended) return;
    wait->deadline.emplace(*timeout, [end] {
      end(DeadlineExceeded("Batched data did not arrive within timeout window; raise timeout_micros")
              .status());
    });
  }

 private:
  struct Left {
    Tensor rows;
    std::optional<Timer> expiry;
  };
  struct Wait {
    std::vector<int64_t> ids;
    std::vector<Tensor> parts;
    StatusCallback end;
    std::optional<Timer> deadline;
    bool has_ended = false;
  };

  void TryToEnd(const std::shared_ptr<Wait>& wait, std::unique_lock<std::mutex> lock) {
    if (!wait->parts.empty() ||
        !std::ranges::all_of(wait->ids, [&](int64_t id) { return left_.contains(id); }))
      return;
    for (const int64_t id : wait->ids) wait->parts.push_back(std::move(left_.extract(id).mapped().rows));
    const StatusCallback end = wait->end;
    lock.unlock();
    end({});
  }

  void Drop(int64_t id) {
    const std::lock_guard lock(mutex_);
    left_.erase(id);
  }

  void Forget(Wait& wait) {
    const std::lock_guard lock(mutex_);
    wait.has_ended = true;
    wait.deadline.reset();
    for (const int64_t id : wait.ids) {
      if (const auto found = waits_.find(id); found != waits_.end() && found->second.get() == &wait)
        waits_.erase(found);
    }
  }

  std::mutex mutex_;
  std::map<int64_t, Left> left_;
  std::map<int64_t, std::shared_ptr<Wait>> waits_;
};

// Rows of (id, first, end).
std::span<const int64_t> ReadBatchIndex(const Tensor& index) {
  Require(index.rank() == 2 && index.dim(1) == 3,
          "Wrong shape for index tensor: batch_index must be [n,3] but is ", index);
  return index.span<int64_t>();
}

class UnbatchSteps : public AsyncKernel {
 public:
  explicit UnbatchSteps(const KernelSetup& setup)
      : timeout_(setup.attrs.Int("timeout_micros")), exchange_(ShareByName<RowExchange>(setup, "")) {}

  void Start(KernelContext& c, Done done) const override {
    const Tensor& batch = WithRankAtLeast(c.input(0), 1, "batched_tensor");
    const std::span<const int64_t> index = ReadBatchIndex(c.input(1));
    const int64_t id = ReadScalarIndex(c.input(2), "id");
    std::optional<Tensor> own;
    for (size_t row = 0; row < index.size(); row += 3) {
      const int64_t first = index[row + 1];
      const int64_t end = index[row + 2];
      Require(0 <= first && first <= end && end <= batch.dim(0), "batch_index names the rows from ", first,
              " to ", end, " of ", batch);
      Tensor rows = SliceRows(batch, first, end);
      index[row] == id ? void(own = std::move(rows)) : exchange_->Put(index[row], std::move(rows), timeout_);
    }
    if (!own) return exchange_->Take({id}, timeout_, c, std::move(done));
    c.SetOutput(0, *std::move(own));
    done({});
  }

 private:
  const std::chrono::microseconds timeout_;
  const std::shared_ptr<RowExchange> exchange_;
};

class UnbatchGradient : public AsyncKernel {
 public:
  explicit UnbatchGradient(const KernelSetup& setup) : exchange_(ShareByName<RowExchange>(setup, "")) {}

  void Start(KernelContext& c, Done done) const override {
    const Tensor& gradient = WithRankAtLeast(c.input(2), 1, "grad");
    const int64_t id = ReadScalarIndex(c.input(3), "id");
    std::vector<int64_t> ids;
    if (c.input(0).elements() > 0) {
      const std::span<const int64_t> index = ReadBatchIndex(c.input(1));
      Require(!index.empty(), "batch_index is empty while the tensor isn't");
      for (size_t row = 0; row < index.size(); row += 3) ids.push_back(index[row]);
    }
    exchange_->Put(id, gradient, std::nullopt);
    if (!ids.empty()) return exchange_->Take(std::move(ids), std::nullopt, c, std::move(done));
    c.SetOutput(0, SliceRows(gradient, 0, 0));
    done({});
  }

 private:
  const std::shared_ptr<RowExchange> exchange_;
};

}  // namespace

void AddUnbatchOps(OpRegistry& ops) {
  ops.Add<UnbatchSteps>(
      "stateful Unbatch(batched_tensor: T, batch_index: int64, id: int64) -> (unbatched_tensor: T) where "
      "timeout_micros: int, container: string = '', shared_name: string = '', T: type => {...}");
  ops.Add<UnbatchGradient>(
      "stateful UnbatchGrad(original_input: T, batch_index: int64, grad: T, id: int64) -> (batched_grad: T) "
      "where container: string = '', shared_name: string = '', T: type => {...}");
}

}  // namespace runnel
