#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file_access.h"
#include "formats/wire.h"
#include "tensor/tensor.h"

namespace runnel {

struct FieldSchema {
  std::string name;
  uint32_t number = 0;
  WireType wire_type = WireType::kVarint;
  // What holds its values: int32 for an enum, and a string for a message.
  DType dtype = DType::kInvalid;
  bool is_zigzag = false;
  bool is_repeated = false;
  bool is_packed = false;
  // A scalar of `dtype`.
  Tensor default_value;
};

// A type of protobuf message, for code that may not see protobuf. Thread-safe.
class MessageSchema {
 public:
  // `source` is "local://" for TensorFlow's own types, "bytes://" and a FileDescriptorSet, or a file of one.
  MessageSchema(const std::string& type, const std::string& source, const FileAccess& files);
  ~MessageSchema();

  // A field, or an extension by its full name.
  FieldSchema Field(const std::string& name) const;
  // The plain encoding of a message that is text, or that is binary but may be oddly encoded.
  std::string Normalize(const std::string& message, bool is_text) const;

 private:
  struct Types;
  std::unique_ptr<Types> types_;
};

// A tf.Example, from its JSON form.
std::string ExampleFromJson(const std::string& json);

}  // namespace runnel
