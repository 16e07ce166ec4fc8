#include "formats/compressed_element.h"

#include "base/error.h"
#include "base/memory_limit.h"
#include "formats/compression.h"
#include "formats/tensor_proto.h"
#include "formats/varint.h"
#include "proto/dataset.pb.h"

namespace runnel {
namespace {

Tensor TakeComponent(const proto::data::CompressedComponentMetadata& about, std::string_view& bytes) {
  const DType dtype = DTypeFromProto(about.dtype());
  const auto& sizes = about.uncompressed_bytes();
  const Shape shape = ShapeFromProto(about.tensor_shape());
  if (dtype == DType::kString) {
    Require(sizes.size() == shape.elements(), "there are ", sizes.size(), " strings for the shape ", shape);
    Tensor strings(dtype, shape);
    for (int index = 0; index < sizes.size(); ++index)
      strings.mutable_data<std::string>()[index] = TakeBytes(bytes, sizes[index]);
    strings.CountText();
    return strings;
  }
  const std::string_view own = TakeBytes(bytes, sizes.empty() ? 0 : sizes[0]);
  if (!IsPlain(dtype)) return ParseTensor(own);
  Require(own.size() / PlainSize(dtype) == static_cast<size_t>(shape.elements()), own.size(),
          " bytes do not fill the shape ", shape);
  Tensor plain(dtype, shape);
  own.copy(static_cast<char*>(plain.mutable_raw()), plain.byte_size());
  CheckBools(plain);
  return plain;
}

}  // namespace

std::string CompressElement(const std::vector<Tensor>& components) {
  proto::data::CompressedElement element;
  std::string joined;
  for (const Tensor& component : components) {
    proto::data::CompressedComponentMetadata& about = *element.add_component_metadata();
    about.set_dtype(DTypeToProto(component.dtype()));
    ShapeToProto(component.shape(), *about.mutable_tensor_shape());
    const auto add = [&](std::string_view bytes) {
      about.add_uncompressed_bytes(bytes.size());
      AppendWithinLimit(joined, bytes);
    };
    if (component.dtype() == DType::kString) {
      for (const std::string& text : component.span<std::string>()) add(text);
    } else {
      IsPlain(component.dtype()) ? add(PlainBytes(component)) : add(SerializeTensor(component));
    }
  }
  if (joined.size() > INT32_MAX)
    throw OutOfRange("an element of ", joined.size(), " bytes exceeds the limit of 2 GiB; split it");
  element.set_data(SnappyCompress(joined));
  return element.SerializeAsString();
}

std::vector<Tensor> UncompressElement(std::string_view bytes) {
  proto::data::CompressedElement element;
  if (!ParseBytes(bytes, element)) throw DataLoss("the bytes are no compressed element");
  if (element.version() != 0) throw Internal("Unsupported compressed element version: ", element.version());
  const std::string joined = SnappyUncompress(element.data());
  std::string_view rest = joined;
  std::vector<Tensor> components;
  for (const auto& about : element.component_metadata()) components.push_back(TakeComponent(about, rest));
  return components;
}

}  // namespace runnel
