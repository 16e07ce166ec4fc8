#pragma once

#include <memory>

#include "graph/spec.h"
#include "runtime/device.h"
#include "runtime/step.h"

namespace runnel {

// A runtime that a dataset can keep, since its functions run long after the kernel that made it. Such a
// function may be started with a new Step: if it spans tasks, it finds its own way to them.
class SharedFunctions : public FunctionRuntime, public std::enable_shared_from_this<SharedFunctions> {
 public:
  // Call it while a kernel runs, and keep the result in a value or a resource. In the kernel it would be a
  // cycle.
  static std::shared_ptr<SharedFunctions> Keep(FunctionRuntime* runtime) {
    auto* shared = dynamic_cast<SharedFunctions*>(runtime);
    if (shared == nullptr) throw Unimplemented("functions cannot be called here");
    return shared->shared_from_this();
  }

  // For ops that take datasets apart and send them elsewhere.
  virtual const FunctionLibrary& library() const { throw Unimplemented("functions cannot be read here"); }
  // Makes a graph, with its own library, into a function of no arguments on this device.
  virtual std::shared_ptr<const Callable> Load(const GraphSpec& /*graph*/, const std::string& /*fetch*/) {
    throw Unimplemented("a serialised dataset cannot be loaded here");
  }
};

// Kept functions own their device, so a resource of that device that keeps some is part of a cycle. Each has
// a stand-in in this container, which lets them go when it is cleared.
inline constexpr std::string_view kFunctionKeepers = "_function_keepers";

// Call it when a session ends, on its first device. `owns_shared_resources` if no other session has them.
inline void ReleaseKeptFunctions(const Device& device, bool owns_shared_resources) {
  device.session_resources->ClearContainer(kFunctionKeepers);
  if (owns_shared_resources) device.shared_resources->ClearContainer(kFunctionKeepers);
  for (const Device& sibling : device.siblings) ReleaseKeptFunctions(sibling, owns_shared_resources);
}

}  // namespace runnel
