#include "frontends/cli/job.h"

#include <algorithm>

#include "base/cores.h"
#include "base/deadline.h"
#include "base/files.h"
#include "formats/trace/chrome_trace.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/inputs.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/samples.h"
#include "frontends/cli/tables.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/ports.h"
#include "proto/config.pb.h"
#include "session/threads.h"

namespace runnel {
namespace {

// The model is read an extra time only if it must name or draw inputs, or if loading it needs their values.
std::vector<GivenInput> GatherInputs(const ModelArguments& arguments,
                                     const std::vector<std::string>& outputs) {
  std::vector<GivenInput> inputs = ReadGivenInputs(arguments);
  const bool has_samples = arguments.precision == "int8" || !arguments.calibration.empty();
  if (!arguments.draws_inputs && !has_samples && std::ranges::count(inputs, "", &GivenInput::name) == 0)
    return inputs;
  const ModelFile file = ReadModelFile(arguments.model, arguments.tags);
  const auto port = [&](const std::string& name) {
    return ChooseInterface(file, arguments.signature, {name}, {}, Outputs::kNone).inputs[0];
  };
  const auto tensor_of = [&](const std::string& name) { return port(name).tensor; };
  InContext(
      [&] {
        std::vector<std::string> fed;
        for (const GivenInput& input : inputs) {
          if (!input.name.empty()) fed.push_back(input.name);
        }
        CompleteInputs(inputs, ListInputs(file, arguments.signature, outputs, fed), arguments.draws_inputs,
                       tensor_of);
      },
      arguments.model);
  for (GivenInput& input : inputs)
    input.array = input.ValueFor(InContext([&] { return port(input.name).spec; }, arguments.model));
  return inputs;
}

// Samples are cut to the shapes of the arrays that are fed, which are the only sample if int8 has no others.
std::vector<v1::Tensors> CalibrationOf(const ModelArguments& arguments,
                                       const std::vector<GivenInput>& inputs) {
  if (arguments.calibration.empty() && arguments.precision != "int8") return {};
  std::vector<ModelPort> ports;
  std::vector<Tensor> arrays;
  for (const GivenInput& input : inputs) {
    ports.push_back({.name = input.name, .spec = {input.array.dtype(), PartialShape(input.array.shape())}});
    arrays.push_back(input.array);
  }
  std::vector<v1::Tensors> samples;
  for (const std::vector<Tensor>& values : ReadSamples(ports, arrays, arguments.calibration)) {
    v1::Tensors& sample = samples.emplace_back();
    for (size_t index = 0; index < inputs.size(); ++index)
      sample.emplace(inputs[index].name, v1::TensorAccess::Wrap(values[index]));
  }
  return samples;
}

TensorSpec DeclaredBy(const v1::TensorSpec& input) {
  return {static_cast<DType>(input.dtype), input.shape ? PartialShape(*input.shape) : PartialShape()};
}

}  // namespace

Job::Job(const ModelArguments& arguments, std::vector<std::string> targets)
    : output_files_(arguments),
      output_names_(output_files_.names()),
      targets_(std::move(targets)),
      trace_file_(arguments.trace) {
  FileSystemFor(trace_file_);
  proto::ConfigProto message;
  const SessionConfig config = ReadSessionConfig(arguments.config, message);
  ConfigureThreads(config);
  if (config.use_numa_affinity) KeepThreadOnNumaNode(NumaNodes().front());

  if (IsGtiPath(arguments.model)) {
    Require(arguments.byte_outputs.empty(), "a .gti file has no strings; use --output");
    timeout_ = std::chrono::milliseconds(config.operation_timeout_ms);
    tables_ = std::make_unique<TablesJob>(arguments, output_names_, config.log_device_placement);
    output_names_ = tables_->output_names();
  } else {
    Load(arguments, arguments.config.empty() ? std::nullopt : std::optional(message.SerializeAsString()));
  }
}

void Job::Load(const ModelArguments& arguments, const std::optional<std::string>& config) {
  const bool offloads = !arguments.device.empty() && arguments.device != "cpu";
  Require(arguments.device != "nop",
          "--device nop is a dry run of tables; make a .gti file with `runnel transfer`");
  Require(!offloads || arguments.target.empty(), "--device ", arguments.device,
          " is for a model that runs here; leave --target out");
  Require(
      (arguments.precision.empty() && arguments.calibration.empty()) ||
          (arguments.target.empty() && !offloads),
      "--precision and --calibrate are for a model that runs on this CPU; leave --target and --device out");

  const std::vector<GivenInput> given = GatherInputs(arguments, output_names_);
  std::vector<std::string> names;
  std::vector<v1::TensorSpec> specs;
  for (const GivenInput& input : given) {
    names.push_back(input.name);
    specs.push_back({input.name, static_cast<v1::DType>(input.array.dtype())});
    // Known shapes let more be folded, and so more move.
    if (offloads && input.array.has_value())
      specs.back().shape.emplace(input.array.shape().begin(), input.array.shape().end());
  }

  const LoadProgress progress;
  v1::Signature signature;
  if (arguments.target.empty()) {
    const v1::ModelOptions options{.tags = arguments.tags,
                                   .signature = arguments.signature,
                                   .inputs = specs,
                                   .outputs = output_names_,
                                   .checkpoint = arguments.checkpoint,
                                   .config = config,
                                   .device = offloads ? arguments.device : "cpu",
                                   .precision = arguments.precision,
                                   .calibration = CalibrationOf(arguments, given)};
    model_ = std::make_unique<v1::Model>(ValueOf(v1::Model::Load(arguments.model, options)));
    signature = model_->signature();
    std::fputs(model_->precision_report().c_str(), stderr);
  } else {
    const v1::SessionOptions options{.target = arguments.target,
                                     .tags = arguments.tags,
                                     .signature = arguments.signature,
                                     .checkpoint = arguments.checkpoint,
                                     .config = config,
                                     .tls = arguments.tls,
                                     .isolated = !targets_.empty()};
    session_ = std::make_unique<v1::Session>(ValueOf(v1::Session::Open(arguments.model, options)));
    signature = ValueOf(session_->Describe(names, output_names_));
  }

  for (size_t index = 0; index < specs.size(); ++index) {
    const v1::TensorSpec& input = signature.inputs[index];
    const Tensor value = given[index].ValueFor(DeclaredBy(input));
    InContext([&] { v1::CheckInput(input, value); }, given[index].source);
    Require(inputs_.emplace(input.name, v1::TensorAccess::Wrap(value)).second, "input '", input.name,
            "' is fed twice; give it once");
  }
  output_names_.clear();
  for (const v1::TensorSpec& output : signature.outputs) output_names_.push_back(output.name);
}

Job::~Job() = default;

std::vector<Tensor> Job::Step(proto::StepStats* trace) const {
  if (tables_ != nullptr) {
    if (trace != nullptr) throw Unimplemented("the device's executor keeps no times; leave --profile out");
    const auto cancellation = std::make_shared<Cancellation>();
    const OperationDeadline deadline(timeout_, cancellation);
    return tables_->Step(*cancellation);
  }
  std::string serialized;
  std::string* stats = trace != nullptr ? &serialized : nullptr;
  const v1::Tensors named =
      ValueOf(session_ != nullptr ? session_->Run(inputs_, output_names_, targets_, stats)
                                  : model_->Run(inputs_, stats));
  if (trace != nullptr) trace->ParseFromString(serialized);
  std::vector<Tensor> outputs;
  outputs.reserve(output_names_.size());
  for (const std::string& name : output_names_) outputs.push_back(v1::TensorAccess::Unwrap(named.at(name)));
  return outputs;
}

std::vector<Tensor> Job::StepAndSaveTrace() const {
  if (trace_file_.empty()) return Step();
  proto::StepStats trace;
  std::vector<Tensor> outputs = Step(&trace);
  WriteFileAtomically(trace_file_, ChromeTrace(trace));
  return outputs;
}

NamedArrays Job::Named(const std::vector<Tensor>& outputs) const {
  NamedArrays named;
  for (size_t index = 0; index < outputs.size(); ++index)
    named.emplace_back(output_names_[index], outputs[index]);
  return named;
}

void Job::Save(const std::vector<Tensor>& outputs) const { output_files_.Save(Named(outputs)); }

void Job::Print(const std::vector<Tensor>& outputs, bool as_json) const {
  output_files_.Print(Named(outputs), as_json);
}

}  // namespace runnel
