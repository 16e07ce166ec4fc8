#include "serving/model/servable.h"

#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/files.h"
#include "cluster/profiler/profile.h"
#include "compiler/plan_cache.h"
#include "serving/model/printable.h"

namespace runnel::serving {
namespace {

// Callers can ask for any subset of the outputs. Further ones are served too, but nothing is kept about them.
constexpr size_t kMostEndpoints = 256;

// Whether rows go in and rows come out, as far as the signature tells.
bool CanBeBatched(const ServedSignature& signature, const ModelInterface& interface) {
  const auto has_rows = [](const ModelPort& port) {
    const PartialShape& shape = port.spec.shape;
    return !shape.known_rank || (!shape.dims.empty() && shape.dims[0] < 0);
  };
  return !signature.has_parts && !interface.inputs.empty() &&
         std::ranges::all_of(signature.interface.inputs, has_rows) &&
         std::ranges::all_of(interface.outputs, has_rows);
}

bool HaveEqualRows(const std::vector<Tensor>& inputs) {
  return std::ranges::all_of(
      inputs, [&](const Tensor& input) { return input.rank() > 0 && input.dim(0) == inputs[0].dim(0); });
}

}  // namespace

Servable::Servable(std::shared_ptr<ModelTraffic> traffic, int64_t version, const std::string& folder,
                   const ServableOptions& options)
    : traffic_(std::move(traffic)),
      version_(version),
      batching_(options.batching),
      checks_methods_(options.checks_methods) {
  std::string meta_graph;
  ModelFile file = ReadModelFile(folder, options.tags, &meta_graph);
  Require(!file.signatures.empty(), "'", folder, "' has no signature to serve; export a SavedModel with one");
  for (const auto& asset : file.assets) {
    if (!FileExists(asset.second))
      throw NotFound("the asset '", asset.second, "' is missing; copy the whole model");
  }
  signatures_ = std::make_unique<ServedSignatures>(file, std::exchange(meta_graph, {}));

  const ServedSignature* const usual = signatures_->Find("");
  std::vector<ModelInterface> steps;
  if (usual != nullptr) steps.push_back(signatures_->Get("", Code::kNotFound).interface);
  for (const auto& [name, signature] : signatures_->by_name) {
    if (signature.problem.ok()) steps.push_back(signature.interface);
  }
  if (steps.empty()) throw Error(signatures_->by_name.begin()->second.problem);
  // A model of one step would let go of its graph, which a request for fewer outputs needs.
  if (steps.size() == 1) steps.push_back(steps[0]);
  Samples samples = usual != nullptr && options.read_samples ? options.read_samples(*usual) : Samples();
  model_ = std::make_unique<Model>(std::move(file), "", options.config, steps, std::move(samples));
  std::vector<std::string> outputs;
  for (const ModelPort& output : steps[0].outputs) outputs.push_back(output.name);
  for (const absl::string_view line :
       absl::StrSplit(model_->Plan(steps[0])->narrowed.Describe(outputs), '\n', absl::SkipEmpty()))
    LogInfo(Printable(Cat(folder, ": ", line)));
  for (auto& [name, signature] : signatures_->by_name) {
    if (signature.problem.ok())
      signature.problem = Capture([&, &planned = signature] { model_->Plan(planned.interface); });
    if (!signature.problem.ok())
      LogPrintable(
          Cat("the signature '", name, "' of '", folder, "' cannot be run: ", signature.problem.message()));
  }
}

template <class Make>
std::shared_ptr<Endpoint> Servable::FindEndpoint(const std::string& key, const Make& make) {
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = endpoints_.find(key); found != endpoints_.end()) return found->second;
  }
  auto endpoint = std::make_shared<Endpoint>();
  make(*endpoint);
  const std::lock_guard lock(mutex_);
  return endpoints_.size() < kMostEndpoints ? endpoints_.emplace(key, endpoint).first->second : endpoint;
}

