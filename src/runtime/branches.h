#pragma once

#include <vector>

#include "runtime/counts.h"
#include "runtime/interpreter.h"
#include "runtime/ready_queue.h"

namespace runnel {

// Lets idle threads run the independent branches of a plan's regions, where that pays. It learns which do by
// timing a region's instructions now and then. The timings change only who runs what, and never a result.
class Branches {
 public:
  Branches(const Plan& plan, Counts& counts);

  // Call it before each turn of the region. Returns whether this turn is to go through Run, as IsTimed does
  // later.
  bool BeginTurn(uint32_t region) {
    Habit& habit = habits_[region];
    return --habit.turns_to_review > 0 ? habit.is_timed : Review(region);
  }
  bool IsTimed(uint32_t region) const { return habits_[region].is_timed; }

  // The whole of a region in a straight block.
  void RunWhole(uint32_t region, Interpreter& owner);
  // In a block that counts inputs: the instruction `first`, and all of its region that are or become ready.
  // It takes those from the front of `ready`, and adds the others that become so. Returns how many it ran.
  uint32_t RunReady(uint32_t first, Interpreter& owner, ReadyQueue& ready);

 private:
  class Job;

  struct Habit {
    int32_t turns_to_review = 1;
    int32_t period = 0;  // Zero before the first turn.
    bool is_timed = false;
    bool is_shared = false;
  };
  struct Timing {
    float ns = -1;  // Negative until it has run.
    // It had loops that could keep every thread busy.
    bool is_wide = false;
  };

  bool Review(uint32_t region);

  const Plan& plan_;
  Counts& counts_;
  std::vector<Habit> habits_;    // By region.
  std::vector<Timing> timings_;  // By instruction.
};

}  // namespace runnel
