#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace runnel {

// What one member does in a collective, as data. Positions and counts are in elements.
struct Action {
  enum Kind : uint8_t {
    kSendInput,
    kSendOutput,
    kReceive,     // Into the output.
    kAccumulate,  // Merges what it receives into the output.
    kCopyInput,
    kMergeInput,
    kFinish,  // Divides the output, if the reduction is a mean.
  };

  Kind kind;
  int64_t count;
  int64_t input = 0;
  int64_t output = 0;
  // The other member's rank, and the message's key within the collective.
  int peer = 0;
  std::string key;
};

// A lane's actions happen in order, though a send does not wait for its receiver. Lanes run side by side.
using Lane = std::vector<Action>;
using Schedule = std::vector<Lane>;

// The members in order of rank, in which each task's devices are adjacent, and which of them this is.
struct Seating {
  int size = 0;
  int rank = 0;
  std::vector<int> devices_of_tasks;
};

}  // namespace runnel
