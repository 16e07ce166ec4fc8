#include "formats/tensor_proto.h"

#include <algorithm>
#include <climits>
#include <functional>

#include "base/memory_limit.h"
#include "formats/tensor_bytes.h"
#include "formats/varint.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// Below this, a copy into aligned memory costs less than keeping a string alive.
constexpr size_t kMinAdoptedBytes = 16 << 10;

// Since a list's last value repeats, and a variant holds further lists, a short message can stand for more
// than any one allocation shows.
struct Decoding {
  // Throws RESOURCE_EXHAUSTED if the whole value would not fit in memory, once each repeat is a copy.
  void Charge(double more) const {
    bytes += more;
    if (bytes <= static_cast<double>(MemoryLimit())) return;
    throw ResourceExhausted("with its repeated values a tensor takes ", bytes,
                            " bytes, over the memory limit of ", MemoryLimit(), "; make it smaller");
  }

  double& bytes;
  int depth = 0;
};

Tensor DecodeTensor(const proto::TensorProto& message, Decoding decoding);

template <class Message>
Message ParseMessage(std::string_view bytes, std::string_view what) {
  Message message;
  Require(ParseBytes(bytes, message), "the bytes are not a serialised ", what);
  return message;
}

std::string SerializeMessage(const google::protobuf::MessageLite& message) {
  Require(message.ByteSizeLong() <= INT_MAX, "the value is over protobuf's limit of 2 GiB; split it");
  return message.SerializeAsString();
}

// The message holds one copy of the elements, and its bytes another.
void CheckRoomToSerialize(const Tensor& tensor) {
  CheckRoomFor(2 * static_cast<double>(tensor.byte_size() + TextBytes(tensor)));
}

ResourceHandle DecodeHandle(const proto::ResourceHandleProto& message) {
  ResourceHandle handle{.device = message.device(),
                        .container = message.container(),
                        .name = message.name(),
                        .type_name = message.maybe_type_name(),
                        .type_hash = message.hash_code()};
  for (const auto& content : message.dtypes_and_shapes()) {
    handle.contents.push_back({DTypeFromProto(content.dtype()), PartialShapeFromProto(content.shape())});
  }
  return handle;
}

std::string SerializeHandle(const ResourceHandle& handle) {
  proto::ResourceHandleProto message;
  message.set_device(handle.device);
  message.set_container(handle.container);
  message.set_name(handle.name);
  message.set_maybe_type_name(handle.type_name);
  message.set_hash_code(handle.type_hash);
  for (const TensorSpec& content : handle.contents) {
    auto& added = *message.add_dtypes_and_shapes();
    added.set_dtype(DTypeToProto(content.dtype));
    ShapeToProto(content.shape, *added.mutable_shape());
  }
  return SerializeMessage(message);
}

Variant DecodeVariantMessage(const proto::VariantTensorDataProto& message, Decoding decoding) {
  Require(decoding.depth < kMaxVariantDepth, "variants are nested more than ", kMaxVariantDepth, " deep");
  if (message.type_name().empty()) return nullptr;
  EncodedVariant encoded{message.type_name(), message.metadata(), {}};
  for (const auto& tensor : message.tensors())
    encoded.tensors.push_back(DecodeTensor(tensor, {decoding.bytes, decoding.depth + 1}));
  return DecodeVariant(std::move(encoded));
}

// Strings, handles and variants share a layout: every length, then every element's bytes.
Tensor DecodeObjectContent(DType dtype, const Shape& shape, std::string_view content, Decoding decoding) {
  std::string_view bodies = content;
  for (int64_t i = 0; i < shape.elements(); ++i) TakeVarint(bodies);
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const std::string_view body = TakeBytes(bodies, TakeVarint(content));
    if (dtype == DType::kString) {
      tensor.mutable_data<std::string>()[i] = body;
    } else if (dtype == DType::kResource) {
      tensor.mutable_data<ResourceHandle>()[i] =
          DecodeHandle(ParseMessage<proto::ResourceHandleProto>(body, "resource handle"));
    } else {
      tensor.mutable_data<Variant>()[i] =
          DecodeVariantMessage(ParseMessage<proto::VariantTensorDataProto>(body, "variant"), decoding);
    }
  }
  Require(bodies.empty(), "a ", dtype, shape, " tensor has ", bodies.size(), " bytes too many");
  tensor.CountText();
  return tensor;
}

