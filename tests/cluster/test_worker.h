#pragma once

#include <future>
#include <optional>
#include <thread>

#include "cluster/server/server.h"
#include "cluster/transport/rpc_client.h"
#include "proto/worker.pb.h"
#include "support/op_harness.h"

namespace runnel::test {

// The reply to a call that is under way.
class Pending {
 public:
  explicit Pending(std::future<std::pair<Status, grpc::ByteBuffer>> result) : result_(std::move(result)) {}

  // Each throws the call's error, and DEADLINE_EXCEEDED if the server hangs.
  void Get(google::protobuf::Message& response);
  void Get();
  Tensor GetTensor();

 private:
  grpc::ByteBuffer Wait();

  std::future<std::pair<Status, grpc::ByteBuffer>> result_;
};

// Task `index` of the job "w" on a free loopback port, and a client of it. Requests are in text form.
class TestWorker {
 public:
  // The other of the job's two tasks is at `peer`.
  explicit TestWorker(int index = 0, const std::string& peer = "127.0.0.1:1", ServerOptions options = {});

  // An EagerService method is written "eager.Enqueue".
  Pending Start(const std::string& method, const std::string& request, Cancellation* cancellation = nullptr);
  void Call(const std::string& method, const std::string& request) { Start(method, request).Get(); }
  // Closes the client's connection, as a client that vanishes does. The next call makes another.
  void Disconnect();

  // Returns the fields with which a request names the graph. An empty `session` is the standing one.
  std::string Register(const std::string& nodes, const std::string& session = "",
                       const std::string& fields = "");
  // The first tensor that a RunGraph returns.
  Tensor Run(const std::string& request);

  // Nodes on this task. An edge carries floats from `sender` to the other task.
  std::string Node(const std::string& name, const std::string& op, const std::string& rest) const;
  std::string Constant(const std::string& name, int value) const;
  std::string Send(const std::string& edge, const std::string& input) const;
  std::string Receive(const std::string& edge, const TestWorker& sender) const;

  // The quoted key of an edge from this task, and a RunGraph field that feeds it.
  std::string Key(const std::string& edge) const;
  std::string Feed(const std::string& edge, int value) const;

  std::optional<Server> server;
  uint64_t incarnation = 0;

 private:
  std::string EdgeAttrs(const std::string& edge) const;

  int index_;
  std::string address_;
  EventLoop loop_;
  std::unique_ptr<RpcClient> client_;
};

std::string AttrText(const std::string& name, const std::string& value);

template <class Condition>
bool Eventually(const Condition& holds) {
  for (int tries = 0; tries < 3000 && !holds(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return holds();
}

}  // namespace runnel::test
