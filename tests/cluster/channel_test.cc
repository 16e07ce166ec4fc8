#include <grpcpp/completion_queue.h>

#include "cluster/transport/channel/inbox.h"
#include "cluster/transport/channel/negotiation.h"
#include "cluster/transport/channel/outbox.h"
#include "cluster/transport/rpc_message.h"
#include "formats/tensor_bytes.h"
#include "support/dice.h"
#include "test_worker.h"

namespace runnel::test {
namespace {

struct Collector : Inbox::Reader {
  Tensor PlaceFor(const channel::Head& /*head*/, uint64_t bytes) override {
    Require(bytes < 1 << 23, "too large");
    return {DType::kUInt8, {static_cast<int64_t>(bytes)}};
  }
  void OnMessage(const channel::Head& head, Tensor body) override {
    order.push_back(head.id());
    bodies[head.id()] = PlainBytes(body);
  }

  std::vector<uint64_t> order;
  std::map<uint64_t, std::string> bodies;
};

channel::Head Numbered(uint64_t id) {
  channel::Head head;
  head.set_id(id);
  return head;
}

std::string TakeBytes(Outbox& outbox, size_t frame_bytes) {
  std::string bytes;
  for (const grpc::Slice& slice : outbox.TakeFrame(frame_bytes)) bytes += ViewOf(slice);
  return bytes;
}

TEST(ChannelRecords, SurviveAnySplitting) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    Outbox outbox;
    std::map<uint64_t, std::string> sent;
    std::string wire;
    for (uint64_t id = 0; id < 30; ++id) {
      const int64_t size = dice.OneIn(30) ? 1'100'000 : dice.Pick({0, 1, 500, 16'384, 16'385, 70'000});
      std::string& body = sent[id] = std::string(size, static_cast<char>(id));
      for (int64_t at = 0; at < size; at += 97) body[at] = static_cast<char>(at);
      const int64_t cut = dice.Between(0, size);
      outbox.Add(Numbered(id), {grpc::Slice(body.substr(0, cut)), grpc::Slice(body.substr(cut))});
      if (dice.OneIn(3)) wire += TakeBytes(outbox, dice.Between(1, 100'000));
    }
    while (!outbox.empty()) wire += TakeBytes(outbox, dice.Between(1, 100'000));
    Collector collector;
    Inbox inbox(collector);
    for (size_t at = 0, count = 0; at < wire.size(); at += count) {
      count = dice.Between(1, dice.Pick({3, 40, 50'000}));
      inbox.Consume(std::string_view(wire).substr(at, count));
    }
    ASSERT_TRUE(collector.bodies == sent) << "seed " << seed;
    EXPECT_FALSE(inbox.IsWithinMessage());
  }
}

TEST(ChannelRecords, SmallMessagesShareAFrameAndPassLargeOnes) {
  Outbox outbox;
  Collector collector;
  Inbox inbox(collector);
  outbox.Add(Numbered(1), {grpc::Slice(std::string(4 << 20, 'x'))});
  outbox.AddLast(Numbered(2));
  inbox.Consume(TakeBytes(outbox, 1 << 16));
  outbox.Add(Numbered(3), {grpc::Slice(std::string(1 << 17, 'y'))});
  outbox.Add(Numbered(4), {grpc::Slice("a")});
  outbox.Add(Numbered(5), {grpc::Slice("b")});
  inbox.Consume(TakeBytes(outbox, 1 << 16));
  EXPECT_EQ(collector.order, (std::vector<uint64_t>{4, 5}));
  while (!outbox.empty()) inbox.Consume(TakeBytes(outbox, 1 << 16));
  EXPECT_EQ(collector.order, (std::vector<uint64_t>{4, 5, 3, 1, 2}));
}

TEST(ChannelRecords, DamageIsRefusedOrChangesNoSize) {
  Outbox outbox;
  outbox.Add(Numbered(1), {grpc::Slice("abc")});
  outbox.Add(Numbered(2), {grpc::Slice(std::string(20'000, '\1'))});
  const std::string sound = TakeBytes(outbox, 1 << 20);
  Dice dice(3);
  int refusals = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string wire = sound;
    wire[dice.Between(0, 54)] = static_cast<char>(dice.Between(0, 255));
    Collector collector;
    const Status status = Capture([&] { Inbox(collector).Consume(wire); });
    ASSERT_TRUE(status.ok() || status.code() == Code::kInvalidArgument) << status;
    for (const auto& entry : collector.bodies) ASSERT_LT(entry.second.size(), wire.size());
    refusals += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refusals, 1000);
}

TEST(ChannelOffers, TakeTheBestCarrierThatBothAllow) {
  const struct {
    ChannelOptions caller;
    ChannelOptions callee;
    bool is_on_same_host;
    channel::Carrier expected;
  } rows[] = {
      {{}, {}, true, channel::SHARED_MEMORY},
      {{}, {}, false, channel::STREAM},
      {{false}, {}, true, channel::STREAM},
      {{}, {false}, true, channel::STREAM},
      {{true, true}, {}, false, channel::STREAM},
      {{}, {true, true}, false, channel::STREAM},
      {{true, true}, {true, true}, false, channel::UCX},
  };
  for (const auto& row : rows) {
    const auto answer = AnswerOffer(row.callee, MakeOffer(row.caller), row.is_on_same_host);
    EXPECT_EQ(answer.value_or(channel::Offer()).carriers().at(0), row.expected);
  }
  EXPECT_FALSE(AnswerOffer({}, {}, true).has_value());
}

TEST(HostNotes, AreReadOnlyForTheirChallenge) {
  const HostNote note(7, "address");
  EXPECT_EQ(HostNote::Read(getpid(), note.file(), 7), "address");
  EXPECT_TRUE(Fails([&] { HostNote::Read(getpid(), note.file(), 8); }, Code::kPermissionDenied, "this host"));
  EXPECT_TRUE(
      Fails([&] { HostNote::Read(getpid(), STDERR_FILENO, 7); }, Code::kPermissionDenied, "this host"));
}

// Opens a channel on the stream, sends `frame`, and waits for the server to hang up.
void SendUntilClosed(const std::string& address, const std::string& frame) {
  EventLoop loop(std::make_unique<grpc::CompletionQueue>());
  RpcClient client(loop, std::chrono::seconds(60));
  channel::Greeting greeting;
  *greeting.mutable_offer() = MakeOffer({false});
  std::promise<void> closed;
  client.OpenStream(address, std::string(kOpenChannelMethod), nullptr,
                    [&](const std::shared_ptr<RpcStream>& stream) {
                      stream->Write(EncodeMessage(greeting), [&, stream] {
                        stream->Write(EncodeMessage(greeting),
                                      [&, stream] { stream->Write(BufferOf(grpc::Slice(frame)), [] {}); });
                      });
                      stream->Read([](grpc::ByteBuffer&) {}, [&](const Status&) { closed.set_value(); });
                    });
  EXPECT_EQ(closed.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
}

TEST(Channel, AMalformedFrameClosesThatChannelOnly) {
  TestWorker sender(0);
  TestWorker receiver(1, sender.server->address());
  const std::string sends = sender.Register(sender.Constant("c", 5) + sender.Send("e", "c"));
  const std::string receives = receiver.Register(receiver.Receive("e", sender) + receiver.Send("back", "e"));
  const auto step = [&](int id) {
    sender.Run(Cat(sends, "step_id: ", id));
    return receiver.Run(Cat(receives, "step_id: ", id, " recv_key: ", receiver.Key("back"))).scalar<float>();
  };
  EXPECT_EQ(step(1), 5);
  std::vector<std::string> frames{std::string(64, '\xff')};
  for (const channel::Head::Kind kind : {channel::Head::CALL, channel::Head::TENSOR}) {
    channel::Head head;
    head.set_kind(kind);
    Outbox outbox;
    outbox.Add(head, {});
    frames.push_back(TakeBytes(outbox, 100));
  }
  for (const std::string& frame : frames) SendUntilClosed(sender.server->address(), frame);
  EXPECT_EQ(step(2), 5);
}

}  // namespace
}  // namespace runnel::test
