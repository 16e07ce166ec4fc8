#include "cluster/worker/step_table.h"

#include "base/allocator.h"
#include "base/log.h"

namespace runnel {
namespace {

constexpr size_t kRememberedFailures = 64;

Error CleanedUp(int64_t step_id) { return Aborted("step ", step_id, " has been cleaned up; run a new step"); }

}  // namespace

StepPorts StepTable::Begin(int64_t step_id, int64_t request_id, const void* session) {
  RefuseRepeat(request_id);
  const std::lock_guard lock(mutex_);
  cleaned_steps_.Remove(step_id);
  Entry& entry = steps_[step_id];
  entry.session = session;
  entry.idleness.Use();
  if (entry.inlets == nullptr) entry.inlets = std::make_shared<Inlets>(step_id, peers_);
  return {entry.mailbox, entry.inlets};
}

std::shared_ptr<CollectiveLedger> StepTable::MakeLedger(int64_t step_id) {
  const std::lock_guard lock(mutex_);
  const auto found = steps_.find(step_id);
  if (found == steps_.end()) throw CleanedUp(step_id);
  if (found->second.ledger == nullptr) found->second.ledger = std::make_shared<CollectiveLedger>();
  return found->second.ledger;
}

std::shared_ptr<CollectiveLedger> StepTable::FindLedger(int64_t step_id) {
  const std::lock_guard lock(mutex_);
  const auto found = steps_.find(step_id);
  return found == steps_.end() ? nullptr : found->second.ledger;
}

void StepTable::Fail(int64_t step_id, const Status& reason) {
  std::unique_lock lock(mutex_);
  const auto found = steps_.find(step_id);
  if (found == steps_.end() || found->second.session == nullptr) return;
  const std::shared_ptr<Mailbox> mailbox = found->second.mailbox;
  lock.unlock();
  mailbox->Close(reason);
}

std::shared_ptr<Execution> StepTable::JoinPartialRun(int64_t step_id, std::shared_ptr<Execution> fresh) {
  const std::lock_guard lock(mutex_);
  const auto found = steps_.find(step_id);
  if (found == steps_.end()) throw CleanedUp(step_id);
  if (found->second.partial_run == nullptr) found->second.partial_run = std::move(fresh);
  return found->second.partial_run;
}

std::shared_ptr<Mailbox> StepTable::BeginReceive(int64_t step_id, int64_t request_id) {
  const std::lock_guard lock(mutex_);
  if (cleaned_steps_.Contains(step_id)) {
    for (const auto& [failed_id, reason] : failures_) {
      if (failed_id == step_id) throw Error(reason);
    }
    throw CleanedUp(step_id);
  }
  if (finished_requests_.Contains(request_id)) throw RepeatedRequest(request_id);
  Entry& entry = steps_[step_id];
  ++entry.receives;
  entry.idleness.Use();
  return entry.mailbox;
}

void StepTable::EndReceive(int64_t step_id, const Mailbox& mailbox) {
  const std::lock_guard lock(mutex_);
  const auto found = steps_.find(step_id);
  if (found == steps_.end() || found->second.mailbox.get() != &mailbox) return;
  // Nobody will clean up a step that never began.
  if (--found->second.receives == 0 && found->second.session == nullptr) steps_.erase(found);
}

void StepTable::RefuseRepeat(int64_t request_id) {
  const std::lock_guard lock(mutex_);
  if (request_id != 0 && !finished_requests_.Add(request_id)) throw RepeatedRequest(request_id);
}

void StepTable::Acknowledge(int64_t request_id) {
  // The request does not name its step, but few are open at once.
  const std::lock_guard lock(mutex_);
  for (const auto& step : steps_) {
    if (step.second.mailbox->Forget(request_id)) finished_requests_.Add(request_id);
  }
}

void StepTable::Clean(int64_t step_id) {
  std::unique_lock lock(mutex_);
  cleaned_steps_.Add(step_id);
  const auto removed = steps_.extract(step_id);
  if (removed.empty()) return;
  Mailbox& mailbox = *removed.mapped().mailbox;
  Status failure;
  if (const auto& ledger = removed.mapped().ledger) {
    failure = ledger->failure();
    if (mailbox.closed().cancelled()) failure.Update(mailbox.closed().reason());
  }
  if (!failure.ok()) {
    failures_.emplace_front(step_id, failure);
    if (failures_.size() > kRememberedFailures) failures_.pop_back();
  }
  lock.unlock();
  mailbox.Close(failure.ok() ? CleanedUp(step_id).status() : failure, failure.ok());
}

void StepTable::CleanSession(const void* session) {
  CleanSteps(session, absl::AbortedError("the step's session was closed; create a new session"));
}

void StepTable::CleanAll() { CleanSteps(nullptr, absl::UnavailableError("the task is shutting down")); }

std::set<const void*> StepTable::ExpireIdle(std::chrono::duration<double> limit,
                                            const std::set<const void*>& attended) {
  std::set<const void*> busy_sessions;
  std::vector<int64_t> idle_steps;
  std::unique_lock lock(mutex_);
  for (auto& [step_id, entry] : steps_) {
    // Whatever runs the step, or waits for its tensors, holds its mailbox. A partial run's client may have
    // gone.
    const bool is_in_use = entry.partial_run == nullptr && entry.mailbox.use_count() > 1;
    if (is_in_use) busy_sessions.insert(entry.session);
    const bool is_awaited = entry.partial_run != nullptr && attended.contains(entry.session);
    if (entry.idleness.HasLasted(limit, is_in_use || is_awaited)) idle_steps.push_back(step_id);
  }
  lock.unlock();
  for (const int64_t step_id : idle_steps) Clean(step_id);
  if (idle_steps.empty()) return busy_sessions;
  LogInfo(Cat("steps that nobody cleaned up are freed: ", idle_steps.size()));
  ReleaseCachedBlocks();
  return busy_sessions;
}

void StepTable::GiveUpUnbegun(std::chrono::duration<double> limit) {
  std::vector<std::pair<int64_t, std::shared_ptr<Mailbox>>> late;
  std::vector<std::shared_ptr<CollectiveLedger>> ledgers;
  std::unique_lock lock(mutex_);
  absl::erase_if(steps_, [&](auto& step) {
    if (step.second.ledger != nullptr) ledgers.push_back(step.second.ledger);
    if (!step.second.unbegun.HasLasted(limit, step.second.session != nullptr)) return false;
    late.emplace_back(step.first, step.second.mailbox);
    return true;
  });
  lock.unlock();
  for (const auto& ledger : ledgers) ledger->GiveUpAfter(limit);
  for (const auto& [step_id, mailbox] : late)
    mailbox->Close(
        Aborted("step ", step_id, " has not begun on this task in ", limit.count(), " s; run a new step")
            .status());
}

size_t StepTable::size() {
  const std::lock_guard lock(mutex_);
  return steps_.size();
}

void StepTable::CleanSteps(const void* session, const Status& reason) {
  std::vector<Entry> removed;
  std::unique_lock lock(mutex_);
  for (auto step = steps_.begin(); step != steps_.end();) {
    const auto current = step++;
    if (session != nullptr && current->second.session != session) continue;
    cleaned_steps_.Add(current->first);
    removed.push_back(std::move(current->second));
    steps_.erase(current);
  }
  lock.unlock();
  for (const Entry& entry : removed) entry.mailbox->Close(reason);
}

}  // namespace runnel
