#pragma once

#include <functional>

namespace runnel {

// Runs `work` on a thread that the system lets others go before, and waits for it. What it throws is
// rethrown. That thread takes no place among the scheduler's.
void RunAtLowPriority(const std::function<void()>& work);

bool HasLowPriority();
// A thread's priority passes to those that it starts, and none may raise its own. So from a thread of low
// priority, `start` runs on the thread that waits for it.
void AtUsualPriority(const std::function<void()>& start);

}  // namespace runnel
