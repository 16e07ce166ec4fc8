#include <google/protobuf/text_format.h>

#include "formats/graph_proto.h"
#include "formats/tensor_bytes.h"
#include "formats/tensor_proto.h"
#include "samples.h"

namespace runnel::test {
namespace {

template <class Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

Tensor Decode(const std::string& dtype, int64_t size, const std::string& values) {
  return TensorFromProto(FromText<proto::TensorProto>(
      Cat("dtype: ", dtype, " tensor_shape { dim { size: ", size, " } } ", values)));
}

Tensor Wrapped(const Tensor& inner) { return Tensor::Scalar(DecodeVariant({"test.Box", "label", {inner}})); }

TEST(TensorProto, RoundTrips) {
  for (const Tensor& tensor : SampleTensors())
    EXPECT_TRUE(Identical(ParseTensor(SerializeTensor(tensor)), tensor));
}

TEST(TensorProto, CarriesHandlesAndVariants) {
  const ResourceHandle handle{"/job:a", "box", "w",
                              "Var",    7,     {{DType::kFloat, PartialShape(std::vector<int64_t>{-1, 2})}}};
  const EncodedVariant back =
      ParseTensor(SerializeTensor(Wrapped(Tensor::Scalar(handle)))).scalar<Variant>()->Encode();
  EXPECT_EQ(Cat(back.type_name, " ", back.metadata), "test.Box label");
  const auto& got = back.tensors.at(0).scalar<ResourceHandle>();
  EXPECT_EQ(Cat(got.device, got.container, got.name, got.type_name, got.type_hash, got.contents.at(0).shape),
            "/job:aboxwVar7[?,2]");
}

TEST(TensorProto, ShortListsRepeatTheirLastValue) {
  const std::pair<Tensor, Tensor> cases[] = {
      {Decode("DT_FLOAT", 3, "float_val: [1, 2]"), F32({3}, {1, 2, 2})},
      {Decode("DT_INT64", 2, ""), I64({2}, {0, 0})},
      {Decode("DT_INT32", 1, "int_val: [4, 5]"), I32({1}, {4})},
      {Decode("DT_STRING", 2, "string_val: 'a'"), Strings({2}, {"a", "a"})},
      {Decode("DT_STRING", 2, R"(tensor_content: '\2\1abc' string_val: 'x')"), Strings({2}, {"ab", "c"})},
      {Decode("DT_HALF", 1, "half_val: 15360"), Tensor::Vector<Half>({Half(1)})},
      {Decode("DT_INT8", 2, "int_val: -3"), Tensor::Vector<int8_t>({-3, -3})},
      {Decode("DT_COMPLEX64", 2, "scomplex_val: [1, 2]"),
       F32({4}, {1, 2, 1, 2}).Bitcast(DType::kComplex64, {2})},
  };
  for (const auto& [actual, expected] : cases) EXPECT_TRUE(Identical(actual, expected));
}

TEST(TensorProto, RefusesWhatIsMalformed) {
  EXPECT_TRUE(
      Fails([] { Decode("DT_FLOAT", 9, "tensor_content: 'abcd'"); }, Code::kInvalidArgument, "4 bytes"));
  EXPECT_TRUE(
      Fails([] { Decode("DT_BOOL", 1, "tensor_content: '\\2'"); }, Code::kInvalidArgument, "0 nor 1"));
  EXPECT_TRUE(
      Fails([] { Decode("DT_STRING", 1, "tensor_content: '\\5a'"); }, Code::kInvalidArgument, "5 bytes"));
  EXPECT_TRUE(Fails([] { Decode("DT_STRING", 1LL << 40, "tensor_content: 'a'"); }, Code::kInvalidArgument,
                    "cut short"));
  EXPECT_TRUE(Fails([] { Decode("DT_FLOAT", -1, ""); }, Code::kInvalidArgument, ""));
  EXPECT_EQ(Decode("DT_INT4", 1, "").dtype(), DType::kInt4);
  EXPECT_TRUE(Fails([] { Decode("DT_FLOAT", 1LL << 50, ""); }, Code::kResourceExhausted, ""));
  Tensor nested = F32({}, {1});
  for (int depth = 0; depth <= kMaxVariantDepth; ++depth) nested = Wrapped(nested);
  EXPECT_TRUE(Fails([&] { ParseTensor(SerializeTensor(nested)); }, Code::kInvalidArgument, "nested"));
}

TEST(TensorProto, DamageIsNeverAnInternalError) {
  ForEachDamage(SerializeTensor(Wrapped(Strings({2}, {"ab", "c"}))), 1000, [](const std::string& bytes) {
    EXPECT_NE(Capture([&] { ParseTensor(bytes); }).code(), Code::kInternal);
  });
}

TEST(TensorProto, LargeContentIsTakenOverNotCopied) {
  const Tensor weights = Noise({100, 100}, 1);
  proto::TensorProto message;
  TensorToProto(weights, message);
  const void* const bytes = message.tensor_content().data();
  const Tensor taken = TakeTensorFromProto(message);
  EXPECT_EQ(taken.raw(), bytes);
  EXPECT_TRUE(Identical(taken, weights));
}

TEST(GraphDef, RoundTripsEveryKindOfAttribute) {
  auto message = FromText<proto::GraphDef>(R"(
    node { name: "n" op: "Op" input: ["a:1", "^b"] device: "/cpu:0"
      attr { key: "a" value { i: -1 } } attr { key: "b" value { f: 0.5 } } attr { key: "c" value { b: false } }
      attr { key: "d" value { s: "x" } } attr { key: "e" value { type: DT_FLOAT_REF } }
      attr { key: "f" value { shape { dim { size: -3 } } } } attr { key: "g" value { shape { unknown_rank: true } } }
      attr { key: "h" value { tensor { dtype: DT_UINT8 tensor_shape {} tensor_content: "a" } } }
      attr { key: "i" value { func { name: "f" attr { key: "T" value { placeholder: "U" } } } } }
      attr { key: "j" value { list {} } } attr { key: "k" value { list { type: [DT_BOOL, DT_HALF] } } }
      attr { key: "short" value { tensor { dtype: DT_FLOAT tensor_content: "ab" } } } }
    library { function {
      signature { name: "f" input_arg { name: "x" type_attr: "T" number_attr: "N" } output_arg { name: "y" type: DT_INT32 }
                  attr { name: "N" type: "int" default_value { i: 2 } } is_stateful: true control_output: "effect" }
      node_def { name: "m" op: "NoOp" } ret { key: "y" value: "x" } control_ret { key: "effect" value: "m" } } }
    versions { producer: 27 })");
  const std::string before = message.DebugString();
  const GraphSpec graph = TakeGraphFromProto(message);
  EXPECT_NE(std::get<OpaqueAttr>(*graph.nodes.at(0).attrs.Find("short")).problem.find("2 bytes"),
            std::string::npos);
  proto::GraphDef after;
  GraphToProto(graph, after);
  EXPECT_EQ(after.DebugString(), before);
}

TEST(TensorProto, RepeatsCountAgainstMemory) {
  const auto repeated = [](proto::DataType dtype, int64_t count) {
    proto::TensorProto message;
    message.set_dtype(dtype);
    ShapeToProto(Shape{count}, *message.mutable_tensor_shape());
    return message;
  };
  // Each stands for at least 2^40 bytes.
  std::vector<proto::TensorProto> messages{repeated(proto::DT_STRING, 1 << 18),
                                           repeated(proto::DT_RESOURCE, 1 << 18),
                                           repeated(proto::DT_FLOAT, 1 << 10)};
  messages[0].add_string_val(std::string(1 << 22, 'x'));
  messages[1].add_resource_handle_val()->set_name(std::string(1 << 22, 'x'));
  for (int level = 0; level < 3; ++level) {
    proto::TensorProto outer = repeated(proto::DT_VARIANT, 1 << 10);
    outer.add_variant_val()->set_type_name("test.Box");
    *outer.mutable_variant_val(0)->add_tensors() = messages[2];
    messages[2] = outer;
  }
  for (const proto::TensorProto& message : messages) {
    EXPECT_EQ(Capture([&] { TensorFromProto(message); }).code(), Code::kResourceExhausted) << message.dtype();
  }
}

}  // namespace
}  // namespace runnel::test
