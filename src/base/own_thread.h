#pragma once

#include <functional>
#include <thread>

namespace runnel {

// Starts a thread to which no signal is delivered but its own faults and profiling ticks, so that a host's
// handlers run on the host's threads. It may use all of the process's cores.
std::thread StartThread(const char* name, std::function<void()> body);

// For rare work that waits, and so may not take a thread of the scheduler. Throws RESOURCE_EXHAUSTED if
// kMaxWaitingThreads are in use.
inline constexpr int kMaxWaitingThreads = 1024;
void RunOnOwnThread(std::function<void()> task);

}  // namespace runnel