void EncodeObjectContent(const Tensor& tensor, std::string& content) {
  std::vector<std::string> serialized;
  if (tensor.dtype() == DType::kResource) {
    for (const auto& handle : tensor.span<ResourceHandle>()) serialized.push_back(SerializeHandle(handle));
  } else if (tensor.dtype() == DType::kVariant) {
    for (const Variant& value : tensor.span<Variant>()) serialized.push_back(SerializeVariant(value));
  }
  const std::span<const std::string> bodies =
      tensor.dtype() == DType::kString ? tensor.span<std::string>() : serialized;
  for (const std::string& body : bodies) AppendVarint(content, body.size());
  for (const std::string& body : bodies) content += body;
}

bool HasExactSize(DType dtype, const Shape& shape, size_t bytes) {
  return bytes % PlainSize(dtype) == 0 && bytes / PlainSize(dtype) == shape.elements();
}

Tensor DecodePlainContent(DType dtype, const Shape& shape, std::string_view content) {
  Require(HasExactSize(dtype, shape, content.size()), "a ", dtype, shape, " tensor cannot have ",
          content.size(), " bytes of content");
  Tensor tensor(dtype, shape);
  std::memcpy(tensor.mutable_raw(), content.data(), content.size());
  CheckBools(tensor);
  return tensor;
}

// Each element is `parts` values of type T. The last element repeats, and none at all means zeros.
template <class T, class List>
void FillFromList(Tensor& tensor, const List& list, int parts = 1) {
  T* const out = static_cast<T*>(tensor.mutable_raw());
  const int64_t wanted = tensor.elements() * parts;
  const int64_t given = std::min<int64_t>(list.size() / parts * parts, wanted);
  for (int64_t i = 0; i < given; ++i) out[i] = static_cast<T>(list[static_cast<int>(i)]);
  if (given == 0 || parts == 1) {
    std::fill(out + given, out + wanted, given == 0 ? T() : T(out[given - 1]));
  } else {
    for (int64_t i = given; i < wanted; ++i) out[i] = out[i - parts];
  }
}

size_t WireSize(const std::string& text) { return text.size(); }
size_t WireSize(const google::protobuf::MessageLite& message) { return message.ByteSizeLong(); }

// For elements that own memory.
template <class T, class List, class Convert>
void FillFromObjects(Tensor& tensor, const List& list, Decoding decoding, const Convert& convert) {
  const std::span<T> out = tensor.mutable_span<T>();
  const size_t given = std::min<size_t>(list.size(), out.size());
  if (given == 0) return;
  for (size_t i = 0; i + 1 < given; ++i) out[i] = convert(list[static_cast<int>(i)]);
  const auto& last = list[static_cast<int>(given - 1)];
  const double before = decoding.bytes;
  out[given - 1] = convert(last);
  if (given == out.size()) return;
  decoding.Charge((decoding.bytes - before + static_cast<double>(WireSize(last))) *
                  static_cast<double>(out.size() - given));
  for (auto i = static_cast<int64_t>(given); i < tensor.elements(); ++i)
    CopyElements(tensor, i - 1, tensor, i, 1);
}

void FillFromLists(Tensor& tensor, const proto::TensorProto& message, Decoding decoding) {
  switch (tensor.dtype()) {
    case DType::kFloat:
      return FillFromList<float>(tensor, message.float_val());
    case DType::kDouble:
      return FillFromList<double>(tensor, message.double_val());
    case DType::kHalf:
    case DType::kBFloat16:
      return FillFromList<uint16_t>(tensor, message.half_val());
    case DType::kComplex64:
      return FillFromList<float>(tensor, message.scomplex_val(), 2);
    case DType::kComplex128:
      return FillFromList<double>(tensor, message.dcomplex_val(), 2);
    case DType::kInt64:
      return FillFromList<int64_t>(tensor, message.int64_val());
    case DType::kUInt32:
      return FillFromList<uint32_t>(tensor, message.uint32_val());
    case DType::kUInt64:
      return FillFromList<uint64_t>(tensor, message.uint64_val());
    case DType::kBool:
      return FillFromList<bool>(tensor, message.bool_val());
    case DType::kString:
      return FillFromObjects<std::string>(tensor, message.string_val(), decoding, std::identity());
    case DType::kResource:
      return FillFromObjects<ResourceHandle>(tensor, message.resource_handle_val(), decoding, DecodeHandle);
    case DType::kVariant:
      return FillFromObjects<Variant>(tensor, message.variant_val(), decoding, [&](const auto& value) {
        return DecodeVariantMessage(value, decoding);
      });
    default:  // Every narrower or quantised integer, and the 8-bit floats.
      if (!message.float8_val().empty()) return FillFromList<uint8_t>(tensor, message.float8_val());
      if (PlainSize(tensor.dtype()) == 1) return FillFromList<uint8_t>(tensor, message.int_val());
      if (PlainSize(tensor.dtype()) == 2) return FillFromList<uint16_t>(tensor, message.int_val());
      return FillFromList<int32_t>(tensor, message.int_val());
  }
}

