#include "runtime/kernel.h"

#include "runtime/anonymous.h"
#include "runtime/arena.h"

namespace runnel {

Tensor& KernelContext::AllocateLarge(int index, const Shape& shape) {
  const DType dtype = output_dtype(index);
  const bool is_planned = arena_ != nullptr && IsPlain(dtype);
  return SetOutput(
      index, is_planned ? arena_->Allocate(output_dtypes_ + index, dtype, shape) : Tensor(dtype, shape));
}

Tensor& KernelContext::AllocateInPlace(int index, const Shape& shape, std::initializer_list<int> inputs) {
  for (const int candidate : inputs) {
    const Tensor& value = input(candidate);
    if (inputs_[candidate].is_last_use && !value.is_inline() && value.dtype() == output_dtype(index) &&
        value.elements() == shape.elements() && value.IsExclusive() && !value.is_volatile()) {
      Tensor& result = SetOutput(index, value);
      result.Reshape(shape);
      return result;
    }
  }
  return Allocate(index, shape);
}

const ResourceHandle& KernelContext::handle(int index) const { return input(index).scalar<ResourceHandle>(); }

std::shared_ptr<ResourceSlot> KernelContext::Slot(const ResourceHandle& handle) const {
  if (handle.slot) return handle.slot;
  const Device& home = device().Named(handle.device);
  Require(handle.device == home.name, "resource '", handle.name, "' lives on ", handle.device,
          " but is used on ", device().name, "; place the op with its resource");
  if (handle.container == kAnonymousContainer) return FindAnonymousSlot(handle.name);
  if (auto slot = step().resources.FindSlot(handle.container, handle.name, handle.type_hash)) return slot;
  if (auto slot = home.session_resources->FindSlot(handle.container, handle.name, handle.type_hash))
    return slot;
  return home.shared_resources->Slot(handle.container, handle.name, handle.type_hash);
}

void AsyncKernel::Run(KernelContext& /*c*/) const {
  throw Internal("an asynchronous kernel was run directly");
}

}  // namespace runnel
