#pragma once

#include <memory>

#include "base/cancellable.h"
#include "cluster/eager/callee.h"
#include "cluster/eager/handle_table.h"
#include "compiler/plan_cache.h"
#include "proto/eager.pb.h"
#include "session/function_table.h"

namespace runnel {

// What one TensorFlow 2 client has on this task. Thread-safe, and it must be owned by a shared_ptr.
class EagerContext : public std::enable_shared_from_this<EagerContext> {
 public:
  explicit EagerContext(std::shared_ptr<EagerHost> host);

  EagerHost& host() const { return *host_; }
  const FunctionTable& functions() const { return functions_; }
  const HandleTable& handles() const { return handles_; }

  // Each either throws, or calls `done` once, from any thread. They work on the calling thread until they
  // must wait, and take the request's tensors. The messages must live until `done`.
  void Perform(proto::eager::QueueItem& item, proto::eager::QueueResponse& response,
               const std::shared_ptr<Cancellation>& cancellation, StatusCallback done);
  void RunComponent(proto::eager::RunComponentFunctionRequest& request,
                    proto::eager::RunComponentFunctionResponse& response,
                    const std::shared_ptr<Cancellation>& cancellation, StatusCallback done);

  // Stops its steps and frees its state.
  void Close(const Status& reason);

 private:
  void RunOperation(proto::eager::Operation& operation, proto::eager::QueueResponse& response,
                    const std::shared_ptr<Cancellation>& cancellation, StatusCallback done);
  void StartOperation(proto::eager::Operation& operation, const std::shared_ptr<Cancellation>& cancellation,
                      CallDone done);
  void StartComponentOf(proto::eager::Operation& operation, const std::shared_ptr<Cancellation>& cancellation,
                        CallDone done);
  void Copy(const std::string& op, const Attrs& attrs, std::vector<Tensor> inputs,
            const std::shared_ptr<Step>& step, CallDone done) const;
  void Pack(proto::eager::QueueItem::SendPackedHandle& packed);

  // With `is_function`, an unknown name is NOT_FOUND.
  std::shared_ptr<const Callee> FindCallee(const FunctionAttr& function, const std::string& device,
                                           bool is_function);
  Argument Resolve(const proto::eager::RemoteTensorHandle& handle);
  std::vector<Argument> TakeArguments(proto::eager::Operation& operation);
  std::string DeviceOf(const proto::eager::Operation& operation) const;
  // Stores the results that are here, or with kInlineResults puts them in the response.
  template <class Response>
  void Deliver(int64_t operation, std::span<const int32_t> positions, std::vector<Held> results,
               Response& response);

  const std::shared_ptr<EagerHost> host_;
  // For the copies that the client orders outside any function. Their step is the context's id.
  StepPorts copies_;
  FunctionTable functions_;
  // By name, device and attributes.
  PlanCache<Callee> callees_{4096};
  HandleTable handles_;
  Cancellation closed_;
};

}  // namespace runnel
