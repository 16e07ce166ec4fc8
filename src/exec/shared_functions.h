#pragma once

#include <memory>

#include "exec/step.h"

namespace runnel {

// A runtime that a dataset can keep, since its functions run long after the kernel that made it. Such a
// function may be started with a new Step: if it spans tasks, it finds its own way to them.
class SharedFunctions : public FunctionRuntime, public std::enable_shared_from_this<SharedFunctions> {
 public:
  // Call it while a kernel runs, and keep the result in a value or a resource. In the kernel it would be a
  // cycle.
  static std::shared_ptr<FunctionRuntime> Keep(FunctionRuntime* runtime) {
    auto* shared = dynamic_cast<SharedFunctions*>(runtime);
    if (shared == nullptr) throw Unimplemented("functions cannot be called here");
    return shared->shared_from_this();
  }
};

}  // namespace runnel
