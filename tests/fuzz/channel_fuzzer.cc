// The first byte says how the carrier cuts the rest up, which must make no difference.
#include "cluster/transport/channel/inbox.h"
#include "cluster/transport/channel/outbox.h"
#include "cluster/transport/channel/tensor_message.h"
#include "formats/tensor_bytes.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {
namespace {

struct Transcript : Inbox::Reader {
  Tensor PlaceFor(const channel::Head& head, uint64_t bytes) override {
    return PlaceForTensor(head, bytes, {});
  }

  void OnMessage(const channel::Head& head, Tensor body) override {
    text += head.SerializeAsString();
    if (body.has_value()) text += PlainBytes(body);
    const Tensor value = UnpackTensor(head, std::move(body));
    text += Cat(value, ChargeFor(value), LoopEdgeOfKey(head.name()));
  }

  std::string text;
};

std::pair<std::string, Status> Receive(std::string_view bytes, size_t step) {
  Transcript transcript;
  Inbox inbox(transcript);
  Status status = Capture([&] {
    for (size_t at = 0; at < bytes.size(); at += step) inbox.Consume(bytes.substr(at, step));
  });
  return {std::move(transcript.text), std::move(status)};
}

std::string Sent(const std::vector<Tensor>& values) {
  Outbox outbox;
  for (const Tensor& value : values) {
    channel::Head head;
    head.set_kind(channel::Head::TENSOR);
    head.set_name("from;1;to;edge;1:2");
    Slices body = PackTensor(value, head);
    outbox.Add(head, std::move(body));
  }
  std::string bytes = "\x07";
  while (!outbox.empty()) {
    for (const grpc::Slice& slice : outbox.TakeFrame(6000)) bytes += ViewOf(slice);
  }
  return bytes;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds{Sent(SeedTensors()), Sent({Tensor::Zeros(DType::kFloat, {4100}), Tensor()})};
  for (const Tensor& tensor : SeedTensors()) seeds.push_back(Sent({tensor}));
  return seeds;
}

void Try(std::string_view input) {
  const size_t step = TakeChoice(input) + 1;
  const auto whole = Receive(input, input.size());
  Expect(Receive(input, step) == whole, "the messages are the same however their bytes are cut");
  ThrowIfError(whole.second);
}

}  // namespace runnel::fuzz
