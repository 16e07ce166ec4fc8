#include "ops/sparse/boxes.h"

#include "base/error.h"
#include "formats/tensor_bytes.h"

namespace runnel {
namespace {

constexpr std::string_view kBoxedTensor = "tensorflow::Tensor";

}  // namespace

void Box(const Tensor& tensor, Tensor& boxes, int64_t at) {
  if (boxes.dtype() == DType::kString) {
    CopyElements(Tensor::Scalar(SerializeTensor(tensor)), 0, boxes, at, 1);
  } else {
    boxes.mutable_data<Variant>()[at] = DecodeVariant({std::string(kBoxedTensor), "", {tensor}});
  }
}

Tensor Unbox(const Tensor& boxes, int64_t at) {
  if (boxes.dtype() == DType::kString)
    return InContext([&] { return ParseTensor(boxes.data<std::string>()[at]); },
                     "Could not parse serialized proto ", at);
  const Variant& box = boxes.data<Variant>()[at];
  const EncodedVariant encoded = box != nullptr ? box->Encode() : EncodedVariant{};
  Require(encoded.type_name == kBoxedTensor && encoded.tensors.size() == 1, "element ", at,
          " of serialized_sparse does not hold a tensor; make it with SerializeSparse");
  return encoded.tensors[0];
}

Tensor BoxSparse(const Tensor& indices, const Tensor& values, const Tensor& shape, DType dtype) {
  Tensor boxes(dtype, {3});
  Box(indices, boxes, 0);
  Box(values, boxes, 1);
  Box(shape, boxes, 2);
  return boxes;
}

}  // namespace runnel
