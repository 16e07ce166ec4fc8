// The worker service's collective methods and channel offers, called directly.
#include "cluster/transport/channel/negotiation.h"
#include "proto/collective.pb.h"
#include "test_worker.h"

namespace runnel::test {
namespace {

constexpr char kOwnDevice[] = "/job:w/replica:0/task:0/device:CPU:0";
constexpr char kOtherDevice[] = "/job:w/replica:0/task:1/device:CPU:0";

std::string Joining(const std::string& device, int size, int incarnation = 1) {
  return Cat("group_key: 4 group_size: ", size, " device_type: 'CPU' device_attributes { name: '", device,
             "' incarnation: ", incarnation, " }");
}

std::string Instance(const std::string& device, int type, int size, bool is_source = false) {
  return Cat("group_key: 4 group_size: 2 device_type: 'CPU' instance_key: ", 10 + type, " type: ", type,
             " data_type: DT_FLOAT shape { dim { size: ", size, " } } device: '", device,
             "' is_source: ", is_source ? 1 : 0);
}

TEST(CompleteGroup, SortsTasksAsTextAndDevicesByNumber) {
  TestWorker leader;
  const std::vector<std::string> ranked{
      "/job:w/replica:0/task:1/device:CPU:9", "/job:w/replica:0/task:1/device:CPU:10",
      "/job:w/replica:0/task:10/device:CPU:0", "/job:w/replica:0/task:2/device:CPU:0"};
  std::vector<Pending> calls;
  for (const int index : {3, 1, 2, 0})
    calls.push_back(leader.Start("CompleteGroup", Joining(ranked[index], 4)));
  for (Pending& call : calls) {
    proto::CompleteGroupResponse response;
    call.Get(response);
    EXPECT_EQ(
        std::tuple(response.group_key(), response.group_size(), response.num_tasks(), response.device_type()),
        std::tuple(4, 4, 3, "CPU"));
    for (int rank = 0; rank < 4; ++rank) EXPECT_EQ(response.device_attributes(rank).name(), ranked[rank]);
  }
  EXPECT_TRUE(
      Fails([&] { leader.Call("CompleteGroup", Joining(ranked[0], 3)); }, Code::kInternal, "has size 4"));
  EXPECT_TRUE(
      Fails([&] { leader.Call("CompleteGroup", Joining(kOwnDevice, 4)); }, Code::kInternal, "already has"));
  proto::CompleteGroupResponse after_restart;
  leader.Start("CompleteGroup", Joining(ranked[2], 4, 77)).Get(after_restart);
  EXPECT_EQ(after_restart.device_attributes(2).incarnation(), 77);
}

TEST(CompleteInstance, FindsTheSourceAndNamesAMismatch) {
  TestWorker leader;
  EXPECT_TRUE(Fails([&] { leader.Call("CompleteInstance", Instance(kOwnDevice, 0, 3)); },
                    Code::kFailedPrecondition, "not complete"));
  Pending first = leader.Start("CompleteGroup", Joining(kOwnDevice, 2));
  leader.Call("CompleteGroup", Joining(kOtherDevice, 2));
  first.Get();

  proto::CompleteInstanceResponse response;
  leader.Start("CompleteInstance", Instance(kOwnDevice, 0, 3)).Get(response);
  EXPECT_EQ(std::pair(response.instance_key(), response.source_rank()), std::pair(10, -1));
  leader.Call("CompleteInstance", Instance(kOtherDevice, 0, 5) + " step_id: 9");
  EXPECT_TRUE(Fails([&] { leader.Call("CompleteInstance", Instance(kOtherDevice, 0, 5)); },
                    Code::kInvalidArgument, kOtherDevice));
  leader.Call("CompleteInstance", Instance(kOtherDevice, 0, 3));

  leader.Call("CompleteInstance", Instance(kOwnDevice, 2, 3) + " subdiv_offset: 0 name: 'first'");
  EXPECT_TRUE(
      Fails([&] { leader.Call("CompleteInstance", Instance(kOtherDevice, 2, 3) + " subdiv_offset: 1"); },
            Code::kInvalidArgument, "'first'"));

  Pending receiver = leader.Start("CompleteInstance", Instance(kOwnDevice, 1, 3));
  leader.Call("CompleteInstance", Instance(kOtherDevice, 1, 3, true));
  receiver.Get(response);
  EXPECT_EQ(response.source_rank(), 1);
  EXPECT_TRUE(Fails([&] { leader.Call("CompleteInstance", Instance(kOwnDevice, 1, 3, true)); },
                    Code::kInternal, "already has source"));
}

TEST(GetStepSequence, IsTheLeadersAlone) {
  TestWorker leader;
  proto::GetStepSequenceResponse first;
  proto::GetStepSequenceResponse second;
  leader.Start("GetStepSequence", "graph_key: [5, 6]").Get(first);
  leader.Start("GetStepSequence", "graph_key: 6").Get(second);
  EXPECT_EQ(second.step_sequence(0).graph_key(), 6);
  EXPECT_EQ(second.step_sequence(0).next_step_id(), first.step_sequence(1).next_step_id());
  EXPECT_NE(first.step_sequence(0).next_step_id(), first.step_sequence(1).next_step_id());

  const int64_t id = second.step_sequence(0).next_step_id();
  leader.Run(Cat(leader.Register(leader.Constant("c", 1), "", "collective_graph_key: 6"), "step_id: ", id));
  leader.Start("GetStepSequence", "graph_key: 6").Get(second);
  EXPECT_EQ(second.step_sequence(0).next_step_id(), id + 1);

  ServerOptions options;
  options.config.mutable_experimental()->set_collective_group_leader("/job:w/task:0");
  TestWorker follower(1, leader.server->address(), options);
  EXPECT_TRUE(Fails([&] { follower.Call("GetStepSequence", "graph_key: 6"); }, Code::kInternal,
                    "not the group leader"));
}

// A task that broadcasts 3,000 floats in step 1, to a member that the test plays.
struct Broadcaster {
  explicit Broadcaster(int32_t chunk) : worker(0, "127.0.0.1:1", Options(chunk)) {
    const std::string floats = AttrText("dtype", "type: DT_FLOAT");
    const std::string graph = worker.Register(
        worker.Node(
            "x", "Const",
            floats +
                AttrText("value",
                         "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 3000 } } float_val: 2 }")) +
        worker.Node("send", "CollectiveBcastSend",
                    Cat("input: 'x'", AttrText("T", "type: DT_FLOAT"), AttrText("group_size", "i: 2"),
                        AttrText("group_key", "i: 4"), AttrText("instance_key", "i: 11"),
                        AttrText("shape", "shape { dim { size: 3000 } }"))));
    step.emplace(worker.Start("RunGraph", graph + "step_id: 1"));
    worker.Call("CompleteGroup", Joining(kOtherDevice, 2));
  }

