#include "cluster/eager/remote_component.h"

#include "base/hash.h"
#include "cluster/eager/foreign_ops.h"
#include "cluster/transport/rpc_message.h"
#include "compiler/place/function_placer.h"
#include "formats/graph_proto.h"
#include "formats/tensor_proto.h"
#include "graph/export.h"
#include "ops/all_ops.h"
#include "proto/eager.pb.h"

namespace runnel {
namespace {

namespace eager = proto::eager;

const std::string kEnqueue = Cat(kEagerService, "Enqueue");
const std::string kRunComponent = Cat(kEagerService, "RunComponentFunction");

template <class Fill>
grpc::ByteBuffer OneItem(uint64_t context_id, const Fill& fill) {
  eager::EnqueueRequest request;
  request.set_context_id(context_id);
  fill(*request.add_queue());
  return EncodeMessage(request);
}

void AddInput(const Held& value, eager::Operation::Input& input) {
  if (value.tensor.has_value()) return TensorToProto(value.tensor, *input.mutable_tensor());
  eager::RemoteTensorHandle& handle = *input.mutable_remote_handle();
  handle.set_op_id(value.id.operation);
  handle.set_output_num(value.id.output);
  handle.set_device(value.device);
  handle.set_op_device(value.device);
  handle.set_dtype(DTypeToProto(value.remote_dtype));
}

}  // namespace

RemoteComponent::RemoteComponent(std::shared_ptr<const EagerHost> host, const ClusterView& view,
                                 std::string_view function, std::string device, Graph graph,
                                 std::vector<int> results)
    : host_(std::move(host)),
      device_(std::move(device)),
      address_(view.cluster->AddressOf(TaskOfDevice(device_))),
      name_(Cat(function, "_component_", RandomId())),
      results_(std::move(results)) {
  FunctionSpec spec = TakeFunctionSpec(graph, name_, WithClientOps(AllOps()));
  RevealForeignOps(spec);
  registration_ = OneItem(host_->context_id, [&](eager::QueueItem& item) {
    eager::QueueItem::RegisterFunction& registration = *item.mutable_register_function();
    registration.set_is_component_function(true);
    FunctionToProto(spec, *registration.mutable_function_def());
    if (const auto callees = PickFunctions(graph.library.get(), spec.nodes)) {
      for (const auto& callee : *callees)
        FunctionToProto(callee.second, *registration.mutable_library()->add_function());
    }
  });
  if (view.runnel_tasks.contains(TaskOfDevice(device_))) host_->peers->OpenChannel(address_, nullptr);
}

RemoteComponent::~RemoteComponent() {
  const grpc::ByteBuffer removal = OneItem(host_->context_id, [&](eager::QueueItem& item) {
    item.mutable_remove_function()->set_function_name(name_);
  });
  for (int count = 0; count < registrations_; ++count) host_->peers->rpc()->Call(address_, kEnqueue, removal);
}

void RemoteComponent::Run(int64_t step_id, int64_t operation, const std::vector<const Held*>& arguments,
                          const std::shared_ptr<Cancellation>& cancellation, CallDone done) {
  grpc::ByteBuffer bytes;
  const Status encoded = Capture([&] {
    eager::RunComponentFunctionRequest request;
    request.set_context_id(host_->context_id);
    request.mutable_output_num()->Add(results_.begin(), results_.end());
    eager::Operation& call = *request.mutable_operation();
    call.set_id(operation);
    call.set_name(name_);
    call.set_device(device_);
    call.set_is_function(true);
    call.set_is_component_function(true);
    call.set_func_step_id(step_id);
    for (const Held* argument : arguments) AddInput(*argument, *call.add_op_inputs());
    bytes = EncodeMessage(request);
  });
  if (!encoded.ok()) return done(encoded, {});
  if (registrations_ > 0) return Call(bytes, operation, cancellation, std::move(done));
  host_->peers->rpc()->Call(address_, kEnqueue, registration_, cancellation.get(),
                            [self = shared_from_this(), bytes, operation, cancellation,
                             done = std::move(done)](const Status& status, grpc::ByteBuffer&) {
                              if (!status.ok()) return done(self->Explain(status, kEnqueue), {});
                              ++self->registrations_;
                              self->Call(bytes, operation, cancellation, done);
                            });
}

void RemoteComponent::Call(const grpc::ByteBuffer& request, int64_t operation,
                           const std::shared_ptr<Cancellation>& cancellation, CallDone done) const {
  // It holds the cancellation, which must outlive the call.
  auto finish = [self = shared_from_this(), operation, cancellation, done = std::move(done)](
                    Status status, grpc::ByteBuffer& reply) {
    std::vector<Held> results;
    if (status.ok()) status = Capture([&] { results = self->DecodeResults(reply, operation); });
    done(self->Explain(status, kRunComponent), std::move(results));
  };
  if (const auto channel = host_->peers->ChannelTo(address_))
    return channel->Call(kRunComponent, request, *cancellation, std::move(finish));
  host_->peers->rpc()->Call(address_, kRunComponent, request, cancellation.get(), std::move(finish));
}

std::vector<Held> RemoteComponent::DecodeResults(grpc::ByteBuffer& bytes, int64_t operation) const {
  auto response = Decoded<eager::RunComponentFunctionResponse>(bytes);
  const bool is_inline = operation == kInlineResults;
  const int count = is_inline ? response.tensor_size() : response.shape_size();
  if (count != std::ssize(results_))
    throw Internal("its reply has ", count, " results in place of ", results_.size());
  std::vector<Held> results(count);
  for (int index = 0; index < count; ++index) {
    results[index] = is_inline ? Held{TakeTensorFromProto(*response.mutable_tensor(index))}
                               : Held{.device = device_,
                                      .id = {operation, results_[index]},
                                      .shape = ShapeFromProto(response.shape(index))};
  }
  return results;
}

Status RemoteComponent::Explain(const Status& status, std::string_view method) const {
  if (status.ok()) return status;
  const std::string_view task = TaskOfDevice(device_);
  if (status.code() != Code::kUnavailable) return FromRemoteTarget(status, task, method);
  return FromRemoteTarget(Unavailable("From ", task, " at ", address_, ": ", status.message()).status(), task,
                          method);
}

void RemoteComponent::CleanUp(int64_t step_id, bool has_failed) const {
  if (const auto channel = host_->peers->ChannelTo(address_))
    return channel->CleanStep(step_id, has_failed ? Channel::When::kLast : Channel::When::kAtLeisure);
  const grpc::ByteBuffer request = OneItem(host_->context_id, [&](eager::QueueItem& item) {
    item.mutable_cleanup_function()->set_step_id(step_id);
  });
  host_->peers->rpc()->Call(address_, kEnqueue, request);
}

}  // namespace runnel
