// Ops that take any protobuf message apart into tensors, and put one together.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/memory_limit.h"
#include "formats/message_schema.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// A tensor may be wider than its field, and signed where that is not.
bool HoldsField(DType tensor, DType field) {
  using enum DType;
  if (tensor == field) return true;
  if (field == kUInt32) return tensor == kUInt64 || tensor == kInt32 || tensor == kInt64;
  return (field == kFloat && tensor == kDouble) ||
         ((field == kInt32 || field == kUInt64) && tensor == kInt64);
}

std::vector<FieldSchema> FieldsOf(const MessageSchema& schema, const Attrs& attrs, std::string_view types) {
  const std::vector<std::string>& names = attrs.Strings("field_names");
  Require(names.size() == attrs.TypeList(types).size(), "field_names and ", types,
          " must have the same length");
  std::vector<FieldSchema> fields;
  for (const std::string& name : names) {
    const DType dtype = attrs.TypeList(types)[fields.size()];
    const FieldSchema& field = fields.emplace_back(schema.Field(name));
    Require(HoldsField(dtype, field.dtype), "Unexpected output type or incompatible type for field ", name,
            ": ", dtype, " cannot hold ", field.dtype);
  }
  return fields;
}

MessageSchema SchemaOf(const KernelSetup& setup) {
  return {setup.attrs.String("message_type"), setup.attrs.String("descriptor_source"), setup.device.files};
}

class DecodeProto : public Kernel {
 public:
  explicit DecodeProto(const KernelSetup& setup)
      : schema_(SchemaOf(setup)),
        fields_(FieldsOf(schema_, setup.attrs, "output_types")),
        is_text_(setup.attrs.Choice("message_format", {"binary", "text"}) == 1),
        normalizes_(is_text_ || setup.attrs.Bool("sanitize")) {}

  void Run(KernelContext& c) const override {
    std::span<const std::string> messages = c.input(0).span<std::string>();
    std::vector<std::string> normalized;
    if (normalizes_) {
      for (const std::string& message : messages) normalized.push_back(schema_.Normalize(message, is_text_));
      messages = normalized;
    }
    Shape shape = c.input(0).shape();
    shape.Append(std::ssize(fields_));
    int32_t* sizes = c.Allocate(0, shape).mutable_data<int32_t>();
    for (size_t index = 0; index < fields_.size(); ++index) {
      const FieldSchema& field = fields_[index];
      CountedVector<WireField> values;
      int32_t longest = 1;
      for (size_t row = 0; row < messages.size(); ++row)
        longest =
            std::max(longest, sizes[row * fields_.size() + index] = Collect(messages[row], field, values));
      Shape padded = c.input(0).shape();
      padded.Append(longest);
      Tensor column(field.dtype, padded);
      FillWith(field.default_value, column);
      const WireField* value = values.data();
      for (size_t row = 0; row < messages.size(); ++row) {
        for (int32_t at = 0; at < sizes[row * fields_.size() + index]; ++at)
          Store(*value++, field, column, static_cast<int64_t>(row) * longest + at);
      }
      c.SetOutput(1 + static_cast<int>(index), CastTo(c.output_dtype(1 + static_cast<int>(index)), column));
    }
  }

 private:
  // Returns how many values the message has.
  static int32_t Collect(std::string_view message, const FieldSchema& field,
                         CountedVector<WireField>& values) {
    const size_t before = values.size();
    const auto add = [&](const WireField& value) {
      field.is_repeated || values.size() == before ? values.push_back(value) : void(values.back() = value);
    };
    try {
      while (!message.empty()) {
        WireField found = TakeWireField(message);
        if (found.number != field.number) continue;
        if (found.type == field.wire_type) {
          add(found);
        } else if (found.type == WireType::kSized && field.dtype != DType::kString) {
          while (!found.bytes.empty()) add({.value = TakeWireNumber(found.bytes, field.wire_type)});
        }
      }
    } catch (const Error& error) {
      if (error.code() != Code::kInvalidArgument) throw;
      throw DataLoss("Unable to parse binary protobuf: ", error.what());
    }
    return static_cast<int32_t>(values.size() - before);
  }

