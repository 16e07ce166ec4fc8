#include "ops/data/reader.h"

#include <algorithm>

#include "ops/data/dataset.h"

namespace runnel::data {
namespace {

// A shard that falls so far behind holds up the others.
constexpr size_t kMostHeld = 1024;

}  // namespace

void Reader::Read(Caller caller, size_t shard, Done done) {
  caller.pipeline = pipeline_;
  const auto request = std::make_shared<Request>(Request{std::move(caller), shard, std::move(done)});
  std::unique_lock lock(mutex_);
  const bool is_first = requests_.empty();
  requests_.push_back(request);
  lock.unlock();
  is_first ? WorkHere() : Wake();

  lock.lock();
  if (std::ranges::find(requests_, request) == requests_.end()) return;
  // This also keeps the reader alive until the request is answered.
  Cancellation& cancellation = request->caller.step->cancellation;
  request->token = cancellation.Subscribe(
      [this, self = shared_from_this(), request](const Status& reason) { Fail(request, reason); });
  if (request->token != Cancellation::kAlreadyCancelled) return;
  lock.unlock();
  Fail(request, cancellation.reason());
}

void Reader::Abandon(const Status& reason) {
  std::unique_lock lock(mutex_);
  const std::vector<RequestPtr> requests = requests_;
  lock.unlock();
  for (const RequestPtr& request : requests) Fail(request, reason);
}

void Reader::Work() {
  while (const RequestPtr request = Choose()) {
    if (request->shard == kState) return AnswerWithState(request);
    std::deque<Outcome>& held = held_[request->shard];
    if (!held.empty()) {
      if (!Claim(request)) continue;
      Outcome outcome = std::move(held.front());
      held.pop_front();
      return request->done(std::move(outcome));
    }
    if (held_[turn_].size() == kMostHeld) return;
    set_caller(request->caller);
    Outcome outcome = Outcome::Of(*iterator_, *this);
    set_caller({});
    if (outcome.pull == Pull::kPending) return;
    const bool is_its_answer = outcome.pull == Pull::kEnd || turn_ == request->shard;
    const size_t shard = turn_;
    if (outcome.pull != Pull::kEnd) turn_ = (turn_ + 1) % held_.size();
    if (is_its_answer && Claim(request)) return request->done(std::move(outcome));
    if (outcome.pull != Pull::kEnd) held_[shard].push_back(std::move(outcome));
  }
}

void Reader::AnswerWithState(const RequestPtr& request) {
  set_caller(request->caller);
  Outcome saved = data::Save(*iterator_, *this);
  set_caller({});
  if (saved.pull == Pull::kPending) return;
  saved.element = State(*this).Keep(held_, turn_, saved.element).Flatten();
  if (Claim(request)) request->done(std::move(saved));
}

void Reader::Restore(Element flat) {
  const size_t shards = held_.size();
  Element inner;
  State(std::move(flat)).Keep(held_, turn_, inner);
  State::Check(held_.size() == shards && turn_ < shards);
  data::Restore(*iterator_, std::move(inner));
}

Reader::RequestPtr Reader::Choose() {
  const std::lock_guard lock(mutex_);
  for (const RequestPtr& request : requests_) {
    if (request->shard != kState && !held_[request->shard].empty()) return request;
  }
  return requests_.empty() ? nullptr : requests_.front();
}

bool Reader::Claim(const RequestPtr& request) {
  std::unique_lock lock(mutex_);
  if (std::erase(requests_, request) == 0) return false;
  const bool has_more = !requests_.empty();
  lock.unlock();
  if (request->token != Cancellation::kAlreadyCancelled) {
    request->caller.step->cancellation.Unsubscribe(request->token);
  }
  if (has_more) Wake();
  return true;
}

void Reader::Fail(const RequestPtr& request, const Status& reason) {
  if (Claim(request)) request->done({Pull::kElement, reason});
}

void SetComponents(KernelContext& c, const Structure& structure, Outcome& outcome) {
  ThrowIfError(outcome.status);
  if (outcome.pull == Pull::kEnd) throw OutOfRange("End of sequence");
  structure.Check(outcome.element);
  for (int index = 0; index < c.num_outputs(); ++index) c.SetOutput(index, std::move(outcome.element[index]));
}

}  // namespace runnel::data
