#pragma once

#include <string_view>

#include "cluster/transport/slices.h"
#include "proto/channel.pb.h"

namespace runnel {

// A tensor on the channel. A head that cannot describe one is INVALID_ARGUMENT.

// Describes `value` in `head`, and returns the body.
Slices PackTensor(const Tensor& value, channel::Head& head);
// Where the body goes: `wanted` if that is what is coming, and otherwise a new tensor.
Tensor PlaceForTensor(const channel::Head& head, uint64_t bytes, Tensor wanted);
Tensor UnpackTensor(const channel::Head& head, Tensor body);

// An edge in a loop may run this far ahead of its receiver, who gives credit for half of it at a time.
inline constexpr uint64_t kWindowBytes = 32 << 20;
uint64_t ChargeFor(const Tensor& value);
// What the keys of all a loop's iterations begin with, or nothing for a key outside any loop.
std::string_view LoopEdgeOfKey(std::string_view key);

}  // namespace runnel
