#include "formats/message_schema.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/descriptor_database.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wire_format.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "formats/tensor_proto.h"
#include "proto/example.pb.h"

namespace runnel {
namespace {

using google::protobuf::FieldDescriptor;

Tensor DefaultOfField(const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return Tensor::Scalar(field.default_value_int32());
    case FieldDescriptor::CPPTYPE_INT64:
      return Tensor::Scalar(field.default_value_int64());
    case FieldDescriptor::CPPTYPE_UINT32:
      return Tensor::Scalar(field.default_value_uint32());
    case FieldDescriptor::CPPTYPE_UINT64:
      return Tensor::Scalar(field.default_value_uint64());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return Tensor::Scalar(field.default_value_double());
    case FieldDescriptor::CPPTYPE_FLOAT:
      return Tensor::Scalar(field.default_value_float());
    case FieldDescriptor::CPPTYPE_BOOL:
      return Tensor::Scalar(field.default_value_bool());
    case FieldDescriptor::CPPTYPE_ENUM:
      return Tensor::Scalar<int32_t>(field.default_value_enum()->number());
    case FieldDescriptor::CPPTYPE_STRING:
      return Tensor::Scalar(field.default_value_string());
    default:
      return Tensor::Scalar(std::string());
  }
}

// Null if the object lacks it.
const nlohmann::json& OnlyMember(const nlohmann::json& object, const std::string& name) {
  static const nlohmann::json kNull;
  Require(object.is_null() || (object.is_object() && object.size() == object.count(name)),
          "Error while parsing JSON: expected an object with only '", name, "' in it");
  return object.contains(name) ? object[name] : kNull;
}

}  // namespace

struct MessageSchema::Types {
  google::protobuf::SimpleDescriptorDatabase database;
  google::protobuf::DescriptorPool pool{&database};
  google::protobuf::DynamicMessageFactory factory;
  const google::protobuf::Descriptor* message = nullptr;
};

MessageSchema::MessageSchema(const std::string& type, const std::string& source, const FileAccess& files)
    : types_(std::make_unique<Types>()) {
  constexpr std::string_view kInline = "bytes://";
  constexpr std::string_view kStockPackage = "tensorflow.";
  if (source == "local://") {
    types_->message = google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(
        type.starts_with(kStockPackage) ? "runnel.proto." + type.substr(kStockPackage.size()) : type);
  } else {
    google::protobuf::FileDescriptorSet set;
    const bool is_inline = source.starts_with(kInline);
    Require(ParseBytes(is_inline ? source.substr(kInline.size()) : ReadFile(files.Check(source)), set),
            "descriptor_source is no FileDescriptorSet; make one with protoc --descriptor_set_out");
    for (const auto& file : set.file()) types_->database.Add(file);
    types_->message = types_->pool.FindMessageTypeByName(type);
  }
  Require(types_->message != nullptr, "No descriptor found for message type ", type,
          "; give descriptor_source a FileDescriptorSet with it and all that it imports");
}

MessageSchema::~MessageSchema() = default;

FieldSchema MessageSchema::Field(const std::string& name) const {
  const google::protobuf::Descriptor& message = *types_->message;
  const FieldDescriptor* field = message.FindFieldByName(name);
  if (field == nullptr) field = message.file()->pool()->FindExtensionByName(name);
  Require(field != nullptr && field->containing_type() == &message, "Unknown field: ", name,
          " in message type ", message.name());
  Tensor default_value = DefaultOfField(*field);
  return {name,
          static_cast<uint32_t>(field->number()),
          static_cast<WireType>(google::protobuf::internal::WireFormat::WireTypeForFieldType(field->type())),
          default_value.dtype(),
          field->type() == FieldDescriptor::TYPE_SINT32 || field->type() == FieldDescriptor::TYPE_SINT64,
          field->is_repeated(),
          field->is_packed(),
          default_value};
}

std::string MessageSchema::Normalize(const std::string& message, bool is_text) const {
  constexpr int kDeepest = 100;
  const std::unique_ptr<google::protobuf::Message> parsed(
      types_->factory.GetPrototype(types_->message)->New());
  google::protobuf::TextFormat::Parser parser;
  parser.SetRecursionLimit(kDeepest);
  if (!(is_text ? parser.ParseFromString(message, parsed.get()) : ParseBytes(message, *parsed)))
    throw DataLoss("Unable to parse ", is_text ? "text" : "binary", " protobuf as ", types_->message->name());
  return parsed->SerializeAsString();
}

// Runnel's schema has a list of entries where JSON has a map, so protobuf reads only the features.
std::string ExampleFromJson(const std::string& json) {
  constexpr int kDeepest = 16;
  const auto limit_depth = [](int depth, nlohmann::json::parse_event_t /*event*/, nlohmann::json& /*value*/) {
    Require(depth <= kDeepest, "Error while parsing JSON: it nests more deeply than a tf.Example can");
    return true;
  };
  const nlohmann::json parsed = nlohmann::json::parse(json, limit_depth, false);
  Require(parsed.is_object(), "Error while parsing JSON: the text is no JSON object");
  proto::Example example;
  const nlohmann::json& features = OnlyMember(parsed, "features");
  if (!features.is_null()) example.mutable_features();
  const nlohmann::json& map = OnlyMember(features, "feature");
  Require(map.is_null() || map.is_object(), "Error while parsing JSON: 'feature' must be an object");
  for (const auto& [key, value] : map.items()) {
    proto::Features::Entry& entry = *example.mutable_features()->add_feature();
    entry.set_key(key);
    const auto status = google::protobuf::util::JsonStringToMessage(value.dump(), entry.mutable_value());
    Require(status.ok(), "Error while parsing JSON: feature '", key, "': ", status.message().ToString());
  }
  return example.SerializeAsString();
}

}  // namespace runnel
