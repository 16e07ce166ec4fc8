#pragma once

#include <google/protobuf/message_lite.h>

#include <functional>
#include <span>

#include "cluster/transport/slices.h"

namespace runnel {

inline constexpr std::string_view kWorkerService = "/tensorflow.WorkerService/";
inline constexpr std::string_view kMasterService = "/tensorflow.MasterService/";
inline constexpr std::string_view kStatusService = "/runnel.StatusService/";

// Bytes that do not parse are INVALID_ARGUMENT. A message over protobuf's 2 GiB is INTERNAL, as in stock.
void DecodeMessage(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);
grpc::ByteBuffer EncodeMessage(const google::protobuf::MessageLite& message);

template <class Message>
Message Decoded(grpc::ByteBuffer bytes) {
  Message message;
  DecodeMessage(bytes, message);
  return message;
}

// Plain elements bypass protobuf. An encoded message points at the tensor's own memory, and decoding copies
// them once, from gRPC's buffers into the new tensor.

// A message, and after it some fields that its generated class would copy.
class MessageWriter {
 public:
  explicit MessageWriter(const google::protobuf::MessageLite& message) : tail_(message.SerializeAsString()) {}
  MessageWriter() = default;

  // A TensorProto, and a NamedTensorProto.
  void AddTensor(int field, const Tensor& value);
  void AddTensor(int field, std::string_view name, const Tensor& value);
  void AddBytes(int field, std::string_view bytes);
  void AddElements(int field, const Tensor& plain);
  void AddMessage(int field, MessageWriter inner);

  grpc::ByteBuffer Finish();

 private:
  void StartField(int field, size_t size);
  void AddSlice(grpc::Slice slice);

  Slices slices_;
  size_t sliced_bytes_ = 0;
  std::string tail_;
};

struct NamedTensor {
  std::string name;
  Tensor value;
};

// A message that holds tensors in one of its fields, which `message` then lacks.
class ReceivedTensors {
 public:
  enum Kind : uint8_t { kUnnamed, kNamed };

  ReceivedTensors(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message, int field, Kind kind);

  // A malformed tensor is INVALID_ARGUMENT, in which `role` precedes its name or its position.
  std::vector<NamedTensor> Take(std::string_view role);

 private:
  struct Parts {
    std::string name;
    std::string description;
    Tensor content;
  };
  std::vector<Parts> parts_;
};

// Calls `read` for the bytes of `field` in a message, and the same within the fields `outer`, outermost
// first. `read` is given the size, and returns where to put them or null to skip them. The result is the rest
// of the message.
std::string ReadFields(grpc::ByteBuffer& bytes, std::span<const int> outer, int field,
                       const std::function<void*(size_t size)>& read);

}  // namespace runnel
