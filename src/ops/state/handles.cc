#include "ops/state/handles.h"

#include <atomic>

#include "base/hash.h"
#include "runtime/anonymous.h"
#include "runtime/variable.h"

namespace runnel {
namespace {

Tensor MakeHandle(const Device& device, ResourceName name, std::string_view type_name,
                  std::vector<TensorSpec> contents, std::shared_ptr<ResourceSlot> slot) {
  return Tensor::Scalar(ResourceHandle{device.name, std::move(name.container), std::move(name.name),
                                       std::string(type_name), WireHash(type_name), std::move(contents),
                                       std::move(slot)});
}

}  // namespace

Tensor SharedHandle(const KernelSetup& setup, std::string_view type_name, std::vector<TensorSpec> contents) {
  return SharedHandle(setup.device, NameOfResource(setup.node_name, setup.attrs, setup.device), type_name,
                      std::move(contents));
}

Tensor SharedHandle(const Device& device, const ResourceName& name, std::string_view type_name,
                    std::vector<TensorSpec> contents) {
  return MakeHandle(device, name, type_name, std::move(contents),
                    device.shared_resources->Slot(name.container, name.name, WireHash(type_name)));
}

Tensor SharedOrPrivateHandle(const KernelSetup& setup, std::string_view type_name) {
  if (!setup.attrs.String("shared_name").empty()) return SharedHandle(setup, type_name);
  ResourceName name = NameOfResource(setup.node_name, setup.attrs, setup.device);
  // A shared_name cannot begin so.
  name.name.insert(0, "_");
  return MakeHandle(setup.device, name, type_name, {},
                    setup.device.session_resources->Slot(name.container, name.name, WireHash(type_name)));
}

Tensor AnonymousHandle(const Device& device, std::string_view type_name, std::shared_ptr<Resource> resource,
                       std::vector<TensorSpec> contents) {
  ResourceName name{std::string(kAnonymousContainer)};
  const auto slot = NewAnonymousSlot(name.name);
  slot->SetIfEmpty(std::move(resource));
  return MakeHandle(device, std::move(name), type_name, std::move(contents), slot);
}

Tensor StepHandle(KernelContext& c, std::string_view container, std::string_view name,
                  std::string_view type_name, std::shared_ptr<Resource> resource) {
  const auto slot = c.step().resources.Slot(container, name, WireHash(type_name));
  slot->SetIfEmpty(std::move(resource));
  return MakeHandle(c.device(), {std::string(container), std::string(name)}, type_name, {}, slot);
}

Tensor HandleForPort(const Device& device, PortType port, Tensor handle) {
  if (port.dtype == DType::kResource) return handle;
  const auto& named = handle.scalar<ResourceHandle>();
  Tensor names = Tensor::Vector<std::string>({named.container, named.name});
  if (!port.is_ref) return names;
  auto variable = std::make_shared<Variable>();
  variable->value = std::move(names);
  return AnonymousHandle(device, Variable::kRefType, std::move(variable));
}

Tensor StepHandleInput(KernelContext& c, std::string_view type_name, std::string_view kind) {
  const bool is_text = c.input(0).dtype() == DType::kString;
  if (!is_text && c.handle(0).type_name != Variable::kRefType) return c.input(0);
  const Tensor names = is_text ? c.input(0) : c.Lookup<Variable>(0)->Read(c.handle(0));
  Require(names.elements() == 2, "the handle of a ", kind, " must be a 2-element vector, but is ", names);
  ResourceName name{names.data<std::string>()[0], names.data<std::string>()[1]};
  auto slot = c.step().resources.FindSlot(name.container, name.name, WireHash(type_name));
  if (!slot)
    throw NotFound("this step has no ", kind, " '", name.name, "'; make it in the step that uses it");
  return MakeHandle(c.device(), std::move(name), type_name, {}, std::move(slot));
}

std::string UniqueName(std::string_view stem) {
  static std::atomic<uint64_t> count{0};
  return Cat(stem, "_", count++);
}

}  // namespace runnel
