#include "runnel/model.h"

#include <mutex>

#include "backends/hexagon/destinations/table_destination.h"
#include "base/allocator.h"
#include "base/scheduler.h"
#include "formats/trace/step_stats.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/options.h"
#include "frontends/cpp/ports.h"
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
  for (size_t index = 0; index < inputs.size(); ++index) Narrow(interface.inputs[index], inputs[index]);
  return interface;
}

runnel::ModelOptions InnerOptions(const ModelOptions& options) {
  SessionConfig config = SessionConfigFromProto(ParseConfig(options.config));
  Require(options.device == "cpu" || options.device == "hexagon", "there is no device '", options.device,
          "'; use cpu or hexagon");
  config.uses_hexagon |= options.device == "hexagon";
  ConfigureThreads(config);
  return {.checkpoint = options.checkpoint,
          .rewrites = config.rewrites,
          .log_placement = config.log_device_placement,
          .single_threaded = config.single_threaded_executor,
          .timeout = std::chrono::milliseconds(config.operation_timeout_ms),
          .destination = OpenDestination(config)};
}

void DestroyModel(const runnel::Model* model) {
  delete model;
  ReleaseCachedBlocks();
}

}  // namespace

struct Model::State {
  std::shared_ptr<const runnel::Model> Borrow() {
    const std::lock_guard lock(mutex);
    return model;
  }

  Signature signature;
  std::mutex mutex;
  // Null once it is closed.
  std::shared_ptr<const runnel::Model> model;
};

Model::Model(std::unique_ptr<State> state) : state_(std::move(state)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

Result<Model> Model::Load(const std::string& path, const ModelOptions& options) noexcept {
  return Guard([&] {
    const runnel::ModelOptions inner = InnerOptions(options);
    const BackgroundScope loading;
    const ModelFile file = ReadModelFile(path, options.tags);
    auto state = std::make_unique<State>();
    InContext(
        [&] {
          auto model = std::make_unique<runnel::Model>(file, InterfaceFor(file, options), inner);
          state->model.reset(model.release(), DestroyModel);
        },
        path);
    state->signature = SignatureOf(state->model->interface());
    return Model(std::move(state));
  });
}

const Signature& Model::signature() const noexcept {
  static const Signature none;
  return state_ != nullptr ? state_->signature : none;
}

Result<Tensors> Model::Run(const Tensors& inputs, std::string* step_stats) const noexcept {
  return Guard([&] {
    const std::shared_ptr<const runnel::Model> model = state_ != nullptr ? state_->Borrow() : nullptr;
    if (model == nullptr) throw Cancelled("the model has been closed; load it again");
    StepTensors tensors(model->interface(), true);
    if (step_stats == nullptr) return tensors.Name(model->Run(tensors.Order(inputs)));
    StepRecorder recorder;
    Tensors outputs = tensors.Name(model->Run(tensors.Order(inputs), &recorder));
    proto::StepStats stats;
    AddTimeline(recorder.calls(), {}, false, stats);
    stats.SerializeToString(step_stats);
    return outputs;
  });
}

void Model::Close() noexcept {
  if (state_ == nullptr) return;
  std::shared_ptr<const runnel::Model> freed_unlocked;
  const std::lock_guard lock(state_->mutex);
  freed_unlocked.swap(state_->model);
}

}  // namespace runnel::v1
