#pragma once

#include <cstdint>

namespace runnel {

class Scheduler;

// Tasks that one thread, the owner, shares with idle workers. The owner works on them too, so they get done
// even if nobody helps. While it waits for the last it helps only with jobs inside this one, so it may hold
// locks.
class SharedJob {
 public:
  // Who is working: 0 for the owner, and for a worker a number that stays the same from job to job.
  using Seat = int;

  SharedJob() = default;
  SharedJob(const SharedJob&) = delete;
  SharedJob& operator=(const SharedJob&) = delete;
  virtual ~SharedJob() = default;

 protected:
  // Returns when no task is left or running. `width` is how many threads the first tasks can keep busy.
  void RunShared(int width);

  // Takes tasks and runs them until none is ready, or until MustLeave. It calls Withdraw when none is.
  virtual void Work(Seat seat) noexcept = 0;

  // These are for Work. Announce says that tasks are ready again, and must not race with Withdraw.
  void Announce();
  void Withdraw();
  // Wakes workers, if cores are free and fewer than `width` threads work here.
  void Recruit(int width);
  // Whether a helper's core is needed for something else.
  bool MustLeave(Seat seat) const;

 private:
  friend class Scheduler;

  // Null while the owner works alone.
  Scheduler* scheduler_ = nullptr;
  int board_ = 0;
};

// Whether callers have taken every core, so that a brief job would find no helper.
bool AreCoresTaken();

}  // namespace runnel
