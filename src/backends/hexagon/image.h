#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/hexagon/check.h"
#include "device/executor.h"

namespace runnel {

// Zeroed memory with the executor's alignment. Pages that are never touched cost nothing.
class DeviceMemory {
 public:
  explicit DeviceMemory(size_t bytes);

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::unique_ptr<void, void (*)(void*)> block_;
  uint8_t* data_;
  size_t size_;
};

// What the executor runs, and what the host must remember of it.
struct Image {
  // So many tensors may be alive at once. It bounds the time that planning takes.
  static constexpr size_t kMostLiveTensors = 4096;

  // Plans the arena. Throws RESOURCE_EXHAUSTED if it or the image would take 2 GiB.
  explicit Image(const CheckedTables& checked);

  const device::Header& header() const { return *reinterpret_cast<const device::Header*>(bytes->data()); }
  // Throws the Error that a fault of the executor stands for, if there is one.
  void ThrowIfFault(device::Fault fault, uint32_t instruction) const;

  std::shared_ptr<const DeviceMemory> bytes;
  std::vector<Tables::Port> inputs;
  std::vector<Tables::Port> outputs;
  // For each instruction.
  std::vector<std::string> nodes;
  // The most that the tensors alive at one time take, which no arena can be under.
  int64_t live_bytes = 0;

  // Where a node's output is to be found once so many instructions have run.
  struct Sighting {
    device::Buffer buffer;
    uint32_t instructions;
  };
  std::map<Tables::Edge, Sighting> sightings;
};

}  // namespace runnel
