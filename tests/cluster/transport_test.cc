#include <google/protobuf/unknown_field_set.h>

#include <random>

#include "cluster/transport/cluster.h"
#include "cluster/transport/pull_messages.h"
#include "cluster/transport/rpc_message.h"
#include "cluster/transport/rpc_status.h"
#include "formats/tensor_proto.h"
#include "graph/limits.h"
#include "proto/worker.pb.h"
#include "runtime/rendezvous_key.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

std::string Flatten(const grpc::ByteBuffer& bytes) {
  grpc::Slice whole;
  EXPECT_TRUE(bytes.DumpToSingleSlice(&whole).ok());
  return {whole.begin(), whole.end()};
}

// As the network delivers a message: in pieces of any size.
TensorReply DecodeInPieces(const std::string& bytes, std::mt19937& random) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slices.back().size()) {
    slices.emplace_back(bytes.substr(at, 1 + random() % (2 << random() % 12)));
  }
  grpc::ByteBuffer buffer(slices.data(), slices.size());
  return DecodeTensorReply(buffer);
}

TEST(TensorReply, AgreesWithTheGeneratedMessage) {
  std::mt19937 random(1);
  for (const Tensor& value : {F32({}, {5}), Noise({0, 4}, 1), Noise({100, 70}, 2), Bools({2}, {true, false}),
                              Strings({2}, {"a", ""}), Noise(Shape(std::vector<int64_t>(254, 1)), 3)}) {
    const std::string encoded = Flatten(EncodeTensorReply({value, true}));
    proto::RecvTensorResponse message;
    ASSERT_TRUE(message.ParseFromString(encoded));
    EXPECT_TRUE(TensorsMatch(TensorFromProto(message.tensor()), value, 0));
    // Protobuf itself writes the fields in another order.
    for (const std::string& bytes : {encoded, message.SerializeAsString()}) {
      const TensorReply reply = DecodeInPieces(bytes, random);
      EXPECT_TRUE(TensorsMatch(reply.value, value, 0));
      EXPECT_TRUE(reply.require_ack);
    }
  }
  EXPECT_FALSE(DecodeInPieces(Flatten(EncodeTensorReply({})), random).value.has_value());
}

TEST(TensorReply, PointsAtTheTensor) {
  const Tensor value = Noise({100, 70}, 1);
  std::vector<grpc::Slice> slices;
  ASSERT_TRUE(EncodeTensorReply({value}).Dump(&slices).ok());
  EXPECT_EQ(slices.back().begin(), value.raw());
  EXPECT_FALSE(value.IsExclusive());
  slices.clear();
  EXPECT_TRUE(value.IsExclusive());
}

TEST(TensorReply, ADamagedHeadDecodesAsProtobufWouldOrNotAtAll) {
  std::mt19937 random(2);
  const std::string sound = Flatten(EncodeTensorReply({Noise({40, 40}, 1)}));
  for (int i = 0; i < 2000; ++i) {
    std::string bytes = sound;
    bytes[random() % 32] = static_cast<char>(random());
    TensorReply reply;
    if (!Capture([&] { reply = DecodeInPieces(bytes, random); }).ok()) continue;
    proto::RecvTensorResponse message;
    ASSERT_TRUE(message.ParseFromString(bytes));
    ASSERT_EQ(reply.value.has_value(), !message.is_dead());
    ASSERT_TRUE(message.is_dead() || TensorsMatch(reply.value, TensorFromProto(message.tensor()), 0));
  }
}

TEST(FeedsAndFetches, AgreeWithTheGeneratedMessageAndShareLargeTensors) {
  const std::vector<NamedTensor> sent{
      {"a", Noise({100, 70}, 1)}, {"", Strings({2}, {"x", ""})}, {"c", F32({}, {5})}};
  proto::RunGraphRequest head;
  head.set_step_id(7);
  MessageWriter writer(head);
  for (const auto& [name, value] : sent)
    writer.AddTensor(proto::RunGraphRequest::kSendFieldNumber, name, value);
  const grpc::ByteBuffer written = writer.Finish();
  const Slices slices = SlicesOf(written);
  EXPECT_EQ(std::count_if(slices.begin(), slices.end(),
                          [&](const auto& slice) { return slice.begin() == sent[0].value.raw(); }),
            1);
  proto::RunGraphRequest generated;
  ASSERT_TRUE(generated.ParseFromString(Flatten(written)));

  for (grpc::ByteBuffer bytes : {written, EncodeMessage(generated)}) {
    proto::RunGraphRequest rest;
    const std::vector<NamedTensor> received =
        ReceivedTensors(bytes, rest, proto::RunGraphRequest::kSendFieldNumber, ReceivedTensors::kNamed)
            .Take("feed");
    EXPECT_EQ(rest.SerializeAsString(), head.SerializeAsString());
    ASSERT_EQ(received.size(), sent.size());
    for (size_t index = 0; index < sent.size(); ++index) {
      EXPECT_EQ(received[index].name, sent[index].name);
      EXPECT_TRUE(TensorsMatch(received[index].value, sent[index].value, 0));
    }
  }
}

