#pragma once

// All that passes between Runnel and librunnel_cuda.so. It needs no CUDA header.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/net/fault.h"
#include "cuda/net/net.h"

namespace runnel::cuda {

// Of the products and convolutions of float tensors. All else computes in float.
enum class Precision : uint8_t { kFloat, kTf32, kHalf };

struct Card {
  std::string name;
  uint64_t memory_bytes = 0;
};

struct GpuOptions {
  int card = 0;
  Precision precision = Precision::kFloat;
  // For weights, arenas and workspaces together. Zero means all that the card has.
  uint64_t memory_limit = 0;
  // Takes the whole limit at once, and keeps it.
  bool reserves_memory = false;
  // Stands in for memcpy on the way to pinned memory, where one thread is slower than the bus.
  std::function<void(void* to, const void* from, size_t bytes)> copy;
};

// A copy or a kernel, in microseconds since the first began.
struct Event {
  std::string name;
  std::string op;
  double start = 0;
  double end = 0;
};

// A net on a GPU, with its weights and its arena. One thread at a time may use it.
class LoadedNet {
 public:
  virtual ~LoadedNet() = default;
  // A null input keeps the elements that it had in the last run, which must have succeeded. The outputs
  // belong to the caller. `timeline` may be null.
  virtual std::vector<std::shared_ptr<void>> Run(std::span<const void* const> inputs,
                                                 std::vector<Event>* timeline) = 0;
};

// A share of one card. Thread-safe.
class Gpu {
 public:
  virtual ~Gpu() = default;
  // Fuses, compiles and tunes, which takes seconds for a large network.
  virtual std::unique_ptr<LoadedNet> Load(Net net) = 0;
};

// Every function of these classes reports failure with a Fault.
class Engine {
 public:
  virtual ~Engine() = default;
  virtual std::vector<Card> ListCards() const = 0;
  virtual std::shared_ptr<Gpu> Open(const GpuOptions& options) const = 0;
};

// The library's one symbol. Its number rises with each change to this file or to net.h.
inline constexpr char kEngineSymbol[] = "runnel_cuda_engine_1";
extern "C" [[gnu::visibility("default")]] const Engine* runnel_cuda_engine_1();

}  // namespace runnel::cuda
