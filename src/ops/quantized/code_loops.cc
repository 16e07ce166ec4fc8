#include "ops/quantized/code_loops.h"

namespace runnel {

Tensor LookUpCodes(const Tensor& quantized, std::span<const int32_t, 256> table) {
  const int32_t* at_zero = table.data() - CodeType(quantized.dtype()).lowest;
  return MapCodes<ByteCodeTypes>(quantized, [at_zero](int32_t code) { return at_zero[code]; });
}

Channels::Channels(const Shape& shape, int64_t axis) : elements_(shape.elements()), run_(elements_) {
  Require(axis >= -1 && axis < shape.rank(), "Axis must be less than input dimension (", shape.rank(),
          ") and at least -1, got ", axis);
  if (axis < 0) return;
  count_ = shape[axis];
  shape_ = {count_};
  run_ = shape.Product(axis + 1, shape.rank());
}

const Tensor& Channels::Checked(const Tensor& values, std::string_view name) const {
  Require(values.elements() == count_ && (shape_.rank() == 0 || values.rank() == 1), name,
          " has incorrect size: it must have shape ", shape_, ", but it is ", values);
  return values;
}

}  // namespace runnel
