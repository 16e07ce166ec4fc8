#pragma once

#include <functional>
#include <memory>

#include "ops/data/dataset.h"

namespace runnel::data {

inline constexpr int64_t kMaxParallelCalls = 256;

// Whether a finished element may overtake those before it.
enum class Order : uint8_t { kKept, kFree, kAsOptionsSay };
// From an op's `deterministic` or `sloppy`.
Order OrderOf(const Attrs& attrs);
bool IsKept(Order order, const Pump::Caller& caller);

struct ReadAheadOptions {
  static ReadAheadOptions Tuned();
  // From an op's num_parallel_calls and its order.
  static ReadAheadOptions ForCalls(const Dataset& dataset, int parallelism_input);

  // How many elements may be ready or in the making. With kAutotune it grows while that saves the reader a
  // wait.
  int64_t capacity = kAutotune;
  // Turns an element into another, and calls `done` once, from any thread. It must not throw.
  using Done = std::function<void(Outcome outcome)>;
  std::function<void(const Pump::Caller& caller, Element element, Done done)> job;
  int64_t parallel_jobs = 1;
  Order order = Order::kKept;
  // May be null.
  std::shared_ptr<Lanes> lanes;
};

// Pulls its input on the pool, ahead of its own reader. All that is parallel in a pipeline is one of these.
class ReadAhead : public Iterator {
 public:
  ReadAhead(IteratorPtr input, ReadAheadOptions options);
  ~ReadAhead() override;

  // Otherwise it begins when it is first pulled.
  void Begin(const Pump& reader);
  void Transfer(State& state) override;

 private:
  class Producer;

  Pull Advance(Pump& pump, Element& out) override;

  std::shared_ptr<Producer> producer_;
  bool has_begun_ = false;
};

// Runs `work` on each element, in parallel as `options` say. What it throws takes the element's place.
Opener InParallel(Opener input, ReadAheadOptions options, std::function<Element(const Element&)> work);

// A call that waits holds no thread, so lanes beyond twice the cores would only crowd the pool.
std::shared_ptr<Lanes> LanesFor(int64_t parallel_calls);

}  // namespace runnel::data
