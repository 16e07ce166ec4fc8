#pragma once

#include <atomic>
#include <memory>

#include "cluster/eager/host.h"
#include "cluster/eager/value.h"
#include "graph/graph.h"

namespace runnel {

// A component that another task runs, stock or Runnel. It is registered there with its first call, and
// removed when this dies. Thread-safe, and it must be owned by a shared_ptr.
class RemoteComponent : public std::enable_shared_from_this<RemoteComponent> {
 public:
  RemoteComponent(std::shared_ptr<const EagerHost> host, const ClusterView& view, std::string_view function,
                  std::string device, Graph graph, std::vector<int> results);
  ~RemoteComponent();

  // The results stay on that task, under `operation` and their positions in the whole function.
  void Run(int64_t step_id, int64_t operation, const std::vector<const Held*>& arguments,
           const std::shared_ptr<Cancellation>& cancellation, CallDone done);
  // Nothing waits for the answer.
  void CleanUp(int64_t step_id, bool has_failed) const;

 private:
  void Call(const grpc::ByteBuffer& request, int64_t operation,
            const std::shared_ptr<Cancellation>& cancellation, CallDone done) const;
  std::vector<Held> DecodeResults(grpc::ByteBuffer& bytes, int64_t operation) const;
  Status Explain(const Status& status, std::string_view method) const;

  const std::shared_ptr<const EagerHost> host_;
  const std::string device_;
  const std::string address_;
  const std::string name_;
  const std::vector<int> results_;
  grpc::ByteBuffer registration_;
  std::atomic<int> registrations_{0};
};

}  // namespace runnel
