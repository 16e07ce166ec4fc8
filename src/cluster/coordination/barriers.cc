#include "cluster/coordination/barriers.h"

#include <absl/hash/hash.h>

#include <algorithm>

namespace runnel::coordination {
namespace {

constexpr size_t kTasksInMessage = 5;

size_t HashOf(const std::vector<int>& members) { return absl::Hash<std::vector<int>>()(members); }

bool Includes(const std::vector<int>& members, int task) {
  return members.empty() || std::ranges::binary_search(members, task);
}

void CheckId(const std::string& id) {
  Require(id.size() <= kMaxBarrierIdBytes, "a barrier's id has ", id.size(), " bytes; use at most ",
          kMaxBarrierIdBytes);
}

Status OutOfStep(const Barriers::Arrival& arrival, int64_t expected) {
  return Internal("the barrier '", arrival.id, "' is at round ", expected, ", but a task came for round ",
                  arrival.counter, "; if a task or the leader restarted, restart the others")
      .status();
}

Status Conflict(const std::string& id) {
  return InvalidArgument("the callers of the barrier '", id,
                         "' list different tasks; give each the same list")
      .status();
}

}  // namespace

void Barriers::Arrive(Arrival arrival) {
  CheckId(arrival.id);
  if (!open_.contains(arrival.id) && !Open(arrival)) return;
  Round& round = open_.at(arrival.id);
  const bool rejoins = arrival.recoverable && arrival.counter == 0;
  if (arrival.counter != round.counter && !rejoins) {
    return Refuse(arrival, round.counter, OutOfStep(arrival, round.counter));
  }
  if (!arrival.fault.ok()) return Refuse(arrival, round.counter, arrival.fault);
  if (arrival.members != round.members) return Refuse(arrival, round.counter, Conflict(arrival.id));

  if (const Done earlier = std::exchange(round.arrived[arrival.task], std::move(arrival.done))) {
    earlier(Cancelled(names_[arrival.task], " came to the barrier '", arrival.id, "' again").status(),
            round.counter);
  }
  if (round.arrived.size() == (round.members.empty() ? names_.size() : round.members.size())) {
    End(arrival.id, {});
  }
}

bool Barriers::Open(Arrival& arrival) {
  const auto found = ended_.find(arrival.id);
  const Outcome* const last = found == ended_.end() ? nullptr : &found->second;
  const int64_t next = last == nullptr ? 0 : last->counter + 1;
  if (arrival.recoverable && arrival.counter == 0) arrival.counter = next;
  if (last != nullptr && last->members_hash && *last->members_hash != HashOf(arrival.members) &&
      arrival.fault.ok()) {
    arrival.fault = Conflict(arrival.id);
  }
  if (last != nullptr && arrival.counter == last->counter) {
    arrival.fault.ok() ? arrival.done(last->result, last->counter)
                       : Refuse(arrival, last->counter, arrival.fault);
    return false;
  }
  if (arrival.counter != next) {
    Refuse(arrival, std::max<int64_t>(next - 1, 0), OutOfStep(arrival, next));
    return false;
  }
  if (open_.size() >= kMaxOpenBarriers) {
    throw ResourceExhausted(kMaxOpenBarriers, " barriers are open; let some pass before '", arrival.id, "'");
  }
  const Round& round = open_[arrival.id] = {
      .counter = next,
      .members = arrival.members,
      .deadline = Clock::now() + arrival.timeout,
      .arrived = {},
      .on_end = std::move(arrival.on_end),
  };
  for (const int task : Absent(round)) {
    if (const Status failure = failure_of_(task); arrival.fault.ok() && !failure.ok()) {
      arrival.fault = Internal("the barrier '", arrival.id, "' needs ", names_[task],
                               ", which has already failed: ", failure.message())
                          .status();
    }
  }
  return true;
}

void Barriers::Refuse(const Arrival& arrival, int64_t counter, const Status& reason) {
  arrival.done(AsBarrierError(reason, arrival.id, counter), counter);
  End(arrival.id, reason);
}

Status Barriers::Cancel(const std::string& id, int64_t counter, const std::string& canceller) {
  CheckId(id);
  const auto open = open_.find(id);
  const auto ended = ended_.find(id);
  const bool is_open = open != open_.end();
  const bool has_ended = !is_open && ended != ended_.end();
  const int64_t current = is_open ? open->second.counter : has_ended ? ended->second.counter : 0;
  if (has_ended || counter != current) {
    return AsBarrierError(FailedPrecondition("round ", counter, " of the barrier '", id,
                                             "' is not open, and so cannot be cancelled")
                              .status(),
                          id, current);
  }
  const Status reason = Cancelled(canceller, " cancelled the barrier '", id, "'").status();
  is_open ? End(id, reason) : Remember(id, {0, AsBarrierError(reason, id, 0), std::nullopt, {}});
  return {};
}

void Barriers::Forget(const std::string& id) {
  if (const auto node = ended_.extract(id)) oldest_first_.erase(node.mapped().age);
}

void Barriers::Withdraw(int task, const std::string& reason) {
  for (auto& [id, round] : open_) {
    if (const auto node = round.arrived.extract(task)) {
      const Status error = Cancelled("the wait at the barrier '", id, "' is over: ", reason).status();
      node.mapped()(AsBarrierError(error, id, round.counter), round.counter);
    }
  }
}

void Barriers::FailThoseOf(int task, const std::string& reason) {
  for (const std::string& id : OpenIds([&](const Round& round) { return Includes(round.members, task); })) {
    End(id, Internal("the barrier '", id, "' cannot pass: ", reason).status());
  }
}

void Barriers::FailAll(const Status& reason) {
  for (const std::string& id : OpenIds([](const Round&) { return true; })) End(id, reason);
}

void Barriers::Expire(Clock::time_point now) {
  for (const std::string& id : OpenIds([&](const Round& round) { return round.deadline <= now; })) {
    if (!open_.contains(id)) continue;
    const std::vector<int> absent = Absent(open_.at(id));
    std::string names;
    for (size_t i = 0; i < std::min(absent.size(), kTasksInMessage); ++i)
      names += Cat(" ", names_[absent[i]]);
    if (absent.size() > kTasksInMessage) names += Cat(" and ", absent.size() - kTasksInMessage, " more");
    End(id, DeadlineExceeded("the barrier '", id, "' timed out without", names,
                             "; see their logs, or allow more time")
                .status());
  }
}

Clock::time_point Barriers::NextDeadline() const {
  auto deadline = Clock::time_point::max();
  for (const auto& entry : open_) deadline = std::min(deadline, entry.second.deadline);
  return deadline;
}

void Barriers::End(const std::string& id, const Status& reason) {
  const auto node = open_.extract(id);
  if (node.empty()) return;
  const Round& round = node.mapped();
  const Status result = reason.ok() ? reason : AsBarrierError(reason, id, round.counter);
  // The first round fixes the members, as in stock.
  const auto last = ended_.find(id);
  const auto fixed = last == ended_.end() ? std::nullopt : last->second.members_hash;
  Remember(id, {round.counter, result, fixed.value_or(HashOf(round.members)), {}});
  for (const auto& entry : round.arrived) entry.second(result, round.counter);
  if (round.on_end) round.on_end(result, Absent(round));
}

void Barriers::Remember(const std::string& id, Outcome outcome) {
  Forget(id);
  if (ended_.size() >= kRememberedBarriers) Forget(oldest_first_.front());
  outcome.age = oldest_first_.insert(oldest_first_.end(), id);
  ended_[id] = std::move(outcome);
}

std::vector<std::string> Barriers::OpenIds(const std::function<bool(const Round&)>& is_wanted) const {
  std::vector<std::string> ids;
  for (const auto& [id, round] : open_) {
    if (is_wanted(round)) ids.push_back(id);
  }
  return ids;
}

std::vector<int> Barriers::Absent(const Round& round) const {
  std::vector<int> absent;
  const int count = round.members.empty() ? std::ssize(names_) : std::ssize(round.members);
  for (int i = 0; i < count; ++i) {
    const int task = round.members.empty() ? i : round.members[i];
    if (!round.arrived.contains(task)) absent.push_back(task);
  }
  return absent;
}

}  // namespace runnel::coordination
