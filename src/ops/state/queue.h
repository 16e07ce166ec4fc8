#pragma once

#include <deque>
#include <functional>
#include <list>

#include "base/cancellation.h"
#include "ops/random/words.h"
#include "runtime/resources.h"

namespace runnel {

// A bounded queue of tuples. Calls that must wait hold no thread, and are served in order. Thread-safe.
class Queue : public Resource, public std::enable_shared_from_this<Queue> {
 public:
  static constexpr std::string_view kKind = "queue";

  using Tuple = std::vector<Tensor>;
  // Gets the tuples that were dequeued. It is called once, with no lock held.
  using Callback = std::function<void(Status status, std::deque<Tuple> tuples)>;

  enum class Order : uint8_t { kFifo, kPaddingFifo, kShuffled, kPriority };
  struct Options {
    std::string name;
    Order order = Order::kFifo;
    std::vector<DType> dtypes;
    // One for each dtype, or none at all.
    std::vector<PartialShape> shapes;
    int64_t capacity = 0;
    int64_t min_after_dequeue = 0;
    std::pair<int64_t, int64_t> seeds;
  };

  Queue(Options options, Philox random) : options_(std::move(options)), random_(random) {}

  const Options& options() const { return options_; }
  int64_t size() const;
  bool is_closed() const;

  // `cancellation` must live until `done` is called. A dequeue that fails takes nothing out.
  void Enqueue(std::deque<Tuple> tuples, Cancellation& cancellation, Callback done);
  void Dequeue(int64_t count, bool accepts_fewer, Cancellation& cancellation, Callback done);
  // Takes effect after the enqueues that are waiting, unless it cancels them.
  void Close(bool cancels_enqueues, Cancellation& cancellation, Callback done);
  void OnCleared() override;

 private:
  struct Request {
    std::deque<Tuple> tuples;
    int64_t wanted = 0;
    bool accepts_fewer = false;
    bool closes = false;
    Callback done;
    Cancellation* cancellation = nullptr;
    Cancellation::Token token = 0;
    uint64_t id = 0;
    Status status;
  };
  using Requests = std::list<Request>;

  void Submit(Requests& line, Request request, Cancellation& cancellation);
  void Cancel(uint64_t id, const Status& reason);
  // Does all that can be done, unlocks, and then reports what ended, along with `ended`.
  void Settle(std::unique_lock<std::mutex> lock, Requests ended = {});
  // These return whether the request has ended.
  bool AdvanceEnqueue(Request& request);
  bool AdvanceDequeue(Request& request);
  Tuple TakeNext();
  void PutBack(Request& request);
  Requests CloseNow(std::string_view cause);

  const Options options_;
  mutable std::mutex mutex_;
  WordReader random_;
  // A heap, in a priority queue.
  std::deque<Tuple> items_;
  Requests enqueues_;
  Requests dequeues_;
  uint64_t last_id_ = 0;
  bool is_closed_ = false;
};

}  // namespace runnel
