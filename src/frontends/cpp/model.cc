#include "runnel/model.h"

#include <utility>

#include "base/log.h"
#include "base/scheduler.h"
#include "formats/trace/step_stats.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/options.h"
#include "frontends/cpp/ports.h"
#include "proto/config.pb.h"
#include "session/closable.h"
#include "session/model.h"
#include "session/threads.h"

namespace runnel::v1 {
namespace {

void Narrow(ModelPort& port, const TensorSpec& wanted) {
  if (port.spec.dtype == runnel::DType::kInvalid) port.spec.dtype = static_cast<runnel::DType>(wanted.dtype);
  Require(port.spec.dtype != runnel::DType::kInvalid, "the model declares no dtype for input '", port.name,
          "'; give one in the options");
  if (!wanted.shape) return;
  const PartialShape given(*wanted.shape);
  Require(Capture([&] { port.spec.shape = port.spec.shape.MergedWith(given); }).ok(), "input '", port.name,
          "' must have shape ", port.spec.shape, " but is given ", given, "; reshape it first");
}

ModelInterface InterfaceFor(const ModelFile& file, const ModelOptions& options) {
  std::vector<TensorSpec> inputs;
  if (options.inputs) {
    inputs = *options.inputs;
  } else {
    for (std::string& name : ListInputs(file, options.signature, options.outputs))
      inputs.push_back({std::move(name)});
  }
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorSpec& input : inputs) names.push_back(input.name);
  ModelInterface interface = ChooseInterface(file, options.signature, names, options.outputs);
  for (size_t index = 0; index < inputs.size(); ++index) {
    ModelPort& input = interface.inputs[index];
    Narrow(input, inputs[index]);
    if (input.is_superseded)
      LogWarning(Cat("input '", input.name, "' is ignored, because a later one feeds the same tensor, '",
                     input.tensor, "'"));
  }
  return interface;
}

SessionConfig ConfigOf(const ModelOptions& options) {
  SessionConfig config = SessionConfigFromProto(ParseConfig(options.config));
  Require(options.device == "cpu" || options.device == "hexagon", "there is no device '", options.device,
          "'; use cpu or hexagon");
  config.uses_hexagon |= options.device == "hexagon";
  if (!options.precision.empty()) config.rewrites.precision = ParsePrecision(options.precision);
  return config;
}

// A model, with the steps that runs may name.
class LoadedModel {
 public:
  LoadedModel(ModelFile file, const ModelOptions& options, SessionConfig config) {
    const bool is_whole = !options.inputs && options.outputs.empty();
    const ModelSignature* const chosen = ChooseSignature(file, options.signature);
    const bool has_default = !is_whole || chosen != nullptr || file.signatures.empty();
    Offer("", file, options);
    if (has_default) signature = SignatureOf(Find(""));
    for (const auto& [key, declared] : file.signatures) {
      if (!is_whole) break;
      signatures.emplace(key, SignatureOf(declared));
      if (&declared == chosen) {
        positions_.emplace(key, 0);
      } else {
        Offer(key, file, {.signature = key});
      }
    }
    Samples samples;
    for (const Tensors& inputs : options.calibration) {
      samples.push_back(
          InContext([&] { return StepTensors(Find(""), true).Order(inputs); }, "a calibration sample"));
      // The caller's memory need not outlive the loading.
      for (runnel::Tensor& input : samples.back()) input = input.Clone();
    }
    model.emplace(std::move(file), options.checkpoint, std::move(config),
                  std::span(steps_).first(has_default ? steps_.size() : 0), std::move(samples));
    if (!has_default) return;
    std::vector<std::string> names;
    for (const ModelPort& output : steps_[0].outputs) names.push_back(output.name);
    precision_report = model->Plan(steps_[0])->narrowed.Describe(names);
  }

  const ModelInterface& Find(const std::string& key) const {
    if (const auto found = positions_.find(key); found != positions_.end()) return steps_[found->second];
    if (const auto found = refusals_.find(key); found != refusals_.end()) throw Error(found->second);
    std::vector<std::string_view> keys;
    keys.reserve(signatures.size());
    for (const auto& offered : signatures) keys.push_back(offered.first);
    throw NotFound("the model has no signature '", key, "'; ",
                   keys.empty() ? "load it without `inputs` and `outputs`" : SuggestNames(key, keys));
  }

  Signature signature;
  std::map<std::string, Signature> signatures;
  std::optional<runnel::Model> model;
  std::string precision_report;

 private:
  // A signature that Runnel cannot feed, such as a sparse one, fails only the runs that name it.
  void Offer(const std::string& key, const ModelFile& file, const ModelOptions& options) {
    const runnel::Status status = Capture([&] {
      steps_.push_back(InterfaceFor(file, options));
      positions_.emplace(key, steps_.size() - 1);
    });
    if (!status.ok()) refusals_.emplace(key, status);
  }

