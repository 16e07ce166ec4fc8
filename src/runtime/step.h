#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/cancellation.h"
#include "graph/attrs.h"
#include "runtime/rendezvous.h"
#include "runtime/resources.h"

namespace runnel {

class Collectives;

// Told of each kernel call of a step that asks for it. Calls may come from several threads.
class StepObserver {
 public:
  using Clock = std::chrono::steady_clock;
  // The names live as long as the plan, and the outputs until OnKernel returns.
  struct KernelCall {
    std::string_view node;
    std::string_view op;
    std::string_view device;
    Clock::time_point start;
    Clock::time_point end;
    std::span<const Tensor* const> outputs;
  };

  virtual ~StepObserver() = default;
  virtual void OnKernel(const KernelCall& call) = 0;
  // A kernel found no memory while the step held `live`. The result is added to the error's message.
  virtual std::string OnOutOfMemory(std::span<const Tensor> /*live*/) { return ""; }
};

// What all the work of one step shares, the functions that it calls included.
struct Step {
  int64_t id = 0;
  // Null for a graph with no _Send or _Recv.
  std::shared_ptr<Rendezvous> rendezvous;
  // Null outside a server.
  std::shared_ptr<Collectives> collectives;
  StepObserver* observer = nullptr;
  // The threads that work on the step keep to this node's cores, unless it is negative.
  int numa_node = -1;
  // Cancel it to stop the step. The executor cancels it, with the cause, when a kernel fails.
  Cancellation cancellation;
  // TensorArrays, stacks and temporary variables, which end with the step.
  Resources resources;
  // Where nodes keep their state between calls, if not in their session: an iterator's, in the step of a
  // dataset's function. See node_state.h.
  std::shared_ptr<Resources> node_states;
};

// Called once when a graph or function ends. There are results only if the status is OK.
using ResultsCallback = std::function<void(Status status, std::vector<Tensor> results)>;

// A function that is ready to call.
class Callable {
 public:
  virtual ~Callable() = default;
  // Works on the calling thread until it ends or must wait. `depth` counts the calls in progress.
  virtual void Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, int depth,
                     ResultsCallback done) const = 0;
};

// How kernels call functions. It is supplied from above, since a function takes the same road as a graph.
class FunctionRuntime {
 public:
  virtual ~FunctionRuntime() = default;
  // Cached, and valid as long as the runtime. Call it when running, not in a kernel's constructor,
  // since a function may call itself.
  virtual const Callable& Instantiate(const FunctionAttr& function) = 0;
};

}  // namespace runnel
