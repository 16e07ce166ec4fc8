#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/cancellation.h"
#include "runtime/resources.h"
#include "tensor/tensor.h"

namespace runnel {

// Part of a graph that is loaded on another device. An `_RunnelOffloaded` node takes it from its session's
// resources, where no graph can put one. Thread-safe.
class OffloadedPart : public Resource {
 public:
  static constexpr std::string_view kKind = "offloaded part";
  static constexpr std::string_view kContainer = "_offloaded";

  virtual std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& cancellation) = 0;
};

}  // namespace runnel
