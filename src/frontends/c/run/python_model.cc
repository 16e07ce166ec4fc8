// The functions through which the Python package runs a model. They are no public API: the package and the
// library are released together. python/runnel/_library.py declares them.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/caller_cancellation.h"
#include "base/deadline.h"
#include "base/scheduler.h"
#include "formats/gti.h"
#include "frontends/c/values/tensor.h"
#include "proto/config.pb.h"
#include "session/closable.h"
#include "session/input_conversion.h"
#include "session/model.h"
#include "session/table_model.h"
#include "session/threads.h"

using namespace runnel;
using namespace runnel::c_api;

// An input or an output. A negative rank or size may vary.
struct Runnel_Port {
  const char* signature;
  const char* name;
  int is_output;
  int dtype;
  int rank;
  const int64_t* dims;
};

struct Runnel_LoadOptions {
  const char* const* tags;
  int num_tags;
  // The empty string stands for the default of each.
  const char* signature;
  const char* checkpoint;
  const char* device;
  const char* precision;
  // For each calibration sample in turn, a tensor for each of the names.
  const char* const* sample_names;
  int num_sample_names;
  TF_Tensor* const* samples;
  int num_sample_tensors;
};

struct Runnel_Model {
  // One of the two is null.
  Runnel_Model(std::shared_ptr<Model> graph, std::shared_ptr<TableModel> tables)
      : has_tables(tables != nullptr),
        model(std::move(graph), ModelClosed),
        tables(std::move(tables), ModelClosed) {}

  const bool has_tables;
  std::map<std::string, ModelSignature> signatures;
  // Of a model with no signature, in its own order. They are listed under an empty key.
  ModelInterface unnamed;
  // They point into those two.
  std::vector<Runnel_Port> ports;
  PlanCache<ModelInterface> interfaces;
  Cancellation closing;
  Closable<Model> model;
  Closable<TableModel> tables;
};

