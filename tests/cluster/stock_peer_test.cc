// A worker's side of pulling tensors, from a peer that the test plays.
#include "cluster/rpc/service.h"
#include "cluster/transport/pull_messages.h"
#include "proto/collective.pb.h"
#include "test_worker.h"

namespace runnel::test {
namespace {

// It has the tensor [5], asks for acknowledgements, and accepts every offer though it has no channel.
class Peer {
 public:
  Peer() {
    const auto answer = [this](auto request, const Call& call) {
      TensorReply reply{F32({1}, {5}), true};
      channel::Offer offer;
      if (request.transport_options().UnpackTo(&offer)) {
        ++offers;
        return call->Reply(EncodeTensorReply({.acceptance = offer}));
      }
      answered_id_ = request.request_id();
      const bool is_buffer = std::is_same_v<decltype(request), proto::RecvBufRequest>;
      call->Reply(is_buffer ? EncodeBufferReply(reply, 3) : EncodeTensorReply(reply));
    };
    const auto acknowledge = [this](const Call& call) {
      acknowledged_.set_value(TakeRequest<proto::MarkRecvFinishedRequest>(*call).request_id());
      ReplyEmpty(*call);
    };
    server_.Serve(
        {{Cat(kWorkerService, "RecvTensor"),
          [answer](const Call& call) { answer(TakeRequest<proto::RecvTensorRequest>(*call), call); }},
         {Cat(kWorkerService, "RecvBuf"),
          [answer](const Call& call) { answer(TakeRequest<proto::RecvBufRequest>(*call), call); }},
         {Cat(kWorkerService, "MarkRecvFinished"), acknowledge}},
        {});
  }

  std::string address() const { return Cat("127.0.0.1:", server_.port()); }

  bool IsAcknowledged() {
    std::future<int64_t> id = acknowledged_.get_future();
    return id.wait_for(std::chrono::seconds(30)) == std::future_status::ready && id.get() == answered_id_;
  }

  std::atomic<int> offers{0};

 private:
  std::atomic<int64_t> answered_id_{0};
  std::promise<int64_t> acknowledged_;
  RpcServer server_{"127.0.0.1:0"};
};

TEST(Pulling, WithoutAChannelTheStepTakesTheStockPath) {
  Peer peer;
  const TestWorker named_sender(0);
  TestWorker worker(1, peer.address());
  const std::string graph = worker.Register(worker.Receive("e", named_sender) + worker.Send("back", "e"));
  EXPECT_TRUE(
      TensorsMatch(worker.Run(Cat(graph, "step_id: 1 recv_key: ", worker.Key("back"))), F32({1}, {5}), 0));
  EXPECT_EQ(peer.offers, 1);
  EXPECT_TRUE(peer.IsAcknowledged());
}

TEST(Pulling, ABufferIsAcknowledged) {
  Peer peer;
  TestWorker worker(1, peer.address());
  const std::string graph =
      worker.Register(worker.Node("x", "CollectiveBcastRecv",
                                  Cat(AttrText("T", "type: DT_FLOAT"), AttrText("group_size", "i: 2"),
                                      AttrText("group_key", "i: 4"), AttrText("instance_key", "i: 1"),
                                      AttrText("shape", "shape { dim { size: 1 } }"))) +
                      worker.Send("back", "x"));
  Pending step = worker.Start("RunGraph", Cat(graph, "step_id: 1 recv_key: ", worker.Key("back")));
  const std::string group = "group_key: 4 group_size: 2 device_type: 'CPU' ";
  const std::string device = "'/job:w/replica:0/task:0/device:CPU:0'";
  worker.Call("CompleteGroup", Cat(group, "device_attributes { name: ", device, " incarnation: 1 }"));
  worker.Call("CompleteInstance",
              Cat(group, "instance_key: 1 type: 1 data_type: DT_FLOAT shape { dim { size: 1 } } ",
                  "is_source: true device: ", device));
  proto::RunGraphResponse response;
  step.Get(response);
  EXPECT_EQ(response.recv(0).tensor().tensor_content(), std::string("\0\0\xa0\x40", 4));
  EXPECT_EQ(peer.offers, 0);
  EXPECT_TRUE(peer.IsAcknowledged());
}

}  // namespace
}  // namespace runnel::test
