#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace runnel {

// A step, or a function call in one, that can do nothing until something else happens.
struct WaitingStep {
  int64_t id = 0;
  std::chrono::duration<double> time{};
  // The first few of the nodes that it waits for: "node 'x' (op _Recv) from /job:ps/...".
  std::string nodes;
};

// Those of this process that have waited for at least `least`, the longest first.
std::vector<WaitingStep> ListWaitingSteps(std::chrono::duration<double> least);

}  // namespace runnel