  std::vector<ModelInterface> steps_;
  std::map<std::string, size_t> positions_;
  std::map<std::string, runnel::Status> refusals_;
};

// One run, from its named inputs to its named outputs.
class ModelRun {
 public:
  ModelRun(std::shared_ptr<LoadedModel> loaded, const RunOptions& options)
      : loaded_(std::move(loaded)),
        interface_(loaded_->Find(options.signature)),
        timeout_(options.timeout),
        stop_(options.stop) {
    Require(timeout_.count() >= 0, "the timeout is negative; give zero for none");
  }

  LocalRunner& runner() const { return loaded_->model->runner(); }

  LocalCall Prepare(const Tensors& inputs) {
    LocalCall call = loaded_->model->Prepare(interface_, tensors_.Order(inputs));
    call.timeout = timeout_;
    if (stop_.stop_possible()) on_stop_.emplace(stop_, CancelStep{call.step});
    return call;
  }

  Tensors Finish(std::vector<runnel::Tensor> outputs) const { return tensors_.Name(std::move(outputs)); }

 private:
  struct CancelStep {
    void operator()() const {
      if (const auto held = step.lock())
        held->cancellation.Cancel(Cancelled("the caller has cancelled the step").status());
    }
    std::weak_ptr<Step> step;
  };

  const std::shared_ptr<LoadedModel> loaded_;
  const ModelInterface& interface_;
  const std::chrono::milliseconds timeout_;
  const std::stop_token stop_;
  StepTensors tensors_{interface_, true};
  std::optional<std::stop_callback<CancelStep>> on_stop_;
};

}  // namespace

struct Model::State {
  explicit State(const std::shared_ptr<LoadedModel>& model)
      : signature(model->signature),
        signatures(model->signatures),
        precision_report(model->precision_report),
        loaded(model, ModelClosed) {}

  static std::shared_ptr<LoadedModel> Borrow(const State* state) {
    if (state == nullptr) throw ModelClosed();
    return state->loaded.Borrow();
  }

  const Signature signature;
  const std::map<std::string, Signature> signatures;
  const std::string precision_report;
  Closable<LoadedModel> loaded;
};

Model::Model(std::unique_ptr<State> state) : state_(std::move(state)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

Result<Model> Model::Load(const std::string& path, const ModelOptions& options) noexcept {
  return Guard([&] {
    const SessionConfig config = ConfigOf(options);
    ConfigureThreads(config);
    const BackgroundScope loading;
    ModelFile file = ReadModelFile(path, options.tags);
    const auto load = [&] { return std::make_shared<LoadedModel>(std::move(file), options, config); };
    return Model(std::make_unique<State>(InContext(load, path)));
  });
}

const Signature& Model::signature() const noexcept {
  static const Signature none;
  return state_ != nullptr ? state_->signature : none;
}

const std::map<std::string, Signature>& Model::signatures() const noexcept {
  static const std::map<std::string, Signature> none;
  return state_ != nullptr ? state_->signatures : none;
}

const std::string& Model::precision_report() const noexcept {
  static const std::string none;
  return state_ != nullptr ? state_->precision_report : none;
}

Result<Tensors> Model::Run(const Tensors& inputs, std::string* step_stats) const noexcept {
  return Run(inputs, RunOptions(), step_stats);
}

Result<Tensors> Model::Run(const Tensors& inputs, const RunOptions& options,
                           std::string* step_stats) const noexcept {
  return Guard([&] {
    ModelRun run(State::Borrow(state_.get()), options);
    if (step_stats == nullptr) return run.Finish(run.runner().Run(run.Prepare(inputs)));
    proto::StepStats trace;
    Tensors outputs = run.Finish(run.runner().Run(run.Prepare(inputs), &trace));
    trace.SerializeToString(step_stats);
    return outputs;
  });
}

Status Model::Start(Tensors inputs, std::function<void(Result<Tensors> outputs)> done,
                    const RunOptions& options) const noexcept {
  return Guard([&] {
    Require(done != nullptr, "the run has no callback; give one that takes its outputs");
    auto run = std::make_shared<ModelRun>(State::Borrow(state_.get()), options);
    auto finish = [run, done = std::move(done)](const runnel::Status& status,
                                                std::vector<runnel::Tensor> outputs) {
      done(Guard([&] {
        ThrowIfError(status);
        return run->Finish(std::move(outputs));
      }));
    };
    RunSoon([run, inputs = std::move(inputs), finish = std::move(finish)] {
      const runnel::Status status = Capture([&] { run->runner().Start(run->Prepare(inputs), finish); });
      if (!status.ok()) finish(status, {});
    });
  });
}

void Model::Close() noexcept {
  if (state_ != nullptr) state_->loaded.Close();
}

}  // namespace runnel::v1