Invocation Servable::Bind(const ServedSignature& signature, std::vector<Tensor> inputs,
                          std::span<const std::string> outputs) {
  const bool is_exact = signature.CheckInputs(inputs);
  std::string key = is_exact ? "=" : "~";
  AppendToKey(key, signature.name);
  for (const std::string& output : outputs) AppendToKey(key, output);
  const auto make = [&](Endpoint& endpoint) {
    endpoint.signature = &signature;
    ModelInterface& interface = endpoint.interface = signature.interface;
    if (!outputs.empty()) interface.outputs.clear();
    for (const std::string& output : outputs) {
      Require(std::ranges::count(interface.outputs, output, &ModelPort::name) == 0, "the output '", output,
              "' is asked for twice");
      interface.outputs.push_back(signature.interface.outputs[signature.IndexOfOutput(output)]);
    }
    if (batching_ && CanBeBatched(signature, interface))
      endpoint.batcher = std::make_shared<Batcher>(*batching_);
    // The compiler believes declared shapes.
    for (ModelPort& input : interface.inputs) {
      if (!is_exact) input.spec.shape = {};
    }
  };
  return {FindEndpoint(key, make), std::move(inputs)};
}

Invocation Servable::Join(std::vector<Invocation> invocations) {
  Invocation joined{std::make_shared<Endpoint>()};
  ModelInterface& whole = joined.endpoint->interface;
  for (Invocation& part : invocations) {
    const ModelInterface& interface = part.endpoint->interface;
    whole.outputs.insert(whole.outputs.end(), interface.outputs.begin(), interface.outputs.end());
    for (size_t index = 0; index < part.inputs.size(); ++index) {
      if (std::ranges::count(whole.inputs, interface.inputs[index].tensor, &ModelPort::tensor) > 0) continue;
      whole.inputs.push_back(interface.inputs[index]);
      joined.inputs.push_back(std::move(part.inputs[index]));
    }
  }
  return joined;
}

std::vector<std::shared_ptr<const Endpoint>> Servable::ListEndpoints() const {
  const std::shared_lock lock(mutex_);
  std::vector<std::shared_ptr<const Endpoint>> endpoints;
  endpoints.reserve(endpoints_.size());
  for (const auto& entry : endpoints_) endpoints.push_back(entry.second);
  return endpoints;
}

void Servable::StartAlone(Endpoint& endpoint, std::vector<Tensor> inputs, std::shared_ptr<Step> step,
                          ResultsCallback done) {
  const BudgetScope counted(traffic_->queue->budget());
  endpoint.NoteShapes(inputs);
  LocalCall call = model_->Prepare(endpoint.interface, std::move(inputs));
  endpoint.NotePlan(call.plan->is_straight && !call.plan->may_change_state);
  if (auto watcher = Profile::Watch(*step, "SessionRun")) {
    done = [watcher = std::move(watcher), inner = std::move(done)](
               Status status, std::vector<Tensor> results) { inner(std::move(status), std::move(results)); };
  }
  call.step = std::move(step);
  model_->runner().Start(std::move(call), std::move(done));
}

void Servable::Start(Invocation invocation, std::shared_ptr<Step> step, ResultsCallback done) {
  Endpoint& endpoint = *invocation.endpoint;
  if (endpoint.batcher == nullptr || !HaveEqualRows(invocation.inputs))
    return StartAlone(endpoint, std::move(invocation.inputs), std::move(step), std::move(done));
  const bool may_repeat = !MayChangeState(endpoint.interface);
  endpoint.batcher->Add({
      .inputs = std::move(invocation.inputs),
      .cancellation = {step, &step->cancellation},
      .run =
          [self = shared_from_this(), kept = invocation.endpoint](
              std::shared_ptr<Step> batch_step, std::vector<Tensor> inputs, ResultsCallback results) {
            self->StartAlone(*kept, std::move(inputs), std::move(batch_step), std::move(results));
          },
      .done = std::move(done),
      .may_repeat = may_repeat,
      .on_start = [this](Clock::duration wait) { traffic_->statistics.batch_waits.Add(wait); },
  });
}

std::vector<Tensor> Servable::Run(Invocation invocation, std::chrono::milliseconds timeout) {
  invocation.endpoint->NoteShapes(invocation.inputs);
  LocalCall call = model_->Prepare(invocation.endpoint->interface, std::move(invocation.inputs));
  call.timeout = timeout;
  return model_->runner().Run(std::move(call));
}

}  // namespace runnel::serving
