#include "client/remote_session.h"

#include <algorithm>
#include <filesystem>

#include "formats/graph_proto.h"
#include "session/model_parts.h"
#include "transport/rpc_message.h"

namespace runnel {

RemoteSession::RemoteSession(const std::string& target, const GraphSpec& graph,
                             const proto::ConfigProto& config, Access access)
    : address_(AddressOfTarget(target)), connection_(std::move(access)) {
  proto::CreateSessionRequest request;
  GraphToProto(graph, *request.mutable_graph_def());
  *request.mutable_config() = config;
  request.set_target(target);
  proto::CreateSessionResponse response;
  grpc::ByteBuffer reply = Call("CreateSession", EncodeMessage(request));
  DecodeMessage(reply, response);
  handle_ = response.session_handle();
}

RemoteSession::~RemoteSession() {
  proto::CloseSessionRequest request;
  request.set_session_handle(handle_);
  // A master that is gone has no session to close.
  Capture([&] { Call("CloseSession", EncodeMessage(request)); }).IgnoreError();
}

grpc::ByteBuffer RemoteSession::Call(std::string_view method, const grpc::ByteBuffer& request) const {
  try {
    return connection_.Start(address_, Cat(kMasterService, method), request).get();
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    throw Unavailable("the master at ", address_, " is unavailable: ", error.what(),
                      "; check that it is running");
  }
}

std::vector<Tensor> RemoteSession::Run(const Step& step, proto::StepStats* trace) const {
  proto::RunStepRequest request;
  request.set_session_handle(handle_);
  request.set_store_errors_in_response_body(true);
  std::map<std::string, Tensor> fetched;
  for (const std::string& name : step.fetches) {
    if (fetched.try_emplace(name).second) request.add_fetch(name);
  }
  request.mutable_target()->Add(step.targets.begin(), step.targets.end());
  if (trace != nullptr) request.mutable_options()->set_trace_level(proto::RunOptions::FULL_TRACE);

  MessageWriter writer(request);
  for (const auto& [name, value] : step.feeds)
    writer.AddTensor(proto::RunStepRequest::kFeedFieldNumber, name, value);
  grpc::ByteBuffer reply = Call("RunStep", writer.Finish());
  proto::RunStepResponse response;
  ReceivedTensors received(reply, response, proto::RunStepResponse::kTensorFieldNumber,
                           ReceivedTensors::kNamed);
  ThrowIfError({static_cast<Code>(response.status_code()), response.status_error_message()});
  if (trace != nullptr) trace->Swap(response.mutable_metadata()->mutable_step_stats());
  for (NamedTensor& named : received.Take("the tensor fetched as"))
    fetched[named.name] = std::move(named.value);
  std::vector<Tensor> results;
  for (const std::string& name : step.fetches) {
    if (!results.emplace_back(fetched[name]).has_value())
      throw Internal("the master's reply lacks '", name, "'");
  }
  return results;
}

void RemoteSession::SetUp(const ModelFile& model, const std::string& checkpoint) const {
  for (const SetupCall& call : ListSetupCalls(model, checkpoint)) {
    Step step{.targets = call.targets};
    for (const auto& [tensor, path] : call.paths) {
      step.feeds.emplace_back(tensor, Tensor::Scalar(std::filesystem::absolute(path).string()));
    }
    Run(step);
  }
}

}  // namespace runnel
