#include "ops/state/locked_variables.h"

#include <algorithm>

namespace runnel {

LockedVariables::LockedVariables(KernelContext& c, int count, DType dtype) {
  for (int index = 0; index < count; ++index) variables_.push_back(c.Lookup<Variable>(index));
  // Every update locks in the order of addresses, so no two can wait for each other.
  absl::InlinedVector<std::mutex*, 8> mutexes;
  for (const auto& variable : variables_) mutexes.push_back(&variable->mutex);
  std::sort(mutexes.begin(), mutexes.end(), std::less<>());
  mutexes.erase(std::unique(mutexes.begin(), mutexes.end()), mutexes.end());
  for (std::mutex* mutex : mutexes) locks_.emplace_back(*mutex);
  for (int index = 0; index < count; ++index) {
    CheckVariableDType(c.handle(index), variables_[index]->ValueToUpdate(c.handle(index)).dtype(), dtype);
  }
  if (c.num_outputs() > 0 && c.output_dtype(0) == DType::kResource) c.SetOutput(0, c.input(0));
}

void CheckVariableDType(const ResourceHandle& handle, DType held, DType wanted) {
  Require(held == wanted, "variable '", handle.name, "' holds ", held, " but is used as ", wanted,
          "; give variables of different dtypes different names");
}

}  // namespace runnel
