#include "runnel/session.h"

#include "base/files.h"
#include "cluster/client/open_session.h"
#include "compiler/plan_cache.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/options.h"
#include "frontends/cpp/ports.h"
#include "session/closable.h"
#include "session/model_parts.h"
#include "session/session.h"

namespace runnel::v1 {
namespace {

// What a step needs of the model, which outlives a Close that comes during the step.
struct OpenedModel {
  // With no `outputs`, there are none.
  std::shared_ptr<const ModelInterface> InterfaceOf(const std::vector<std::string>& inputs,
                                                    const std::vector<std::string>& outputs) {
    return interfaces.Get(PlanKey(inputs, outputs), [&] {
      const Outputs kind = outputs.empty() ? Outputs::kNone : Outputs::kTensors;
      return std::make_shared<ModelInterface>(ChooseInterface(file, signature, inputs, outputs, kind));
    });
  }

  ModelFile file;
  std::string signature;
  std::unique_ptr<ClientSession> session;
  PlanCache<ModelInterface> interfaces;
};

}  // namespace

struct Session::State {
  static std::shared_ptr<OpenedModel> Borrow(const State* state) {
    if (state == nullptr) throw SessionClosed();
    return state->opened.Borrow();
  }

  std::string path;
  bool is_remote = false;
  bool can_save = false;
  Closable<OpenedModel> opened;
};

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Result<Session> Session::Open(const std::string& path, const SessionOptions& options) noexcept {
  return Guard([&] {
    proto::ConfigProto config = ParseConfig(options.config);
    if (!options.config) config.set_allow_soft_placement(true);
    Access access = ReadAccess(options.tls);
    auto opened = std::make_shared<OpenedModel>();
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
    return Session(std::unique_ptr<State>(
        new State{path, !options.target.empty(), opened->file.saver.has_value(), {opened, SessionClosed}}));
  });
}

Result<Tensors> Session::Run(const Tensors& inputs, const std::vector<std::string>& outputs,
                             const std::vector<std::string>& targets,
                             std::string* step_stats) const noexcept {
  return Guard([&] {
    const std::shared_ptr<OpenedModel> opened = State::Borrow(state_.get());
    std::vector<std::string> names;
    for (const auto& input : inputs) names.push_back(input.first);
    const std::shared_ptr<const ModelInterface> interface = opened->InterfaceOf(names, outputs);
    // gRPC may still be sending a feed when its call has failed.
    StepTensors tensors(*interface, !state_->is_remote);
    std::vector<runnel::Tensor> values = tensors.Order(inputs);

    StepRequest request{.targets = targets};
    std::vector<runnel::Tensor> feeds;
    for (size_t index = 0; index < values.size(); ++index) {
      const ModelPort& port = interface->inputs[index];
      if (port.spec.dtype != runnel::DType::kInvalid) runnel::CheckInput(port, values[index]);
      if (port.is_superseded) continue;
      request.feeds.push_back(port.tensor);
      feeds.push_back(std::move(values[index]));
    }
    for (const ModelPort& port : interface->outputs) request.fetches.push_back(port.tensor);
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
    const std::shared_ptr<OpenedModel> opened = State::Borrow(state_.get());
    return InContext(
        [&] { return SignatureOf(ChooseInterface(opened->file, opened->signature, inputs, outputs)); },
        state_->path);
  });
}

bool Session::can_save() const noexcept { return state_ != nullptr && state_->can_save; }

Status Session::Save(const std::string& prefix) const noexcept {
  return Guard([&] {
    const std::shared_ptr<OpenedModel> opened = State::Borrow(state_.get());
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
    if (const std::shared_ptr<OpenedModel> opened = state_->opened.Close()) opened->session->Close();
  });
}

}  // namespace runnel::v1
