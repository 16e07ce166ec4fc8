#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <mutex>
#include <set>

#include "cluster/collectives/ledger.h"
#include "cluster/rpc/idleness.h"
#include "cluster/rpc/recent_ids.h"
#include "cluster/transport/task_rendezvous.h"

namespace runnel {

class Execution;

// The steps that have state on this worker, from the first call that names one until its cleanup, and
// the requests already seen. Thread-safe.
class StepTable {
 public:
  explicit StepTable(std::shared_ptr<Peers> peers) : peers_(std::move(peers)) {}

  // For a RunGraph. Throws ABORTED if its request was seen before; 0 is exempt. A step's id may be used
  // again after its cleanup. `session` is the worker session or eager context that it belongs to.
  StepPorts Begin(int64_t step_id, int64_t request_id, const void* session);
  // The one execution that all calls of a partial run share: `fresh` for the first of them.
  std::shared_ptr<Execution> JoinPartialRun(int64_t step_id, std::shared_ptr<Execution> fresh);

  std::shared_ptr<CollectiveLedger> MakeLedger(int64_t step_id);
  // Null if the step has no collectives here.
  std::shared_ptr<CollectiveLedger> FindLedger(int64_t step_id);

  // For a RecvTensor, which may come before the step begins. Throws ABORTED if it comes too late. Each
  // successful call is paired with one of EndReceive.
  std::shared_ptr<Mailbox> BeginReceive(int64_t step_id, int64_t request_id);
  void EndReceive(int64_t step_id, const Mailbox& mailbox);
  void Acknowledge(int64_t request_id);
  // Throws ABORTED if the request was seen before; 0 is exempt.
  void RefuseRepeat(int64_t request_id);

  // Stops a step that has begun, which then waits for its cleanup.
  void Fail(int64_t step_id, const Status& reason);
  // These stop the steps, fail whoever waits for them, and free their tensors.
  void Clean(int64_t step_id);
  void CleanSession(const void* session);
  void CleanAll();
  // Cleans the steps that nothing has worked on or waited for since `limit`, but not the partial runs of the
  // `attended` sessions. Returns the sessions of those in use.
  std::set<const void*> ExpireIdle(std::chrono::duration<double> limit,
                                   const std::set<const void*>& attended);
  // Fails the receives for steps that have not begun within `limit`, and the collectives that a member keeps
  // waiting for as long.
  void GiveUpUnbegun(std::chrono::duration<double> limit);
  size_t size();

 private:
  struct Entry {
    std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
    // Null until the step begins. It is only compared.
    const void* session = nullptr;
    std::shared_ptr<Inlets> inlets;
    std::shared_ptr<CollectiveLedger> ledger;
    std::shared_ptr<Execution> partial_run;
    int64_t receives = 0;
    Idleness idleness;
    Idleness unbegun;
  };

  // With no session, every step.
  void CleanSteps(const void* session, const Status& reason);

  const std::shared_ptr<Peers> peers_;
  std::mutex mutex_;
  absl::flat_hash_map<int64_t, Entry> steps_;
  RecentIds cleaned_steps_;
  RecentIds finished_requests_;
  // Why the last few steps with collectives failed, for the members that come too late.
  std::deque<std::pair<int64_t, Status>> failures_;
};

}  // namespace runnel