namespace {

void ListPorts(Runnel_Model& model) {
  const auto list = [&](const char* signature, const std::string& name, int is_output,
                        const TensorSpec& spec) {
    const int rank = spec.shape.known_rank ? static_cast<int>(spec.shape.dims.size()) : -1;
    model.ports.push_back(
        {signature, name.c_str(), is_output, static_cast<int>(spec.dtype), rank, spec.shape.dims.data()});
  };
  for (const ModelPort& input : model.unnamed.inputs) list("", input.name, 0, input.spec);
  for (const ModelPort& output : model.unnamed.outputs) list("", output.name, 1, output.spec);
  for (const auto& [key, signature] : model.signatures) {
    for (const auto& [name, input] : signature.inputs) list(key.c_str(), name, 0, input.spec);
    for (const auto& [name, output] : signature.outputs) list(key.c_str(), name, 1, output.spec);
  }
}

// Of two names for one tensor the later counts, whether they are keys of the signature or not.
ModelInterface WithLastFeeds(ModelInterface interface) {
  std::set<std::string> fed;
  for (auto input = interface.inputs.rbegin(); input != interface.inputs.rend(); ++input)
    input->is_superseded = !fed.insert(input->tensor).second;
  return interface;
}

// So that a model that cannot run says so as it loads.
void PlanDefaultSignature(Model& model, const Runnel_LoadOptions& options) {
  const std::vector<std::string> inputs = ListInputs(model.file(), options.signature, {});
  const ModelInterface interface =
      WithLastFeeds(ChooseInterface(model.file(), options.signature, inputs, {}));
  Samples samples;
  for (const TF_Tensor* tensor : Array(options.samples, options.num_sample_tensors, "samples")) {
    if (samples.empty())
      Require(Texts(options.sample_names, options.num_sample_names, "names", "a name") == inputs,
              "a calibration sample must hold each of the signature's inputs, and no more");
    if (samples.empty() || samples.back().size() == inputs.size()) samples.emplace_back();
    const ModelPort& input = interface.inputs[samples.back().size()];
    samples.back().push_back(ConvertInput(input.name, CopyOf(tensor), input.spec.dtype));
  }
  model.SetSamples(interface, std::move(samples));
  model.Plan(interface);
}

std::unique_ptr<Runnel_Model> LoadGraph(const char* path, const Runnel_LoadOptions& options) {
  SessionConfig config = SessionConfigFromProto({});
  config.uses_hexagon = std::string_view(options.device) == "hexagon";
  if (*options.precision != '\0') config.rewrites.precision = ParsePrecision(options.precision);
  ConfigureThreads(config);
  const BackgroundScope loading;
  ModelFile file = ReadModelFile(path, Texts(options.tags, options.num_tags, "tags", "a tag"));
  Require(file.kind != ModelFile::Kind::kMetaGraph || !file.saver || *options.checkpoint != '\0', "'", path,
          "' is a MetaGraph, which holds no weights; give the prefix of its checkpoint as `checkpoint`");
  return InContext(
      [&] {
        const auto loaded = std::make_shared<Model>(std::move(file), options.checkpoint, config);
        const ModelFile& read = loaded->file();
        auto model = std::make_unique<Runnel_Model>(loaded, nullptr);
        model->signatures = read.signatures;
        if (read.signatures.empty()) model->unnamed.inputs = GuessInterface(read.graph).inputs;
        for (ModelPort& input : model->unnamed.inputs) input.name = ParseTensorName(input.tensor).node;
        const ModelSignature* chosen = ChooseSignature(read, options.signature);
        const bool has_default = chosen != nullptr && !chosen->outputs.empty();
        Require(has_default || options.num_sample_tensors == 0,
                "calibration needs a default signature; name one as `signature`");
        if (has_default) PlanDefaultSignature(*loaded, options);
        return model;
      },
      path);
}

std::unique_ptr<Runnel_Model> LoadTables(const char* path, const Runnel_LoadOptions& options) {
  const auto tables = std::make_shared<TableModel>(path, *options.device != '\0' ? options.device : "cpu");
  auto model = std::make_unique<Runnel_Model>(nullptr, tables);
  model->unnamed = tables->interface();
  return model;
}

std::vector<Tensor> RunGraph(Runnel_Model& model, const char* signature, const std::vector<std::string>& fed,
                             std::vector<Tensor> values, const std::vector<std::string>& fetched,
                             std::chrono::milliseconds timeout) {
  const std::shared_ptr<Model> loaded = model.model.Borrow();
  const auto interface = model.interfaces.Get(PlanKey(signature, fed, fetched), [&] {
    return std::make_shared<ModelInterface>(
        WithLastFeeds(ChooseInterface(loaded->file(), signature, fed, fetched)));
  });
  for (size_t index = 0; index < fed.size(); ++index)
    values[index] = ConvertInput(fed[index], values[index], interface->inputs[index].spec.dtype);
  LocalCall call = loaded->Prepare(*interface, std::move(values));
  call.timeout = timeout;
  const FollowCancellation follow_close(call.cancellation(), &model.closing);
  return loaded->runner().Run(std::move(call));
}

std::vector<Tensor> RunTables(Runnel_Model& model, const std::vector<std::string>& fed,
                              const std::vector<Tensor>& values, const std::vector<std::string>& fetched,
                              std::chrono::milliseconds timeout) {
  const std::shared_ptr<TableModel> tables = model.tables.Borrow();
  const auto cancellation = std::make_shared<Cancellation>();
  const OperationDeadline deadline(timeout, cancellation);
  const FollowCancellation follow_caller(cancellation);
  const FollowCancellation follow_close(cancellation, &model.closing);
  return tables->Run(tables->Order(fed, values), fetched, *cancellation);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Runnel_Model* Runnel_LoadModel(const char* path, const Runnel_LoadOptions* options, TF_Status* status) {
  return Report(status, [&] {
    std::unique_ptr<Runnel_Model> model =
        IsGtiPath(path) ? LoadTables(path, *options) : LoadGraph(path, *options);
    ListPorts(*model);
    return model.release();
  });
}

// Null past the last.
const Runnel_Port* Runnel_ModelPort(const Runnel_Model* model, size_t index) {
  return index < model->ports.size() ? &model->ports[index] : nullptr;
}

void Runnel_RunModel(Runnel_Model* model, const char* signature, const char* const* input_names,
                     TF_Tensor* const* inputs, int num_inputs, const char* const* output_names,
                     TF_Tensor** outputs, int num_outputs, int64_t timeout_ms, TF_Status* status) {
  Report(status, [&] {
    const std::vector<std::string> fed = Texts(input_names, num_inputs, "inputs", "a name");
    const std::vector<std::string> fetched = Texts(output_names, num_outputs, "outputs", "a name");
    std::vector<Tensor> values(fed.size());
    std::ranges::transform(Array(inputs, num_inputs, "inputs"), values.begin(), ViewOf);
    const std::chrono::milliseconds timeout(timeout_ms);
    GiveTensors(model->has_tables ? RunTables(*model, fed, values, fetched, timeout)
                                  : RunGraph(*model, signature, fed, std::move(values), fetched, timeout),
                {outputs, fetched.size()});
  });
}

void Runnel_CloseModel(Runnel_Model* model) {
  Logged([&] {
    model->closing.Cancel(ModelClosed().status());
    model->model.Close();
    model->tables.Close();
  });
}

void Runnel_DeleteModel(Runnel_Model* model) { delete model; }

}  // extern "C"
#pragma GCC visibility pop