// Each element is one or two values of type T.
template <class T, class List>
void ListElements(const Tensor& tensor, List* list) {
  const T* const values = static_cast<const T*>(tensor.raw());
  list->Add(values, values + tensor.byte_size() / sizeof(T));
}

Tensor DecodeTensor(const proto::TensorProto& message, Decoding decoding) {
  const DType dtype = DTypeFromProto(message.dtype());
  Require(dtype != DType::kInvalid, "a tensor has no dtype");
  if (dtype > DType::kUInt4) {
    throw Unimplemented("tensors of type ", proto::DataType_Name(message.dtype()), " are not supported");
  }
  const Shape shape = ShapeFromProto(message.tensor_shape());
  const std::string& content = message.tensor_content();
  if (shape.elements() == 0) return {dtype, shape};
  if (!content.empty()) {
    return IsPlain(dtype) ? DecodePlainContent(dtype, shape, content)
                          : DecodeObjectContent(dtype, shape, content, decoding);
  }
  Tensor tensor(dtype, shape);
  decoding.Charge(static_cast<double>(tensor.byte_size()));
  FillFromLists(tensor, message, decoding);
  tensor.CountText();
  return tensor;
}

}  // namespace

bool ParseBytes(std::string_view bytes, google::protobuf::MessageLite& message) {
  const google::protobuf::LogSilencer no_second_message;
  return bytes.size() <= INT_MAX && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

DType DTypeFromProto(int dtype) {
  Require(proto::DataType_IsValid(dtype), "no dtype has the number ", dtype);
  return static_cast<DType>(dtype);
}

Shape ShapeFromProto(const proto::TensorShapeProto& message) {
  Require(!message.unknown_rank(), "a tensor cannot have an unknown rank");
  Shape shape;
  for (const auto& dim : message.dim()) shape.Append(dim.size());
  return shape;
}

PartialShape PartialShapeFromProto(const proto::TensorShapeProto& message) {
  PartialShape shape;
  shape.known_rank = !message.unknown_rank();
  Require(shape.known_rank || message.dim().empty(), "a shape of unknown rank cannot have sizes");
  for (const auto& dim : message.dim()) shape.dims.push_back(dim.size());
  return shape;
}

std::string SerializeShape(const PartialShape& shape) {
  proto::TensorShapeProto message;
  ShapeToProto(shape, message);
  return message.SerializeAsString();
}

PartialShape ParseShape(std::string_view bytes) {
  proto::TensorShapeProto message;
  Require(message.ParseFromString(std::string(bytes)), "a shape is malformed");
  return PartialShapeFromProto(message);
}

void ShapeToProto(const Shape& shape, proto::TensorShapeProto& message) {
  for (const int64_t size : shape) message.add_dim()->set_size(size);
}

void ShapeToProto(const PartialShape& shape, proto::TensorShapeProto& message) {
  message.set_unknown_rank(!shape.known_rank);
  for (const int64_t size : shape.dims) message.add_dim()->set_size(size);
}

Tensor TensorFromProto(const proto::TensorProto& message) {
  double bytes = 0;
  return DecodeTensor(message, {bytes});
}

Tensor TakeTensorFromProto(proto::TensorProto& message) {
  const DType dtype = DTypeFromProto(message.dtype());
  const size_t bytes = message.tensor_content().size();
  if (bytes >= kMinAdoptedBytes && IsPlain(dtype) && dtype != DType::kBool) {
    const Shape shape = ShapeFromProto(message.tensor_shape());
    if (HasExactSize(dtype, shape, bytes)) {
      const auto content = std::make_shared<std::string>(std::move(*message.mutable_tensor_content()));
      return Tensor::Borrow(dtype, shape, content->data(), content);
    }
  }
  return TensorFromProto(message);
}

void TensorToProto(const Tensor& tensor, proto::TensorProto& message) {
  message.set_dtype(DTypeToProto(tensor.dtype()));
  ShapeToProto(tensor.shape(), *message.mutable_tensor_shape());
  if (IsPlain(tensor.dtype())) {
    message.mutable_tensor_content()->assign(PlainBytes(tensor));
  } else {
    EncodeObjectContent(tensor, *message.mutable_tensor_content());
  }
}

void TensorToStoredProto(const Tensor& tensor, proto::TensorProto& message) {
  if (tensor.dtype() != DType::kString) return TensorToProto(tensor, message);
  message.set_dtype(DTypeToProto(tensor.dtype()));
  ShapeToProto(tensor.shape(), *message.mutable_tensor_shape());
  for (const std::string& text : tensor.span<std::string>()) message.add_string_val(text);
}

void TensorToListedProto(const Tensor& tensor, proto::TensorProto& message) {
  const DType dtype = CodeDType(tensor.dtype());
  if (!IsPlain(dtype) || IsNarrow(dtype)) return TensorToStoredProto(tensor, message);
  if (tensor.byte_size() > INT_MAX)
    throw ResourceExhausted(tensor, " is over protobuf's limit of 2 GiB; split it");
  message.set_dtype(DTypeToProto(tensor.dtype()));
  ShapeToProto(tensor.shape(), *message.mutable_tensor_shape());
  switch (dtype) {
    case DType::kFloat:
      return ListElements<float>(tensor, message.mutable_float_val());
    case DType::kDouble:
      return ListElements<double>(tensor, message.mutable_double_val());
    case DType::kHalf:
    case DType::kBFloat16:
      return ListElements<uint16_t>(tensor, message.mutable_half_val());
    case DType::kComplex64:
      return ListElements<float>(tensor, message.mutable_scomplex_val());
    case DType::kComplex128:
      return ListElements<double>(tensor, message.mutable_dcomplex_val());
    case DType::kInt64:
      return ListElements<int64_t>(tensor, message.mutable_int64_val());
    case DType::kUInt32:
      return ListElements<uint32_t>(tensor, message.mutable_uint32_val());
    case DType::kUInt64:
      return ListElements<uint64_t>(tensor, message.mutable_uint64_val());
    case DType::kBool:
      return ListElements<bool>(tensor, message.mutable_bool_val());
    default:
      Dispatch<Types<int8_t, uint8_t, int16_t, uint16_t, int32_t>>(
          dtype, [&]<class T>() { ListElements<T>(tensor, message.mutable_int_val()); });
  }
}

std::string SerializeTensor(const Tensor& tensor) {
  CheckRoomToSerialize(tensor);
  proto::TensorProto message;
  TensorToProto(tensor, message);
  return SerializeMessage(message);
}

std::string SerializeStoredTensor(const Tensor& tensor) {
  CheckRoomToSerialize(tensor);
  proto::TensorProto message;
  TensorToStoredProto(tensor, message);
  return SerializeMessage(message);
}

Tensor ParseTensor(std::string_view bytes) {
  auto message = ParseMessage<proto::TensorProto>(bytes, "TensorProto");
  return TakeTensorFromProto(message);
}

std::string SerializeVariant(const Variant& value) {
  if (value == nullptr) return {};
  EncodedVariant encoded = value->Encode();
  proto::VariantTensorDataProto message;
  message.set_type_name(std::move(encoded.type_name));
  message.set_metadata(std::move(encoded.metadata));
  for (const Tensor& tensor : encoded.tensors) TensorToProto(tensor, *message.add_tensors());
  return SerializeMessage(message);
}

Variant ParseVariant(std::string_view bytes) {
  double decoded_bytes = 0;
  return DecodeVariantMessage(ParseMessage<proto::VariantTensorDataProto>(bytes, "variant"), {decoded_bytes});
}

void CheckBools(const Tensor& tensor) {
  if (tensor.dtype() != DType::kBool) return;
  uint8_t seen = 0;
  for (const char byte : PlainBytes(tensor)) seen |= static_cast<uint8_t>(byte);
  Require(seen <= 1, "a bool tensor holds a byte that is neither 0 nor 1");
}

}  // namespace runnel
