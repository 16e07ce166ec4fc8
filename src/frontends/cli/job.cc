#include "frontends/cli/job.h"

#include <absl/strings/str_replace.h>

#include <cstdio>

#include "base/cores.h"
#include "base/deadline.h"
#include "base/files.h"
#include "formats/npy.h"
#include "formats/trace/chrome_trace.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/samples.h"
#include "frontends/cli/tables.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/ports.h"
#include "proto/config.pb.h"
#include "session/threads.h"

namespace runnel {
namespace {

constexpr int64_t kMostPrintedElements = 1000;

// One string takes the rank that its input declares, and several make a batch.
Tensor ReadStrings(const std::vector<std::string>& files, const v1::TensorSpec& declared) {
  const size_t rank = declared.shape ? declared.shape->size() : 0;
  std::vector<std::string> contents;
  contents.reserve(files.size());
  for (const std::string& file : files) contents.push_back(ReadFile(file));
  Shape shape;
  if (files.size() > 1 || rank > 0) shape.Append(std::ssize(files));
  while (shape.rank() < rank) shape.Append(1);
  return Tensor::Of(shape, contents);
}

// Samples are cut to the shapes of the arrays that are fed, which are the only sample if int8 has no others.
std::vector<v1::Tensors> CalibrationOf(const ModelArguments& arguments,
                                       const std::vector<v1::TensorSpec>& specs,
                                       const std::vector<Tensor>& arrays) {
  if (arguments.calibration.empty() && (arguments.precision != "int8" || arrays.size() < specs.size()))
    return {};
  Require(arrays.size() == specs.size(), "--calibrate takes only arrays; give each input with --input");
  std::vector<ModelPort> ports(specs.size());
  for (size_t index = 0; index < specs.size(); ++index) {
    ports[index].name = specs[index].name;
    ports[index].spec = {arrays[index].dtype(), PartialShape(arrays[index].shape())};
  }
  std::vector<v1::Tensors> samples;
  for (const std::vector<Tensor>& values : ReadSamples(ports, arrays, arguments.calibration)) {
    v1::Tensors& sample = samples.emplace_back();
    for (size_t index = 0; index < specs.size(); ++index)
      sample.emplace(specs[index].name, v1::TensorAccess::Wrap(values[index]));
  }
  return samples;
}

void WriteStrings(const std::string& name, const Tensor& value, const std::string& pattern) {
  constexpr absl::string_view kIndex = "{}";
  Require(value.dtype() == DType::kString, "--output-bytes saves strings, but '", name, "' is ", value,
          "; use --output");
  Require(value.elements() == 1 || pattern.find(ToStd(kIndex)) != std::string::npos, "'", name, "' is ",
          value, ", and '", pattern,
          "' can hold one string; put {} in the name, to stand for each one's index");
  for (int64_t index = 0; index < value.elements(); ++index)
    WriteFileAtomically(absl::StrReplaceAll(pattern, {{kIndex, Cat(index)}}),
                        value.data<std::string>()[index]);
}

}  // namespace

Job::Job(const ModelArguments& arguments, std::vector<std::string> targets)
    : targets_(std::move(targets)), trace_file_(arguments.trace) {
  NamedFiles outputs = SplitAssignments(arguments.outputs, "--output", false);
  output_names_ = std::move(outputs.names);
  output_files_ = std::move(outputs.files);
  const NamedFiles strings = SplitAssignments(arguments.byte_outputs, "--output-bytes", true);
  output_names_.insert(output_names_.end(), strings.names.begin(), strings.names.end());
  output_files_.insert(output_files_.end(), strings.files.begin(), strings.files.end());
  byte_outputs_ = strings.names.size();
  // An unknown scheme is refused before the work, whose result it would lose.
  for (const std::string& file : output_files_) FileSystemFor(file);
  FileSystemFor(trace_file_);
  proto::ConfigProto message;
  const SessionConfig config = ReadSessionConfig(arguments.config, message);
  ConfigureThreads(config);
  if (config.use_numa_affinity) KeepThreadOnNumaNode(NumaNodes().front());

  if (IsGtiPath(arguments.model)) {
    Require(byte_outputs_ == 0, "a .gti file has no strings; use --output");
    timeout_ = std::chrono::milliseconds(config.operation_timeout_ms);
    tables_ = std::make_unique<TablesJob>(arguments, config.log_device_placement);
    output_names_ = tables_->output_names();
  } else {
    Load(arguments, arguments.config.empty() ? std::nullopt : std::optional(message.SerializeAsString()));
  }
  output_files_.resize(output_names_.size());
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

  NamedFiles inputs = SplitAssignments(arguments.inputs, "--input", true);
  std::vector<Tensor> arrays;
  std::vector<v1::TensorSpec> specs;
  for (size_t index = 0; index < inputs.names.size(); ++index) {
    const Tensor& array = arrays.emplace_back(ReadNpy(inputs.files[index]));
    specs.push_back({inputs.names[index], static_cast<v1::DType>(array.dtype())});
    // Known shapes let more be folded, and so more move.
    if (offloads) specs.back().shape.emplace(array.shape().begin(), array.shape().end());
  }
  const NamedFiles strings = SplitAssignments(arguments.byte_inputs, "--input-bytes", true);
  std::map<std::string, std::vector<std::string>> string_files;
  for (size_t index = 0; index < strings.names.size(); ++index)
    string_files[strings.names[index]].push_back(strings.files[index]);
  for (const auto& [name, files] : string_files) {
    inputs.names.push_back(name);
    inputs.files.push_back(files[0]);
    specs.push_back({name, v1::DType::kString});
  }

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
                                   .calibration = CalibrationOf(arguments, specs, arrays)};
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
    signature = ValueOf(session_->Describe(inputs.names, output_names_));
  }

  for (size_t index = 0; index < specs.size(); ++index) {
    const v1::TensorSpec& input = signature.inputs[index];
    const Tensor value = index < arrays.size() ? arrays[index] : ReadStrings(string_files[input.name], input);
    InContext([&] { v1::CheckInput(input, value); }, inputs.files[index]);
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

void Job::Save(const std::vector<Tensor>& outputs) const {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (index >= outputs.size() - byte_outputs_) {
      WriteStrings(output_names_[index], outputs[index], output_files_[index]);
    } else if (!output_files_[index].empty()) {
      WriteNpy(output_files_[index], outputs[index]);
    }
  }
}

void Job::Print(const std::vector<Tensor>& outputs) const {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!output_files_[index].empty()) continue;
    const Tensor& value = outputs[index];
    std::puts(
        Cat(output_names_[index], ": ", value, " ", FormatElements(value, kMostPrintedElements)).c_str());
  }
}

}  // namespace runnel
