// The functions through which the Python package runs a Model. They are no public API: the package and the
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
#include "base/scheduler.h"
#include "frontends/c/values/tensor.h"
#include "proto/config.pb.h"
#include "session/closable.h"
#include "session/model.h"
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

struct Runnel_Model {
  explicit Runnel_Model(std::shared_ptr<Model> loaded)
      : signatures(loaded->file().signatures), model(std::move(loaded), ModelClosed) {}

  const std::map<std::string, ModelSignature> signatures;
  // A bare graph's, in its own order. They are listed as the inputs of a signature with an empty key.
  std::vector<ModelPort> placeholders;
  // They point into those two.
  std::vector<Runnel_Port> ports;
  PlanCache<ModelInterface> interfaces;
  Cancellation closing;
  Closable<Model> model;
};

namespace {

void ListPorts(Runnel_Model& model, const ModelFile& file) {
  const auto list = [&](const char* signature, const std::string& name, int is_output,
                        const TensorSpec& spec) {
    const int rank = spec.shape.known_rank ? static_cast<int>(spec.shape.dims.size()) : -1;
    model.ports.push_back(
        {signature, name.c_str(), is_output, static_cast<int>(spec.dtype), rank, spec.shape.dims.data()});
  };
  if (file.kind == ModelFile::Kind::kGraphDef) model.placeholders = GuessInterface(file.graph).inputs;
  for (ModelPort& input : model.placeholders) {
    input.name = ParseTensorName(input.tensor).node;
    list("", input.name, 0, input.spec);
  }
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

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Runnel_Model* Runnel_LoadModel(const char* path, const char* const* tags, int num_tags, int uses_hexagon,
                               TF_Status* status) {
  return Report(status, [&] {
    SessionConfig config = SessionConfigFromProto({});
    config.uses_hexagon = uses_hexagon != 0;
    ConfigureThreads(config);
    const BackgroundScope loading;
    ModelFile file = ReadModelFile(path, Texts(tags, num_tags, "tags", "a tag"));
    Require(file.kind != ModelFile::Kind::kMetaGraph, "'", path, "' is a MetaGraph, which holds no weights; ",
            "`runnel optimize --checkpoint PREFIX --save FILE` turns it into a frozen graph");
    const auto loaded = InContext([&] { return std::make_shared<Model>(std::move(file), "", config); }, path);
    auto model = std::make_unique<Runnel_Model>(loaded);
    ListPorts(*model, loaded->file());
    return model.release();
  });
}

// Null past the last.
const Runnel_Port* Runnel_ModelPort(const Runnel_Model* model, size_t index) {
  return index < model->ports.size() ? &model->ports[index] : nullptr;
}

int Runnel_InputType(const Runnel_Model* model, const char* signature, const char* name, TF_Status* status) {
  return Report(status, [&] {
    const ModelInterface interface =
        ChooseInterface(model->model.Borrow()->file(), signature, {name}, {}, Outputs::kNone);
    return static_cast<int>(interface.inputs[0].spec.dtype);
  });
}

void Runnel_RunModel(Runnel_Model* model, const char* signature, const char* const* input_names,
                     TF_Tensor* const* inputs, int num_inputs, const char* const* output_names,
                     TF_Tensor** outputs, int num_outputs, int64_t timeout_ms, TF_Status* status) {
  Report(status, [&] {
    const std::shared_ptr<Model> loaded = model->model.Borrow();
    const std::vector<std::string> fed = Texts(input_names, num_inputs, "inputs", "a name");
    const std::vector<std::string> fetched = Texts(output_names, num_outputs, "outputs", "a name");
    const auto interface = model->interfaces.Get(PlanKey(signature, fed, fetched), [&] {
      return std::make_shared<ModelInterface>(
          WithLastFeeds(ChooseInterface(loaded->file(), signature, fed, fetched)));
    });
    std::vector<Tensor> values(fed.size());
    std::ranges::transform(Array(inputs, num_inputs, "inputs"), values.begin(), ViewOf);
    LocalCall call = loaded->Prepare(*interface, std::move(values));
    call.timeout = std::chrono::milliseconds(timeout_ms);
    const FollowCancellation follow_close(call.cancellation(), &model->closing);
    GiveTensors(loaded->runner().Run(std::move(call)), {outputs, fetched.size()});
  });
}

void Runnel_CloseModel(Runnel_Model* model) {
  Logged([&] {
    model->closing.Cancel(ModelClosed().status());
    model->model.Close();
  });
}

void Runnel_DeleteModel(Runnel_Model* model) { delete model; }

}  // extern "C"
#pragma GCC visibility pop
