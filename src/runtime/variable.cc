#include "runtime/variable.h"

namespace runnel {

Tensor Variable::Read(const ResourceHandle& handle) const {
  const std::lock_guard lock(mutex);
  if (!value.has_value()) ThrowMissingResource(handle, kKind, false);
  value.MarkSettled();
  return value;
}

Tensor& Variable::ValueToUpdate(const ResourceHandle& handle) {
  if (!value.has_value()) ThrowMissingResource(handle, kKind, false);
  if (!value.IsExclusive() && !value.is_volatile()) value = value.Clone();
  return value;
}

}  // namespace runnel
