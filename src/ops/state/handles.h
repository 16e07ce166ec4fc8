#pragma once

#include <memory>
#include <string_view>

#include "runtime/kernel.h"

namespace runnel {

// Ways to make the scalar tensor that names a resource. `type_name` is TensorFlow's, for the wire.

// By `container` and `shared_name`, among the resources that sessions share.
Tensor SharedHandle(const KernelSetup& setup, std::string_view type_name,
                    std::vector<TensorSpec> contents = {});
Tensor SharedHandle(const Device& device, const ResourceName& name, std::string_view type_name,
                    std::vector<TensorSpec> contents);
// The same if it has a `shared_name`. If not, it belongs to this node of this session.
Tensor SharedOrPrivateHandle(const KernelSetup& setup, std::string_view type_name);
// For a resource that lives as long as its handles.
Tensor AnonymousHandle(const Device& device, std::string_view type_name, std::shared_ptr<Resource> resource,
                       std::vector<TensorSpec> contents = {});
// For a resource that is found by its name until the step ends.
Tensor StepHandle(KernelContext& c, std::string_view container, std::string_view name,
                  std::string_view type_name, std::shared_ptr<Resource> resource);

// The older TensorArray and stack ops name a step's resource by two strings, its container and its name,
// which the oldest keep in a ref variable. These convert to such a port's form, and back from input 0.
Tensor HandleForPort(const Device& device, PortType port, Tensor handle);
Tensor StepHandleInput(KernelContext& c, std::string_view type_name, std::string_view kind);

// A kernel whose outputs are the same handles in every step.
class FixedHandles : public Kernel {
 public:
  explicit FixedHandles(std::vector<Tensor> handles) : handles_(std::move(handles)) {}
  void Run(KernelContext& c) const override {
    for (int index = 0; index < c.num_outputs(); ++index) c.SetOutput(index, handles_[index]);
  }

 private:
  std::vector<Tensor> handles_;
};

// A name that no other resource of this process has.
std::string UniqueName(std::string_view stem);

// What a resource may keep: a ref variable's storage would change under it.
inline Tensor Stable(Tensor value) { return value.is_volatile() ? value.Clone() : std::move(value); }

// The resource behind `handle`, from make() if there is none yet.
template <class T, class Make>
std::shared_ptr<T> LookupOrCreate(KernelContext& c, const ResourceHandle& handle, const Make& make) {
  const std::shared_ptr<ResourceSlot> slot = c.Slot(handle);
  std::shared_ptr<Resource> resource = slot->Get();
  return ResourceAs<T>(resource ? std::move(resource) : slot->SetIfEmpty(make()), handle);
}

// The resource behind input 0 in any of its forms. T has TensorFlow's kTypeName.
template <class T>
std::shared_ptr<T> LookupInStep(KernelContext& c) {
  const Tensor input = StepHandleInput(c, T::kTypeName, T::kKind);
  const auto& handle = input.scalar<ResourceHandle>();
  return ResourceAs<T>(c.Slot(handle)->Get(), handle);
}

// The kernel that frees such a T.
template <class T>
void CloseResource(KernelContext& c) {
  LookupInStep<T>(c);
  const Tensor input = StepHandleInput(c, T::kTypeName, T::kKind);
  c.Slot(input.scalar<ResourceHandle>())->Take();
}

}  // namespace runnel
