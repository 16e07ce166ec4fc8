#include "runnel/session.h"

#include <mutex>

#include "base/files.h"
#include "cluster/client/open_session.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/options.h"
#include "frontends/cpp/ports.h"
#include "session/model_parts.h"
#include "session/session.h"

namespace runnel::v1 {

struct Session::State {
  using Names = std::vector<std::string>;

  // What a step needs of the model, which outlives a Close that comes during the step.
  struct Opened {
    // With no `outputs`, there are none.
    const ModelInterface& InterfaceOf(const Names& inputs, const Names& outputs);

    ModelFile file;
    std::string signature;
    std::unique_ptr<ClientSession> session;
    std::mutex mutex;
    std::map<std::pair<Names, Names>, ModelInterface> interfaces;
  };

  static std::shared_ptr<Opened> Borrow(State* state) {
    if (state == nullptr) throw SessionClosed();
    const std::lock_guard lock(state->mutex);
    if (state->opened == nullptr) throw SessionClosed();
    return state->opened;
  }

  std::string path;
  bool is_remote = false;
  bool can_save = false;
  std::mutex mutex;
  std::shared_ptr<Opened> opened;
};

const ModelInterface& Session::State::Opened::InterfaceOf(const Names& inputs, const Names& outputs) {
  std::pair key(inputs, outputs);
  const std::lock_guard lock(mutex);
  const auto found = interfaces.find(key);
  if (found != interfaces.end()) return found->second;
  const Outputs kind = outputs.empty() ? Outputs::kNone : Outputs::kTensors;
  return interfaces.emplace(std::move(key), ChooseInterface(file, signature, inputs, outputs, kind))
      .first->second;
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Result<Session> Session::Open(const std::string& path, const SessionOptions& options) noexcept {
  return Guard([&] {
    proto::ConfigProto config = ParseConfig(options.config);
    if (!options.config) config.set_allow_soft_placement(true);
    Access access = ReadAccess(options.tls);
    auto opened = std::make_shared<State::Opened>();
    opened->file = ReadModelFile(path, options.tags);
    opened->signature = options.signature;
    InContext(
        [&] {
          opened->InterfaceOf({}, {});
          if (options.isolated || !ListSetupCalls(opened->file, options.checkpoint).empty())
            config.set_isolate_session_state(true);
          opened->session =
              runnel::OpenSession(options.target, opened->file.graph, config, std::move(access));
          opened->session->SetUp(opened->file, options.checkpoint);
        },
        path);
    auto state = std::make_unique<State>();
    state->path = path;
    state->is_remote = !options.target.empty();
    state->can_save = opened->file.saver.has_value();
    state->opened = std::move(opened);
    return Session(std::move(state));
  });
}

Result<Tensors> Session::Run(const Tensors& inputs, const std::vector<std::string>& outputs,
                             const std::vector<std::string>& targets,
                             std::string* step_stats) const noexcept {
  return Guard([&] {
    const std::shared_ptr<State::Opened> opened = State::Borrow(state_.get());
    State::Names names;
    for (const auto& input : inputs) names.push_back(input.first);
    const ModelInterface& interface = opened->InterfaceOf(names, outputs);
    // gRPC may still be sending a feed when its call has failed.
    StepTensors tensors(interface, !state_->is_remote);
    std::vector<runnel::Tensor> values = tensors.Order(inputs);

    StepRequest request{.targets = targets};
    std::vector<runnel::Tensor> feeds;
    for (size_t index = 0; index < values.size(); ++index) {
      const ModelPort& port = interface.inputs[index];
      if (port.spec.dtype != runnel::DType::kInvalid) runnel::CheckInput(port, values[index]);
      if (port.is_superseded) continue;
      request.feeds.push_back(port.tensor);
      feeds.push_back(std::move(values[index]));
    }
    for (const ModelPort& port : interface.outputs) request.fetches.push_back(port.tensor);
    if (step_stats == nullptr) return tensors.Name(opened->session->Run(request, std::move(feeds)));
    proto::RunOptions options;
    options.set_trace_level(proto::RunOptions::FULL_TRACE);
    proto::RunMetadata metadata;
    Tensors results = tensors.Name(opened->session->Run(request, std::move(feeds), options, &metadata));
    metadata.step_stats().SerializeToString(step_stats);
    return results;
  });
}

Result<Signature> Session::Describe(const std::vector<std::string>& inputs,
                                    const std::vector<std::string>& outputs) const noexcept {
  return Guard([&] {
    const std::shared_ptr<State::Opened> opened = State::Borrow(state_.get());
    return InContext(
        [&] { return SignatureOf(ChooseInterface(opened->file, opened->signature, inputs, outputs)); },
        state_->path);
  });
}

bool Session::can_save() const noexcept { return state_ != nullptr && state_->can_save; }

Status Session::Save(const std::string& prefix) const noexcept {
  return Guard([&] {
    const std::shared_ptr<State::Opened> opened = State::Borrow(state_.get());
    const std::optional<ModelSaver>& saver = opened->file.saver;
    if (!saver)
      throw FailedPrecondition(state_->path,
                               " does not say how to save; export it as a MetaGraph with a Saver");
    opened->session->Run({.feeds = {saver->filename_tensor}, .fetches = {saver->save_tensor}},
                         {runnel::Tensor::Scalar(AbsolutePath(prefix))});
  });
}

Status Session::Close() noexcept {
  if (state_ == nullptr) return {};
  return Guard([&] {
    std::unique_lock lock(state_->mutex);
    const std::shared_ptr<State::Opened> opened = std::move(state_->opened);
    lock.unlock();
    if (opened != nullptr) opened->session->Close();
  });
}

}  // namespace runnel::v1