  static void Store(const WireField& value, const FieldSchema& field, Tensor& column, int64_t at) {
    if (field.dtype == DType::kString) return void(column.mutable_data<std::string>()[at] = value.bytes);
    const size_t size = PlainSize(field.dtype);
    uint64_t bits = size == 4 ? static_cast<uint32_t>(value.value) : value.value;
    if (field.is_zigzag) bits = (bits >> 1) ^ -(bits & 1);
    if (field.dtype == DType::kBool) bits = bits != 0 ? 1 : 0;
    std::memcpy(static_cast<char*>(column.mutable_raw()) + at * size, &bits, size);
  }

  MessageSchema schema_;
  std::vector<FieldSchema> fields_;
  bool is_text_;
  bool normalizes_;
};

class EncodeProto : public Kernel {
 public:
  explicit EncodeProto(const KernelSetup& setup)
      : fields_(FieldsOf(SchemaOf(setup), setup.attrs, "Tinput_types")), order_(fields_.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](int index) { return fields_[index].number; });
  }

  void Run(KernelContext& c) const override {
    const Shape& counts = c.input(0).shape();
    Require(counts.rank() > 0 && counts.back() == std::ssize(fields_),
            "sizes should be batch_size + [len(field_names)], but has shape ", counts);
    const Shape batch = counts.Sub(0, counts.rank() - 1);
    const std::span<std::string> messages = c.Allocate(0, batch).mutable_span<std::string>();
    for (const int index : order_) {
      const FieldSchema& field = fields_[index];
      const Tensor& given = c.input(1 + index);
      Require(given.rank() == counts.rank() && given.shape().Sub(0, batch.rank()) == batch,
              "Values must match up to the last dimension, but field ", field.name, " is ", given);
      const Tensor values = CastTo(field.dtype, given);
      const int64_t room = given.shape().back();
      for (int64_t row = 0; row < batch.elements(); ++row) {
        const int32_t count = c.input(0).data<int32_t>()[row * counts.back() + index];
        Require(count <= room, "Size to write must not be larger than value tensor; but saw: ", count, " > ",
                room);
        Append(field, values, row * room, count, messages[row]);
      }
    }
  }

 private:
  static uint64_t BitsOf(const FieldSchema& field, const Tensor& values, int64_t at) {
    const size_t size = PlainSize(field.dtype);
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(values.raw()) + at * size, size);
    if (field.dtype == DType::kInt32) bits = static_cast<int32_t>(bits);
    return field.is_zigzag ? (bits << 1) ^ -(bits >> 63) : bits;
  }

  static void Append(const FieldSchema& field, const Tensor& values, int64_t first, int64_t count,
                     std::string& message) {
    std::string packed;
    for (int64_t at = first; at < first + count; ++at) {
      if (field.dtype == DType::kString) {
        AppendWireField(message, {field.number, field.wire_type, 0, values.data<std::string>()[at]});
      } else if (field.is_packed) {
        AppendWireNumber(packed, field.wire_type, BitsOf(field, values, at));
      } else {
        AppendWireField(message, {field.number, field.wire_type, BitsOf(field, values, at)});
      }
    }
    if (!packed.empty()) AppendWireField(message, {field.number, WireType::kSized, 0, packed});
  }

  std::vector<FieldSchema> fields_;
  // By their numbers.
  std::vector<int> order_;
};

void DecodeJsonExample(KernelContext& c) {
  std::ranges::transform(c.input(0).span<std::string>(),
                         c.Allocate(0, c.input(0).shape()).mutable_data<std::string>(), ExampleFromJson);
}

}  // namespace

void AddMessageOps(OpRegistry& ops) {
  constexpr std::string_view kSchema =
      "message_type: string, field_names: list(string), descriptor_source: string = 'local://', ";
  ops.Add<DecodeProto>(
      Cat("DecodeProtoV2(bytes: string) -> (sizes: int32, values: output_types) where ", kSchema,
          "output_types: list(type), message_format: string = 'binary', sanitize: bool = false => {a ?}"));
  ops.Add<EncodeProto>(Cat("EncodeProto(sizes: int32, values: Tinput_types) -> (bytes: string) where ",
                           kSchema, "Tinput_types: list(type) => {...}"));
  ops.Add("DecodeJSONExample(json_examples: string) -> (binary_examples: string) => {a}", DecodeJsonExample);
}

}  // namespace runnel
