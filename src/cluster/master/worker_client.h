#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cluster/rpc/graph_call.h"
#include "cluster/rpc/rpc_server.h"
#include "cluster/transport/peers.h"

namespace runnel {

class CollectiveService;
class WorkerService;

struct TaskAddress {
  std::string name;
  std::string address;
  bool is_local = false;
};

// How a master calls workers: its own in process, and the others over gRPC or a channel. Errors name the
// task. Thread-safe.
class WorkerClient {
 public:
  struct Request {
    TaskAddress task;
    grpc::ByteBuffer bytes;
  };
  struct Reply {
    Status status;
    grpc::ByteBuffer bytes;
  };

  WorkerClient(std::shared_ptr<WorkerService> local, RpcServer::Methods local_methods,
               std::shared_ptr<Peers> peers, std::chrono::duration<double> start_timeout)
      : local_(std::move(local)),
        local_methods_(std::move(local_methods)),
        peers_(std::move(peers)),
        start_timeout_(start_timeout) {}

  // How long a session waits for a task that has not started. Zero means for ever.
  std::chrono::duration<double> start_timeout() const { return start_timeout_; }

  uint64_t local_incarnation() const;
  CollectiveService& collectives() const;
  // What a collective of the step waits for on this task, if one does.
  std::string DescribeWait(int64_t step_id) const;
  // For a task that is Runnel's. Its steps use the channel once that is open.
  void OpenChannel(const TaskAddress& task) { peers_->OpenChannel(task.address, nullptr); }

  // Makes the calls side by side, and waits for them all.
  std::vector<Reply> CallAll(std::string_view method, const std::vector<Request>& requests,
                             Cancellation& cancellation);
  // Nothing waits for the answer.
  void Notify(std::string_view method, const Request& request);

  // The local task works on the calling thread until its graph must wait.
  void RunGraph(const TaskAddress& task, GraphCall call, const std::shared_ptr<Cancellation>& cancellation,
                GraphDone done);
  // After a success it may wait a moment, to travel with the next step.
  void CleanupGraph(const TaskAddress& task, int64_t step_id, bool has_failed);

 private:
  void Start(std::string_view method, const Request& request, Cancellation* cancellation,
             RpcClient::Done done);

  const std::shared_ptr<WorkerService> local_;
  const RpcServer::Methods local_methods_;
  const std::shared_ptr<Peers> peers_;
  const std::chrono::duration<double> start_timeout_;
};

}  // namespace runnel
