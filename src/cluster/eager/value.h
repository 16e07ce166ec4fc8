#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "tensor/tensor.h"

namespace runnel {

// The name under which a task holds a tensor for the client: an operation, and which of its results.
struct HandleId {
  int64_t operation = 0;
  int32_t output = 0;

  friend bool operator<(HandleId a, HandleId b) {
    return std::pair(a.operation, a.output) < std::pair(b.operation, b.output);
  }
};

// An operation with this id gives its results to its caller, and no task keeps them.
inline constexpr int64_t kInlineResults = -1;

// A tensor that is here, or that another task holds.
struct Held {
  DType dtype() const { return tensor.has_value() ? tensor.dtype() : remote_dtype; }

  Tensor tensor;
  // The rest is for one that is not here.
  std::string device;
  HandleId id;
  DType remote_dtype = DType::kInvalid;
  Shape shape;
};

// An argument. A packed handle has a member on each of several devices, and anything else has one.
using Argument = std::vector<Held>;

inline std::vector<Held> AsHeld(std::vector<Tensor> tensors) {
  std::vector<Held> held(tensors.size());
  for (size_t index = 0; index < held.size(); ++index) held[index].tensor = std::move(tensors[index]);
  return held;
}

using CallDone = std::function<void(Status status, std::vector<Held> results)>;

}  // namespace runnel
