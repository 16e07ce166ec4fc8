#include "cluster/transport/rpc_message.h"

#include <absl/functional/function_ref.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <climits>
#include <optional>

#include "cluster/transport/node_count.h"
#include "formats/tensor_proto.h"
#include "formats/varint.h"
#include "proto/run.pb.h"

namespace runnel {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// Fewer bytes are cheaper to copy than to share.
constexpr size_t kMinSharedBytes = 2048;

uint32_t TagOf(int field) {
  return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

void CheckMessageSize(size_t bytes) {
  if (bytes <= INT_MAX) return;
  throw Internal("a message of ", bytes, " bytes is over protobuf's limit of 2 GiB; split the tensor");
}

Error Malformed(const std::string& type) {
  return InvalidArgument("the message is not a valid ", type.substr(type.rfind('.') + 1));
}

// Walks a message without building it. Its methods throw if the bytes are no message.
class FieldReader {
 public:
  explicit FieldReader(grpc::ByteBuffer& bytes) : reader_(&bytes) {
    Check(reader_.status().ok() && bytes.Length() <= INT_MAX);
    input_.emplace(&reader_).PushLimit(static_cast<int>(bytes.Length()));
  }

  // Reads the current message. Calls `read` with the contents of each `field` as the current one, and appends
  // the other fields to `rest`.
  void Split(int field, std::string& rest, absl::FunctionRef<void()> read) {
    google::protobuf::io::StringOutputStream rest_stream(&rest);
    google::protobuf::io::CodedOutputStream rest_output(&rest_stream, false);
    while (size() > 0) {
      const uint32_t tag = input_->ReadTag();
      if (tag != TagOf(field)) {
        Check(WireFormatLite::SkipField(&*input_, tag, &rest_output));
        continue;
      }
      int length = 0;
      Check(input_->ReadVarintSizeAsInt(&length) && length <= size());
      const CodedInputStream::Limit outer = input_->PushLimit(length);
      read();
      input_->PopLimit(outer);
    }
  }

  int size() const { return input_->BytesUntilLimit(); }
  void CopyTo(void* place) {
    Check(place != nullptr ? input_->ReadRaw(place, size()) : input_->Skip(size()));
  }

 private:
  static void Check(bool is_sound) { Require(is_sound, "a field is malformed"); }

  grpc::ProtoBufferReader reader_;
  std::optional<CodedInputStream> input_;
};

Tensor Assemble(const std::string& description, const Tensor& content) {
  proto::TensorProto message;
  if (!message.ParseFromString(description)) throw Malformed(message.GetTypeName());
  if (!content.has_value() || content.elements() == 0) return TakeTensorFromProto(message);
  const DType dtype = DTypeFromProto(message.dtype());
  const Shape shape = ShapeFromProto(message.tensor_shape());
  if (IsPlain(dtype) && shape.elements() <= content.elements() &&
      shape.elements() * PlainSize(dtype) == content.byte_size()) {
    Tensor value = content.Bitcast(dtype, shape);
    CheckBools(value);
    return value;
  }
  message.set_tensor_content(content.raw(), content.byte_size());
  return TakeTensorFromProto(message);
}

}  // namespace

void DecodeMessage(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  CheckNodeCounts(bytes, message);
  const google::protobuf::LogSilencer no_second_message;
  grpc::ProtoBufferReader reader(&bytes);
  if (!reader.status().ok() || !message.ParseFromZeroCopyStream(&reader))
    throw InvalidArgument(Malformed(message.GetTypeName()).what(), ", or it nests more than ",
                          CodedInputStream::GetDefaultRecursionLimit(), " deep");
}

grpc::ByteBuffer EncodeMessage(const google::protobuf::MessageLite& message) {
  const size_t size = message.ByteSizeLong();
  CheckMessageSize(size);
  const grpc::Slice slice(size);
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  return BufferOf(slice);
}

void MessageWriter::StartField(int field, size_t size) {
  CheckMessageSize(size);
  AppendVarint(tail_, TagOf(field));
  AppendVarint(tail_, size);
}

void MessageWriter::AddSlice(grpc::Slice slice) {
  sliced_bytes_ += tail_.size() + slice.size();
  if (!tail_.empty()) slices_.push_back(SliceOf(std::exchange(tail_, {})));
  slices_.push_back(std::move(slice));
}

void MessageWriter::AddBytes(int field, std::string_view bytes) {
  StartField(field, bytes.size());
  tail_ += bytes;
}

void MessageWriter::AddElements(int field, const Tensor& plain) {
  if (plain.byte_size() < kMinSharedBytes) return AddBytes(field, PlainBytes(plain));
  StartField(field, plain.byte_size());
  AddSlice(SliceOf(plain));
}

void MessageWriter::AddMessage(int field, MessageWriter inner) {
  StartField(field, inner.sliced_bytes_ + inner.tail_.size());
  for (grpc::Slice& slice : inner.slices_) AddSlice(std::move(slice));
  inner.tail_.size() < kMinSharedBytes ? void(tail_ += inner.tail_)
                                       : AddSlice(SliceOf(std::move(inner.tail_)));
}

void MessageWriter::AddTensor(int field, const Tensor& value) {
  proto::TensorProto description;
  if (IsPlain(value.dtype())) {
    description.set_dtype(DTypeToProto(value.dtype()));
    if (value.rank() > 0) ShapeToProto(value.shape(), *description.mutable_tensor_shape());
  } else {
    TensorToProto(value, description);
    CheckMessageSize(description.ByteSizeLong());
  }
  MessageWriter tensor(description);
  if (IsPlain(value.dtype())) tensor.AddElements(proto::TensorProto::kTensorContentFieldNumber, value);
  AddMessage(field, std::move(tensor));
}

void MessageWriter::AddTensor(int field, std::string_view name, const Tensor& value) {
  MessageWriter named;
  named.AddBytes(proto::NamedTensorProto::kNameFieldNumber, name);
  named.AddTensor(proto::NamedTensorProto::kTensorFieldNumber, value);
  AddMessage(field, std::move(named));
}

grpc::ByteBuffer MessageWriter::Finish() {
  CheckMessageSize(sliced_bytes_ + tail_.size());
  if (!tail_.empty() || slices_.empty()) slices_.push_back(SliceOf(std::move(tail_)));
  return {slices_.data(), slices_.size()};
}

ReceivedTensors::ReceivedTensors(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message, int field,
                                 Kind kind) {
  const google::protobuf::LogSilencer no_second_message;
  std::string rest;
  const Status status = Capture([&] {
    FieldReader reader(bytes);
    const auto read_tensor = [&] {
      reader.Split(proto::TensorProto::kTensorContentFieldNumber, parts_.back().description, [&] {
        parts_.back().content = Tensor(DType::kUInt8, {reader.size()});
        reader.CopyTo(parts_.back().content.mutable_raw());
      });
    };
    reader.Split(field, rest, [&] {
      parts_.emplace_back();
      if (kind == kUnnamed) return read_tensor();
      std::string other_fields;
      reader.Split(proto::NamedTensorProto::kTensorFieldNumber, other_fields, read_tensor);
      proto::NamedTensorProto named;
      Require(named.ParseFromString(other_fields), "a name is malformed");
      parts_.back().name = named.name();
    });
  });
  if (status.code() == Code::kResourceExhausted) throw Error(status);
  if (!status.ok() || !message.ParseFromString(rest)) throw Malformed(message.GetTypeName());
}

std::vector<NamedTensor> ReceivedTensors::Take(std::string_view role) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(parts_.size());
  for (Parts& parts : parts_) {
    const Status status = Capture([&] {
      Tensor value = Assemble(parts.description, std::exchange(parts.content, {}));
      tensors.push_back({std::move(parts.name), std::move(value)});
    });
    if (status.ok()) continue;
    throw Error(WithPrefix(status, parts.name.empty() ? Cat(role, " number ", tensors.size())
                                                      : Cat(role, " '", parts.name, "'")));
  }
  return tensors;
}

std::string ReadFields(grpc::ByteBuffer& bytes, std::span<const int> outer, int field,
                       const std::function<void*(size_t size)>& read) {
  FieldReader reader(bytes);
  // Fields that occur twice merge, so each level's rest can follow as a field of its own.
  const std::function<std::string(size_t)> read_level = [&](size_t depth) {
    std::string rest;
    std::string inner;
    if (depth == outer.size()) {
      reader.Split(field, rest, [&] { reader.CopyTo(read(reader.size())); });
      return rest;
    }
    reader.Split(outer[depth], rest, [&] { inner += read_level(depth + 1); });
    AppendVarint(rest, TagOf(outer[depth]));
    AppendVarint(rest, inner.size());
    return rest + inner;
  };
  return read_level(0);
}

}  // namespace runnel
