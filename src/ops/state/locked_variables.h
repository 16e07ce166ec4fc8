#pragma once

#include <absl/container/inlined_vector.h>

#include <memory>
#include <mutex>

#include "runtime/kernel.h"
#include "runtime/variable.h"

namespace runnel {

// As a shared_name, this asks for a new variable each time.
inline constexpr std::string_view kAnonymousName = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

// The variables behind a kernel's first inputs, locked for an update. For a ref variable, it passes the
// first of them on as the op's output.
class LockedVariables {
 public:
  // Throws unless each is initialised and holds `dtype`.
  LockedVariables(KernelContext& c, int count, DType dtype);
  LockedVariables(const LockedVariables&) = delete;
  LockedVariables& operator=(const LockedVariables&) = delete;

  Tensor& operator[](int index) const { return variables_[index]->value; }

 private:
  absl::InlinedVector<std::shared_ptr<Variable>, 4> variables_;
  absl::InlinedVector<std::unique_lock<std::mutex>, 4> locks_;
};

void CheckVariableDType(const ResourceHandle& handle, DType held, DType wanted);

}  // namespace runnel
