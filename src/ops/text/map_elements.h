#pragma once

#include "base/memory_limit.h"
#include "runtime/kernel.h"

namespace runnel {

// Sets output 0 to `convert` of each element of input 0.
template <class In, class Convert>
void MapElements(KernelContext& c, const Convert& convert) {
  using Out = std::invoke_result_t<const Convert&, const In&>;
  Out* out = c.Allocate(0, c.input(0).shape()).mutable_data<Out>();
  MemoryCharge text;
  for (const In& value : c.input(0).span<In>()) {
    *out = convert(value);
    if constexpr (std::is_same_v<Out, std::string>) text.AddText(out->capacity());
    ++out;
  }
}

}  // namespace runnel