  static ServerOptions Options(int32_t chunk) {
    ServerOptions options;
    options.config.mutable_experimental()->set_recv_buf_max_chunk(chunk);
    return options;
  }

  Pending Pull(int64_t bytes, uint64_t incarnation) {
    return worker.Start(
        "RecvBuf",
        Cat("step_id: 1 buf_rendezvous_key: '4:11:0:0:0:0:1' buf_ptr: 8 request_id: 3 src_device: '",
            kOwnDevice, "' dst_device: '", kOtherDevice, "' num_bytes: ", bytes,
            " src_incarnation: ", incarnation));
  }

  TestWorker worker;
  std::optional<Pending> step;
};

TEST(RecvBuf, CutsItsPiecesAsConfigured) {
  for (const auto& [chunk, pieces] : {std::pair(0, 3), std::pair(-1, 1), std::pair(1000, 12)}) {
    Broadcaster source(chunk);
    const uint64_t incarnation = source.worker.incarnation;
    EXPECT_TRUE(
        Fails([&] { source.Pull(12'000, incarnation + 1).Get(); }, Code::kFailedPrecondition, "incarnation"));
    proto::RecvBufResponse response;
    source.Pull(12'000, incarnation).Get(response);
    EXPECT_EQ(response.transport_options().type_url(), "type.googleapis.com/tensorflow.RecvBufRespExtra");
    EXPECT_GT(response.send_start_micros(), 0);
    proto::RecvBufRespExtra extra;
    ASSERT_TRUE(extra.ParseFromString(response.transport_options().value()));
    EXPECT_EQ(extra.tensor_content_size(), pieces);
    EXPECT_EQ(extra.tensor_content(0).substr(0, 4), std::string("\0\0\0\x40", 4));
    source.step->Get();
    EXPECT_TRUE(Fails([&] { source.Pull(12'000, incarnation).Get(); }, Code::kAborted, "twice"));
  }
}

TEST(RecvBuf, AnotherSizeFailsBothSides) {
  Broadcaster source(0);
  EXPECT_TRUE(Fails([&] { source.Pull(8, source.worker.incarnation).Get(); }, Code::kInternal, kOtherDevice));
  EXPECT_TRUE(Fails([&] { source.step->Get(); }, Code::kInternal, kOtherDevice));
}

TEST(CreateWorkerSession, ItsDevicesBoundTheTransfers) {
  TestWorker worker;
  const std::string own = Cat(" cluster_device_attributes { name: '", kOwnDevice, "' }");
  worker.Call("CreateWorkerSession", "session_handle: 'alone'" + own);
  worker.Call("CreateWorkerSession", Cat("session_handle: 'pair'", own,
                                         " cluster_device_attributes { name: '", kOtherDevice, "' }"));
  const std::string nodes = worker.Constant("c", 5) + worker.Send("e", "c");
  worker.Register(nodes, "pair");
  EXPECT_TRUE(Fails([&] { worker.Register(nodes, "alone"); }, Code::kInvalidArgument, kOtherDevice));
}

TEST(RecvTensor, AnOfferIsAnsweredByItsLocalities) {
  TestWorker worker;
  worker.Run(worker.Register(worker.Constant("c", 5) + worker.Send("e", "c")) + "step_id: 1");
  const auto ask = [&](bool dma_ok, int32_t client_bus, int32_t server_bus) {
    proto::RecvTensorResponse response;
    worker
        .Start("RecvTensor",
               Cat("step_id: 1 rendezvous_key: ", worker.Key("e"), " dma_ok: ", dma_ok ? 1 : 0,
                   " client_locality { bus_id: ", client_bus, " } server_locality { bus_id: ", server_bus,
                   " } transport_options { [type.googleapis.com/runnel.channel.Offer] { version: 1 "
                   "carriers: [SHARED_MEMORY, STREAM] } }"))
        .Get(response);
    channel::Offer answer;
    return response.transport_options().UnpackTo(&answer) && !response.has_tensor()
               ? CarrierName(answer.carriers(0))
           : response.has_tensor() ? "the tensor"
                                   : "nothing";
  };
  const int32_t here = HostBusId();
  EXPECT_EQ(ask(true, here, here), "shared memory");
  EXPECT_EQ(ask(true, here - 1, here), "gRPC stream");
  EXPECT_EQ(ask(true, here, 0), "gRPC stream");
  EXPECT_EQ(ask(false, here, here), "the tensor");
}

}  // namespace
}  // namespace runnel::test
