#include "cluster/eager/context.h"

#include <algorithm>

#include "cluster/eager/foreign_ops.h"
#include "formats/graph_proto.h"
#include "formats/tensor_proto.h"
#include "graph/attr_key.h"
#include "runtime/shared_functions.h"

namespace runnel {
namespace {

namespace eager = proto::eager;

std::vector<Tensor> LocalTensors(std::vector<Argument> arguments, std::string_view name) {
  std::vector<Tensor> tensors;
  tensors.reserve(arguments.size());
  for (Argument& argument : arguments) {
    Require(argument.size() == 1 && argument[0].tensor.has_value(), "input ", tensors.size(), " of '", name,
            "' is on another task; copy it here first");
    tensors.push_back(std::move(argument[0].tensor));
  }
  return tensors;
}

FunctionAttr TakeCallee(eager::Operation& operation) {
  return {operation.name(), std::make_shared<const Attrs>(TakeAttrs(*operation.mutable_attrs()))};
}

}  // namespace

EagerContext::EagerContext(std::shared_ptr<EagerHost> host) : host_(std::move(host)) {
  const auto step_id = static_cast<int64_t>(host_->context_id);
  // A subscription would not outlive a peer's restart, as this step does.
  copies_ = {host_->steps->Begin(step_id, 0, host_.get()).mailbox,
             std::make_shared<Inlets>(step_id, host_->peers, true)};
}

void EagerContext::Close(const Status& reason) {
  closed_.Cancel(reason);
  host_->steps->CleanSession(host_.get());
  handles_.Close();
  functions_.Clear();
  callees_.Clear();
  ReleaseKeptFunctions(*host_->device, host_->is_isolated);
}

std::shared_ptr<const Callee> EagerContext::FindCallee(const FunctionAttr& function,
                                                       const std::string& device, bool is_function) {
  const std::string key = PlanKey(function.name, device, AttrKey(function));
  return callees_.Get(key, [&] {
    std::shared_ptr<Resources> states = functions_.NodeStates(function.name, key);
    // ClusterCoordinator takes these words for a worker that has restarted, so they are never said of an op.
    if (is_function && states == nullptr) {
      throw NotFound("'", function.name,
                     "' is neither a type of a primitive operation nor a name of a function registered on ",
                     host_->task);
    }
    return std::make_shared<Callee>(host_, function, device, functions_.ReachedBy(function),
                                    std::move(states));
  });
}

Argument EagerContext::Resolve(const eager::RemoteTensorHandle& handle) {
  const HandleId id{handle.op_id(), handle.output_num()};
  const bool is_packed = handle.device().find("COMPOSITE") != std::string::npos;
  if (is_packed || handle.device().empty() || host_->IsLocal(handle.device())) return handles_.Get(id);
  if (handle.dtype() == proto::DT_RESOURCE) handles_.ExpectRelease(id);
  return {Held{.device = handle.device(), .id = id, .remote_dtype = static_cast<DType>(handle.dtype())}};
}

std::vector<Argument> EagerContext::TakeArguments(eager::Operation& operation) {
  std::vector<Argument> arguments;
  arguments.reserve(operation.op_inputs_size());
  for (eager::Operation::Input& input : *operation.mutable_op_inputs()) {
    arguments.push_back(input.has_remote_handle()
                            ? Resolve(input.remote_handle())
                            : Argument{Held{TakeTensorFromProto(*input.mutable_tensor())}});
  }
  return arguments;
}

std::string EagerContext::DeviceOf(const eager::Operation& operation) const {
  const Device& first = *host_->device;
  if (first.Named(operation.device()).name == operation.device()) return operation.device();
  const DeviceName request = DeviceName::Parse(operation.device());
  Require((host_->is_soft ? request.Task() : request).Agrees(DeviceName::Parse(first.name)), "'",
          operation.name(), "' is meant for the unknown device ", operation.device(), "; this task has ",
          first.name);
  return first.name;
}

template <class Response>
void EagerContext::Deliver(int64_t operation, std::span<const int32_t> positions, std::vector<Held> results,
                           Response& response) {
  Require(positions.empty() || positions.size() == results.size(), "there are ", results.size(),
          " results, but ", positions.size(), " positions for them");
  for (int32_t index = 0; index < std::ssize(results); ++index) {
    Held& result = results[index];
    if (operation == kInlineResults) {
      TensorToProto(result.tensor, *response.add_tensor());
      continue;
    }
    const bool is_here = result.tensor.has_value();
    ShapeToProto(is_here ? result.tensor.shape() : result.shape, *response.add_shape());
    if (is_here) handles_.Put({operation, positions.empty() ? index : positions[index]}, {std::move(result)});
  }
}

// Each copy has a name of its own, so planning one would be wasted.
void EagerContext::Copy(const std::string& op, const Attrs& attrs, std::vector<Tensor> inputs,
                        const std::shared_ptr<Step>& step, CallDone done) const {
  const auto edge = std::make_shared<const TransferEdge>(
      TransferEdge{attrs.String("send_device"), static_cast<uint64_t>(attrs.Int("send_device_incarnation")),
                   attrs.String("recv_device"), attrs.String("tensor_name")});
  const std::shared_ptr<Rendezvous> rendezvous = host_->MakeRendezvous(copies_);
  Require(inputs.size() == (op.ends_with("Send") ? 1 : 0), op, " is given ", inputs.size(), " inputs");
  if (!inputs.empty()) {
    rendezvous->Send(*edge, {}, std::move(inputs[0]));
    return done({}, {});
  }
  rendezvous->Receive(*edge, {}, step->cancellation,
                      [edge, rendezvous, step, done = std::move(done)](Status status, Tensor value) {
                        if (status.ok() && !value.has_value())
                          status = InvalidArgument("'", edge->tensor_name, "' is dead").status();
                        done(std::move(status), {Held{std::move(value)}});
                      });
}

void EagerContext::StartComponentOf(eager::Operation& operation,
                                    const std::shared_ptr<Cancellation>& cancellation, CallDone done) {
  const int64_t step_id = operation.func_step_id();
  Require(step_id != static_cast<int64_t>(host_->context_id), "a function's step has the id of its context");
  const StepPorts ports = host_->steps->Begin(step_id, 0, host_.get());
  // A caller that gives up may be dead, and then never cleans the step up.
  const auto give_up = [steps = host_->steps, mailbox = ports.mailbox, step_id](const Status& reason) {
    mailbox->Close(reason);
    steps->Clean(step_id);
  };
  const Cancellation::Token token = cancellation->Subscribe(give_up);
  if (token == Cancellation::kAlreadyCancelled) give_up(cancellation->reason());
  if (closed_.cancelled()) give_up(closed_.reason());
  try {
    const std::shared_ptr<const Callee> callee = FindCallee(TakeCallee(operation), DeviceOf(operation), true);
    std::vector<Tensor> arguments = LocalTensors(TakeArguments(operation), operation.name());
    StartComponent(
        *host_, callee->AsComponent(), step_id, ports, std::move(arguments), 0, callee->node_states(),
        [callee, cancellation, token, done = std::move(done)](Status status, std::vector<Tensor> results) {
          cancellation->Unsubscribe(token);
          done(std::move(status), AsHeld(std::move(results)));
        });
  } catch (...) {
    ports.mailbox->Close(CurrentExceptionStatus());
    throw;
  }
}

void EagerContext::StartOperation(eager::Operation& operation,
                                  const std::shared_ptr<Cancellation>& cancellation, CallDone done) {
  const FunctionAttr function = TakeCallee(operation);
  std::vector<Argument> arguments = TakeArguments(operation);
  const auto step = std::make_shared<Step>();
  step->collectives = host_->collectives;
  step->numa_node = host_->device->numa_node;
  const auto stop = [step](const Status& reason) { step->cancellation.Cancel(reason); };
  const std::array tokens{cancellation->Subscribe(stop), closed_.Subscribe(stop)};
  const auto unsubscribe = [self = shared_from_this(), cancellation, tokens] {
    cancellation->Unsubscribe(tokens[0]);
    self->closed_.Unsubscribe(tokens[1]);
  };
  CallDone finish = [unsubscribe, done = std::move(done)](Status status, std::vector<Held> results) {
    unsubscribe();
    done(std::move(status), std::move(results));
  };
  try {
    if (cancellation->cancelled()) throw Error(cancellation->reason());
    if (closed_.cancelled()) throw Error(closed_.reason());
    if (function.name.starts_with('_') && function.attrs->Has("send_device"))
      return Copy(function.name, *function.attrs, LocalTensors(std::move(arguments), function.name), step,
                  std::move(finish));
    FindCallee(function, DeviceOf(operation), operation.is_function())
        ->Call(step, operation.id(), std::move(arguments), std::move(finish));
  } catch (...) {
    unsubscribe();
    throw;
  }
}

void EagerContext::RunOperation(eager::Operation& operation, eager::QueueResponse& response,
                                const std::shared_ptr<Cancellation>& cancellation, StatusCallback done) {
  auto deliver = [self = shared_from_this(), &operation, &response, done = std::move(done)](
                     const Status& status, std::vector<Held> results) {
    if (!status.ok()) return done(status);
    for (size_t index = 0;
         operation.is_function() && operation.id() != kInlineResults && index < results.size(); ++index)
      response.add_device(results[index].device);
    done(Capture([&] { self->Deliver(operation.id(), {}, std::move(results), response); }));
  };
  operation.is_component_function() ? StartComponentOf(operation, cancellation, std::move(deliver))
                                    : StartOperation(operation, cancellation, std::move(deliver));
}

void EagerContext::RunComponent(eager::RunComponentFunctionRequest& request,
                                eager::RunComponentFunctionResponse& response,
                                const std::shared_ptr<Cancellation>& cancellation, StatusCallback done) {
  Require(request.operation().is_function() && request.operation().is_component_function(), "'",
          request.operation().name(),
          "' is not marked as a component function; use Enqueue for anything else");
  StartComponentOf(*request.mutable_operation(), cancellation,
                   [self = shared_from_this(), &request, &response, done = std::move(done)](
                       const Status& status, std::vector<Held> results) {
                     if (!status.ok()) return done(status);
                     const std::span positions(request.output_num().data(), request.output_num_size());
                     done(Capture([&] {
                       self->Deliver(request.operation().id(), positions, std::move(results), response);
                     }));
                   });
}

void EagerContext::Pack(eager::QueueItem::SendPackedHandle& packed) {
  Argument members;
  for (auto& handle : *packed.mutable_handles()) {
    const Argument member =
        handle.has_remote_handle()
            ? Resolve(handle.remote_handle())
            : Argument{Held{TakeTensorFromProto(*handle.mutable_local_handle()->mutable_tensor())}};
    Require(member.size() == 1, "a packed handle cannot hold another");
    members.push_back(member[0]);
  }
  Require(!members.empty(), "a packed handle needs a member");
  handles_.Put({packed.op_id(), 0}, std::move(members));
}

void EagerContext::Perform(eager::QueueItem& item, eager::QueueResponse& response,
                           const std::shared_ptr<Cancellation>& cancellation, StatusCallback done) {
  switch (item.item_case()) {
    case eager::QueueItem::kOperation:
      return RunOperation(*item.mutable_operation(), response, cancellation, std::move(done));
    case eager::QueueItem::kHandleToDecref:
      handles_.Release({item.handle_to_decref().op_id(), item.handle_to_decref().output_num()});
      break;
    case eager::QueueItem::kSendTensor:
      for (int32_t output = 0; proto::TensorProto & tensor : *item.mutable_send_tensor()->mutable_tensors())
        handles_.Put({item.send_tensor().op_id(), output++}, {Held{TakeTensorFromProto(tensor)}});
      break;
    case eager::QueueItem::kSendPackedHandle:
      Pack(*item.mutable_send_packed_handle());
      break;
    case eager::QueueItem::kRegisterFunction: {
      FunctionSpec function = TakeFunction(*item.mutable_register_function()->mutable_function_def());
      WarnOfForeignOps(function);
      functions_.Register(std::move(function),
                          TakeLibrary(*item.mutable_register_function()->mutable_library()));
      break;
    }
    case eager::QueueItem::kRemoveFunction:
      for (const std::string& name : functions_.Remove(item.remove_function().function_name()))
        callees_.EraseIf([prefix = PlanKey(name)](const std::string& key, const Callee* /*callee*/) {
          return key.starts_with(prefix);
        });
      break;
    case eager::QueueItem::kCleanupFunction:
      if (item.cleanup_function().step_id() != static_cast<int64_t>(host_->context_id))
        host_->steps->Clean(item.cleanup_function().step_id());
      break;
    case eager::QueueItem::kSyncRemoteExecutorForStream:
      // A stream's earlier items have all ended by now.
      break;
    case eager::QueueItem::ITEM_NOT_SET:
      throw InvalidArgument("a queue item is empty, or of a kind that TensorFlow 2.19 does not have");
  }
  done({});
}

}  // namespace runnel
