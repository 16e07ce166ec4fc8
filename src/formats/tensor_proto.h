#pragma once

#include "formats/tensor_bytes.h"
#include "proto/tensor.pb.h"
#include "tensor/handles.h"

namespace runnel {

// Whether `bytes` are such a message. Protobuf logs nothing, since the caller has a better message.
bool ParseBytes(std::string_view bytes, google::protobuf::MessageLite& message);

// Conversions from a message throw INVALID_ARGUMENT when it is malformed.

inline proto::DataType DTypeToProto(DType dtype) { return static_cast<proto::DataType>(dtype); }

Shape ShapeFromProto(const proto::TensorShapeProto& message);
PartialShape PartialShapeFromProto(const proto::TensorShapeProto& message);
void ShapeToProto(const Shape& shape, proto::TensorShapeProto& message);
void ShapeToProto(const PartialShape& shape, proto::TensorShapeProto& message);

Tensor TensorFromProto(const proto::TensorProto& message);
// The same, but takes over the message's bytes where it can. On failure the message is unchanged.
Tensor TakeTensorFromProto(proto::TensorProto& message);
// The elements go in tensor_content, whatever the dtype.
void TensorToProto(const Tensor& tensor, proto::TensorProto& message);
// The same, but strings go in string_val, which is where TensorFlow's Python tools look for them.
void TensorToStoredProto(const Tensor& tensor, proto::TensorProto& message);
// The elements go in the dtype's own list, such as float_val, which is where TensorFlow Serving's clients
// look.
void TensorToListedProto(const Tensor& tensor, proto::TensorProto& message);

}  // namespace runnel
