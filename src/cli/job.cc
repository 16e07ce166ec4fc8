#include "cli/job.h"

#include <cstdio>

#include "base/deadline.h"
#include "base/error.h"
#include "base/numa.h"
#include "cli/arguments.h"
#include "cli/tables.h"
#include "cli/threads.h"
#include "client/session.h"
#include "formats/npy.h"
#include "session/model_parts.h"
#include "trace/chrome_trace.h"
#include "trace/step_stats.h"

namespace runnel {
namespace {

constexpr int64_t kMostPrintedElements = 1000;

// One string takes the rank that its input declares, and several make a batch.
Tensor ReadStrings(const std::vector<std::string>& files, const PartialShape& declared) {
  std::vector<std::string> contents;
  contents.reserve(files.size());
  for (const std::string& file : files) contents.push_back(ReadFile(file));
  Shape shape;
  if (files.size() > 1 || !declared.dims.empty()) shape.Append(std::ssize(files));
  while (shape.rank() < std::ssize(declared.dims)) shape.Append(1);
  return Tensor::Of(shape, contents);
}

}  // namespace

Job::Job(const ModelArguments& arguments, std::vector<std::string> targets)
    : targets_(std::move(targets)), trace_file_(arguments.trace) {
  NamedFiles inputs = SplitAssignments(arguments.inputs, "--input", true);
  const NamedFiles strings = SplitAssignments(arguments.byte_inputs, "--input-bytes", true);
  std::map<std::string, std::vector<std::string>> string_files;
  for (size_t index = 0; index < strings.names.size(); ++index)
    string_files[strings.names[index]].push_back(strings.files[index]);
  const size_t arrays = inputs.names.size();
  for (const auto& [name, files] : string_files) {
    inputs.names.push_back(name);
    inputs.files.push_back(files[0]);
  }
  const NamedFiles outputs = SplitAssignments(arguments.outputs, "--output", false);
  proto::ConfigProto message;
  const SessionConfig config = arguments.config.empty() ? SessionConfigFromProto(message)
                                                        : ReadSessionConfig(arguments.config, message);
  ConfigureThreads(config);
  if (config.use_numa_affinity) KeepThreadOnNumaNode(NumaNodes().front());

  output_files_ = outputs.files;
  timeout_ = std::chrono::milliseconds(config.operation_timeout_ms);
  if (IsGtiPath(arguments.model)) {
    tables_ = std::make_unique<TablesJob>(arguments, config.log_device_placement);
    for (const std::string& name : tables_->output_names()) interface_.outputs.push_back({name, name});
    output_files_.resize(interface_.outputs.size());
    return;
  }
  const bool offloads = !arguments.device.empty() && arguments.device != "cpu";
  Require(arguments.device != "nop",
          "--device nop is a dry run of tables; make a .gti file with `runnel transfer`");
  Require(!offloads || arguments.target.empty(), "--device ", arguments.device,
          " is for a model that runs here; leave --target out");
  const std::shared_ptr<const Destination> destination =
      offloads ? OpenTableDestination(arguments.device) : nullptr;

  const ModelFile file = ReadModelFile(arguments.model, arguments.tags);
  const auto in_model = [&](const auto& body) { return InContext(body, arguments.model); };
  interface_ =
      in_model([&] { return ChooseInterface(file, arguments.signature, inputs.names, outputs.names); });
  for (size_t index = 0; index < inputs.files.size(); ++index) {
    ModelPort& port = interface_.inputs[index];
    const Tensor& value = inputs_.emplace_back(
        index < arrays ? ReadNpy(inputs.files[index])
                       : ReadStrings(string_files[inputs.names[index]], port.spec.shape));
    if (port.spec.dtype == DType::kInvalid) port.spec.dtype = value.dtype();
    InContext([&] { CheckInput(port, value); }, inputs.files[index]);
    // Known shapes let more be folded, and so more move.
    if (offloads) port.spec.shape = PartialShape(value.shape());
  }
  output_files_.resize(interface_.outputs.size());
  saver_ = file.saver;
  if (!arguments.target.empty()) {
    // Restoring must not overwrite the variables of a job that is training on the cluster.
    const bool has_own_state =
        !targets_.empty() || !in_model([&] { return ListSetupCalls(file, arguments.checkpoint); }).empty();
    if (has_own_state) message.set_isolate_session_state(true);
    if (arguments.config.empty()) message.set_allow_soft_placement(true);
    session_ = in_model([&] {
      return ClientSession::Open(arguments.target, file.graph, message, ReadAccess(arguments.tls));
    });
    in_model([&] { session_->SetUp(file, arguments.checkpoint); });
    return;
  }
  const ModelOptions options{.checkpoint = arguments.checkpoint,
                             .rewrites = config.rewrites,
                             .log_placement = config.log_device_placement,
                             .single_threaded = config.single_threaded_executor,
                             .timeout = timeout_,
                             .destination = destination};
  model_ = in_model([&] { return std::make_unique<Model>(file, interface_, options); });
}

Job::~Job() = default;

std::vector<Tensor> Job::Step(proto::StepStats* trace) const {
  if (tables_ != nullptr) {
    if (trace != nullptr) throw Unimplemented("the device's executor keeps no times; leave --profile out");
    const auto cancellation = std::make_shared<Cancellation>();
    const OperationDeadline deadline(timeout_, cancellation);
    return tables_->Step(*cancellation);
  }
  if (session_ != nullptr) {
    StepRequest request{.targets = targets_};
    std::vector<Tensor> feeds;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const ModelPort& input = interface_.inputs[index];
      if (input.is_superseded) continue;
      request.feeds.push_back(input.tensor);
      feeds.push_back(inputs_[index]);
    }
    for (const ModelPort& output : interface_.outputs) request.fetches.push_back(output.tensor);
    if (trace == nullptr) return session_->Run(request, std::move(feeds));
    proto::RunOptions options;
    options.set_trace_level(proto::RunOptions::FULL_TRACE);
    proto::RunMetadata metadata;
    std::vector<Tensor> outputs = session_->Run(request, std::move(feeds), options, &metadata);
    trace->Swap(metadata.mutable_step_stats());
    return outputs;
  }
  if (trace == nullptr) return model_->Run(inputs_);
  StepRecorder recorder;
  std::vector<Tensor> outputs = model_->Run(inputs_, &recorder);
  AddTimeline(recorder.calls(), {}, false, *trace);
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
    if (!output_files_[index].empty()) WriteNpy(output_files_[index], outputs[index]);
  }
}

void Job::Print(const std::vector<Tensor>& outputs) const {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!output_files_[index].empty()) continue;
    const Tensor& value = outputs[index];
    std::puts(
        Cat(interface_.outputs[index].name, ": ", value, " ", FormatElements(value, kMostPrintedElements))
            .c_str());
  }
}

}  // namespace runnel
