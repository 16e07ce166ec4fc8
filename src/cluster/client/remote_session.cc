#include "cluster/client/remote_session.h"

#include <map>

#include "base/caller_cancellation.h"
#include "cluster/transport/rpc_message.h"
#include "formats/graph_proto.h"

namespace runnel {

RemoteSession::RemoteSession(const std::string& target, const GraphSpec& graph,
                             const proto::ConfigProto& config, Access access)
    : address_(AddressOfTarget(target)), connection_(std::move(access)) {
  proto::CreateSessionRequest request;
  GraphToProto(graph, *request.mutable_graph_def());
  *request.mutable_config() = config;
  request.set_target(target);
  const auto response = Decoded<proto::CreateSessionResponse>(Call("CreateSession", EncodeMessage(request)));
  handle_ = response.session_handle();
  graph_version_ = response.graph_version();
}

// A master that is gone has no session to close.
RemoteSession::~RemoteSession() {
  Capture([&] { Close(); }).IgnoreError();
}

void RemoteSession::Close() {
  if (is_closed_.exchange(true)) return;
  proto::CloseSessionRequest request;
  request.set_session_handle(handle_);
  Call("CloseSession", EncodeMessage(request));
}

grpc::ByteBuffer RemoteSession::Call(std::string_view method, const grpc::ByteBuffer& request) {
  const auto cancellation = std::make_shared<Cancellation>();
  std::optional<FollowCancellation> follow_caller;
  // A caller that has cancelled its steps must still be able to close the session.
  if (method == "RunStep") follow_caller.emplace(cancellation);
  try {
    return connection_.Start(address_, Cat(kMasterService, method), request, cancellation).get();
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    throw Unavailable("the master at ", address_, " is unavailable: ", error.what(),
                      "; check that it is running");
  }
}

template <class Response, class Request>
Response RemoteSession::Ask(std::string_view method, Request& request) {
  if (is_closed_) throw SessionClosed();
  request.set_session_handle(handle_);
  return Decoded<Response>(Call(method, EncodeMessage(request)));
}

void RemoteSession::Extend(GraphSpec more) {
  const std::lock_guard lock(extending_);
  proto::ExtendSessionRequest request;
  GraphToProto(more, *request.mutable_graph_def());
  request.set_current_graph_version(graph_version_);
  graph_version_ = Ask<proto::ExtendSessionResponse>("ExtendSession", request).new_graph_version();
}

std::vector<Tensor> RemoteSession::RunStep(proto::RunStepRequest& message, const StepRequest& request,
                                           const std::vector<Tensor>& feeds, proto::RunMetadata* metadata) {
  if (is_closed_) throw SessionClosed();
  message.set_session_handle(handle_);
  message.set_store_errors_in_response_body(true);
  std::map<std::string, Tensor> fetched;
  for (const std::string& name : request.fetches) {
    if (fetched.try_emplace(name).second) message.add_fetch(name);
  }
  message.mutable_target()->Add(request.targets.begin(), request.targets.end());

  MessageWriter writer(message);
  for (size_t index = 0; index < feeds.size(); ++index)
    writer.AddTensor(proto::RunStepRequest::kFeedFieldNumber, request.feeds[index], feeds[index]);
  grpc::ByteBuffer reply = Call("RunStep", writer.Finish());
  proto::RunStepResponse response;
  ReceivedTensors received(reply, response, proto::RunStepResponse::kTensorFieldNumber,
                           ReceivedTensors::kNamed);
  ThrowIfError({static_cast<Code>(response.status_code()), response.status_error_message()});
  if (metadata != nullptr) metadata->Swap(response.mutable_metadata());
  for (NamedTensor& named : received.Take("the tensor fetched as"))
    fetched[named.name] = std::move(named.value);
  std::vector<Tensor> results;
  for (const std::string& name : request.fetches) {
    if (!results.emplace_back(fetched[name]).has_value())
      throw Internal("the master's reply lacks '", name, "'");
  }
  return results;
}

std::vector<Tensor> RemoteSession::Run(const StepRequest& request, std::vector<Tensor> feeds,
                                       const proto::RunOptions& options, proto::RunMetadata* metadata) {
  proto::RunStepRequest message;
  *message.mutable_options() = options;
  return RunStep(message, request, feeds, metadata);
}

std::string RemoteSession::BeginPartialRun(const StepRequest& whole) {
  proto::PartialRunSetupRequest request;
  request.mutable_feed()->Add(whole.feeds.begin(), whole.feeds.end());
  request.mutable_fetch()->Add(whole.fetches.begin(), whole.fetches.end());
  request.mutable_target()->Add(whole.targets.begin(), whole.targets.end());
  return Ask<proto::PartialRunSetupResponse>("PartialRunSetup", request).partial_run_handle();
}

std::vector<Tensor> RemoteSession::RunPart(const std::string& handle, const StepRequest& part,
                                           std::vector<Tensor> feeds) {
  proto::RunStepRequest message;
  message.set_partial_run_handle(handle);
  return RunStep(message, part, feeds, nullptr);
}

std::vector<proto::DeviceAttributes> RemoteSession::ListDevices() {
  proto::ListDevicesRequest request;
  const auto response = Ask<proto::ListDevicesResponse>("ListDevices", request);
  std::vector devices(response.local_device().begin(), response.local_device().end());
  devices.insert(devices.end(), response.remote_device().begin(), response.remote_device().end());
  return devices;
}

void ResetCluster(const std::string& target, const std::vector<std::string>& containers, Access access) {
  proto::ResetRequest request;
  request.mutable_container()->Add(containers.begin(), containers.end());
  Connection(std::move(access))
      .Start(AddressOfTarget(target), Cat(kMasterService, "Reset"), EncodeMessage(request))
      .get();
}

}  // namespace runnel
