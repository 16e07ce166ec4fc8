#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace runnel {

// The resource that nodes with one `container` and `shared_name` have in common. `qualifier` tells apart
// those of different ops.
template <class T, class... Arguments>
std::shared_ptr<T> ShareByName(const KernelSetup& setup, std::string_view qualifier,
                               Arguments&&... arguments) {
  const ResourceName name = NameOfResource(setup.node_name, setup.attrs, setup.device);
  const auto slot =
      setup.device.shared_resources->Slot(name.container, Cat(name.name, " ", setup.op, " ", qualifier));
  return ResourceAs<T>(slot->SetIfEmpty(std::make_shared<T>(std::forward<Arguments>(arguments)...)), {});
}

}  // namespace runnel
