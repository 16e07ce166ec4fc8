#include "cluster/transport/channel/tensor_message.h"

#include <algorithm>

#include "base/error.h"
#include "formats/tensor_bytes.h"
#include "runtime/mailbox.h"

namespace runnel {
namespace {

// So that a window holds a few thousand tensors at most.
constexpr uint64_t kLeastCharge = 8 << 10;

}  // namespace

Slices PackTensor(const Tensor& value, channel::Head& head) {
  if (!value.has_value()) return {};
  head.set_dtype(static_cast<int>(value.dtype()));
  if (!IsPlain(value.dtype())) {
    Require(BytesHeld(value) < INT32_MAX, "a tensor of ", value.dtype(),
            " cannot be sent at over 2 GiB; split it");
    return {SliceOf(SerializeTensor(value))};
  }
  for (int axis = 0; axis < value.rank(); ++axis) head.add_shape(value.dim(axis));
  return {SliceOf(value)};
}

Tensor PlaceForTensor(const channel::Head& head, uint64_t bytes, Tensor wanted) {
  if (head.dtype() == 0) return {};
  const DType dtype = DTypeFromProto(head.dtype());
  if (!IsPlain(dtype)) {
    Require(bytes <= INT32_MAX, "a serialised tensor cannot have ", bytes, " bytes");
    return {DType::kUInt8, {static_cast<int64_t>(bytes)}};
  }
  const Shape shape(std::span<const int64_t>(head.shape().data(), head.shape().size()));
  Require(
      bytes % PlainSize(dtype) == 0 && bytes / PlainSize(dtype) == static_cast<uint64_t>(shape.elements()),
      "a body of ", bytes, " bytes cannot be ", dtype, shape);
  return wanted.dtype() == dtype && wanted.shape() == shape ? std::move(wanted) : Tensor(dtype, shape);
}

Tensor UnpackTensor(const channel::Head& head, Tensor body) {
  if (!body.has_value()) return body;
  if (!IsPlain(DTypeFromProto(head.dtype()))) return ParseTensor(PlainBytes(body));
  CheckBools(body);
  return body;
}

uint64_t ChargeFor(const Tensor& value) { return std::max<uint64_t>(BytesHeld(value), kLeastCharge); }

std::string_view LoopEdgeOfKey(std::string_view key) {
  return key.ends_with(";0:0") ? std::string_view() : key.substr(0, key.rfind(';'));
}

}  // namespace runnel