TEST(DecodeMessage, CountsNodesWithoutParsingThem) {
  const auto field = [](int number, const std::string& content) {
    google::protobuf::UnknownFieldSet fields;
    fields.AddLengthDelimited(number, content);
    std::string bytes;
    fields.SerializeToString(&bytes);
    return bytes;
  };
  proto::RegisterGraphRequest request;
  const auto decode = [&](const std::string& graph) {
    const grpc::Slice slice(field(proto::RegisterGraphRequest::kGraphDefFieldNumber, graph));
    grpc::ByteBuffer bytes(&slice, 1);
    DecodeMessage(bytes, request);
  };
  const auto too_many = [&](int number) {
    std::string nodes = field(number, "");
    while (nodes.size() <= 2 * kMostNodes) nodes += nodes;
    return nodes;
  };
  const std::string function = too_many(proto::FunctionDef::kNodeDefFieldNumber);
  const std::string library = field(proto::FunctionDefLibrary::kFunctionFieldNumber, function);
  for (const std::string& graph :
       {too_many(proto::GraphDef::kNodeFieldNumber), field(proto::GraphDef::kLibraryFieldNumber, library)}) {
    EXPECT_TRUE(Fails([&] { decode(graph); }, Code::kResourceExhausted, "8388608 nodes"));
    EXPECT_FALSE(request.has_graph_def());
  }
  const std::string large = field(proto::GraphDef::kNodeFieldNumber,
                                  field(proto::NodeDef::kNameFieldNumber, std::string(function.size(), 'n')));
  decode(large);
  EXPECT_EQ(request.graph_def().node(0).name().size(), function.size());
  EXPECT_TRUE(
      Fails([&] { decode(large.substr(0, large.size() - 1)); }, Code::kInvalidArgument, "not a valid"));
}

TEST(RpcStatus, MessagesAreShortAndValidText) {
  EXPECT_EQ(WireMessage(absl::InternalError("n\xc3\xa9\xff")), "né?");
  EXPECT_LT(WireMessage(absl::InternalError(std::string(100'000, 'x'))).size(), 3000);
}

TEST(RendezvousKeys, ParseIsTheInverse) {
  const std::string key = "/job:a/cpu:0;fd572fa569d8ecba;/job:b/cpu:0;x:0;16315961604705615773:3";
  const ParsedKey parsed = ParseRendezvousKey(key);
  EXPECT_EQ(RendezvousKey(parsed.edge, parsed.position), key);
  for (size_t length = 0; length < key.size(); ++length) {
    EXPECT_TRUE(Fails([&] { ParseRendezvousKey(key.substr(0, length)); }, Code::kInvalidArgument, "key"));
  }
}

TEST(Clusters, FlagsAndTfConfigAgree) {
  const Cluster clusters[] = {
      Cluster::FromFlags({"ps=a:1", "worker=b:2,[::1]:3"}, "worker", 1),
      Cluster::FromFlags({"ps=a:1, worker=b:2", "worker=[::1]:3"}, "worker", 1),
      Cluster::FromTfConfig(R"({"cluster": {"ps": ["a:1"], "worker": {"0": "b:2", "1": "[::1]:3"}},
                                "task": {"type": "worker", "index": 1}, "environment": "cloud"})"),
  };
  for (const Cluster& cluster : clusters) {
    EXPECT_EQ(cluster.addresses, clusters[0].addresses);
    EXPECT_EQ(cluster.AddressOf(cluster.task()), "[::1]:3");
  }
  EXPECT_TRUE(Cluster::FromTfConfig("{}").addresses.empty());
}

TEST(Clusters, MistakesAreNamed) {
  const std::pair<const char*, const char*> configs[] = {
      {"{'cluster': ", "not a JSON object"},
      {R"({"cluster": {"w": "a:1"}})", "list of addresses"},
      {R"({"cluster": {"w": ["a"]}})", "write HOST:PORT"},
      {R"({"cluster": {"w": ["unix:/a:1"]}})", "write HOST:PORT"},
      {R"({"cluster": {"w/x": ["a:1"]}})", "not a job name"},
      {R"({"cluster": {"w": ["a:1"]}})", "which task"},
      {R"({"cluster": {"w": ["a:1"]}, "task": {"type": "w", "index": 1}})",
       "no task /job:w/replica:0/task:1"},
  };
  for (const auto& row : configs) {
    EXPECT_TRUE(Fails([&] { Cluster::FromTfConfig(row.first); }, Code::kInvalidArgument, row.second));
  }
  EXPECT_TRUE(Fails([] { Cluster::FromFlags({"a:1"}, "", 0); }, Code::kInvalidArgument, "names no job"));
  EXPECT_TRUE(Fails([] { Cluster::FromFlags({"p=a:1,w=a:2"}, "", 0); }, Code::kInvalidArgument, "--job"));
}

}  // namespace
}  // namespace runnel::test
