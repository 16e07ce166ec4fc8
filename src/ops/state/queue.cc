#include "ops/state/queue.h"

#include <algorithm>

namespace runnel {
namespace {

bool ComesLater(const Queue::Tuple& a, const Queue::Tuple& b) {
  return a[0].scalar<int64_t>() > b[0].scalar<int64_t>();
}

}  // namespace

int64_t Queue::size() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(items_);
}

bool Queue::is_closed() const {
  const std::lock_guard lock(mutex_);
  return is_closed_;
}

void Queue::Enqueue(std::deque<Tuple> tuples, Cancellation& cancellation, Callback done) {
  Request request;
  request.tuples = std::move(tuples);
  request.done = std::move(done);
  Submit(enqueues_, std::move(request), cancellation);
}

void Queue::Dequeue(int64_t count, bool accepts_fewer, Cancellation& cancellation, Callback done) {
  Request request;
  request.wanted = count;
  request.accepts_fewer = accepts_fewer;
  request.done = std::move(done);
  Submit(dequeues_, std::move(request), cancellation);
}

void Queue::Close(bool cancels_enqueues, Cancellation& cancellation, Callback done) {
  if (cancels_enqueues) {
    std::unique_lock lock(mutex_);
    Requests cancelled = CloseNow("was closed while this enqueue waited");
    Settle(std::move(lock), std::move(cancelled));
    done({}, {});
    return;
  }
  Request request;
  request.closes = true;
  request.done = std::move(done);
  Submit(enqueues_, std::move(request), cancellation);
}

void Queue::OnCleared() {
  std::unique_lock lock(mutex_);
  items_.clear();
  Requests cancelled = CloseNow("was deleted while this enqueue waited");
  Settle(std::move(lock), std::move(cancelled));
}

Queue::Requests Queue::CloseNow(std::string_view cause) {
  is_closed_ = true;
  for (Request& request : enqueues_) {
    if (!request.closes) request.status = Cancelled("queue '", options_.name, "' ", cause).status();
  }
  return std::exchange(enqueues_, {});
}

void Queue::Submit(Requests& line, Request request, Cancellation& cancellation) {
  std::unique_lock lock(mutex_);
  request.id = ++last_id_;
  request.cancellation = &cancellation;
  request.token = cancellation.Subscribe(
      [self = shared_from_this(), id = request.id](const Status& reason) { self->Cancel(id, reason); });
  if (request.token == Cancellation::kAlreadyCancelled) {
    lock.unlock();
    request.done(cancellation.reason(), {});
    return;
  }
  line.push_back(std::move(request));
  Settle(std::move(lock));
}

void Queue::Cancel(uint64_t id, const Status& reason) {
  std::unique_lock lock(mutex_);
  Requests cancelled;
  for (Requests* line : {&enqueues_, &dequeues_}) {
    const auto found = std::find_if(line->begin(), line->end(), [&](const Request& r) { return r.id == id; });
    if (found == line->end()) continue;
    if (line == &dequeues_) PutBack(*found);
    found->status = reason;
    cancelled.splice(cancelled.end(), *line, found);
  }
  Settle(std::move(lock), std::move(cancelled));
}

void Queue::Settle(std::unique_lock<std::mutex> lock, Requests ended) {
  for (bool made_room = true; made_room;) {
    while (!enqueues_.empty() && AdvanceEnqueue(enqueues_.front())) {
      ended.splice(ended.end(), enqueues_, enqueues_.begin());
    }
    const size_t before = items_.size();
    while (!dequeues_.empty() && AdvanceDequeue(dequeues_.front())) {
      ended.splice(ended.end(), dequeues_, dequeues_.begin());
    }
    made_room = items_.size() < before;
  }
  lock.unlock();
  for (Request& request : ended) {
    request.cancellation->Unsubscribe(request.token);
    request.done(std::move(request.status), std::move(request.tuples));
  }
}

bool Queue::AdvanceEnqueue(Request& request) {
  if (is_closed_) {
    request.status =
        Cancelled("queue '", options_.name, "' is ", request.closes ? "already " : "", "closed").status();
    return true;
  }
  is_closed_ = request.closes;
  for (; !request.tuples.empty() && std::ssize(items_) < options_.capacity; request.tuples.pop_front()) {
    items_.push_back(std::move(request.tuples.front()));
    if (options_.order == Order::kPriority) std::push_heap(items_.begin(), items_.end(), ComesLater);
  }
  return request.tuples.empty();
}

bool Queue::AdvanceDequeue(Request& request) {
  const int64_t available = std::ssize(request.tuples) + std::ssize(items_);
  if (is_closed_ && available < request.wanted) {
    if (!request.accepts_fewer || available == 0) {
      PutBack(request);
      request.status =
          OutOfRange("queue '", options_.name, "' is closed and has insufficient elements (requested ",
                     request.wanted, ", current size ", available, ")")
              .status();
      return true;
    }
    request.wanted = available;
  }
  // A batch is sorted only if it is taken all at once.
  if (options_.order == Order::kPriority && available < request.wanted) return false;
  const int64_t kept = is_closed_ ? 0 : options_.min_after_dequeue;
  while (std::ssize(request.tuples) < request.wanted && std::ssize(items_) > kept)
    request.tuples.push_back(TakeNext());
  return std::ssize(request.tuples) == request.wanted;
}

Queue::Tuple Queue::TakeNext() {
  if (options_.order == Order::kPriority) {
    std::pop_heap(items_.begin(), items_.end(), ComesLater);
    Tuple least = std::move(items_.back());
    items_.pop_back();
    return least;
  }
  if (options_.order != Order::kShuffled) {
    Tuple first = std::move(items_.front());
    items_.pop_front();
    return first;
  }
  // As TensorFlow draws, so that the same seeds give the same order.
  std::swap(items_[*random_.Take(1) % items_.size()], items_.back());
  Tuple chosen = std::move(items_.back());
  items_.pop_back();
  return chosen;
}

void Queue::PutBack(Request& request) {
  for (; !request.tuples.empty(); request.tuples.pop_back())
    items_.push_front(std::move(request.tuples.back()));
}

}  // namespace runnel
