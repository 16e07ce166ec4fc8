#include "base/scheduler.h"
#include "frontends/c/graph/importer.h"
#include "frontends/c/run/devices.h"
#include "frontends/c/run/session_options.h"
#include "frontends/c/run/steps.h"

using namespace runnel;
using namespace runnel::c_api;

struct TF_Session {
 public:
  TF_Session(TF_Graph& graph, const TF_SessionOptions* options) : graph_(graph.self) {
    Require(graph_ != nullptr, "the graph has been deleted");
    session_ = OpenSession(options);
  }

  // Without what the graph has gained.
  ClientSession& as_is() { return *session_; }

  ClientSession& UpToDate() {
    const std::lock_guard extending(mutex_);
    auto lock = Lock(graph_.get());
    const TF_Graph::Mark now = graph_->mark();
    if (now == known_) return *session_;
    GraphSpec more = graph_->Since(known_);
    graph_->operations_in_sessions = now.operations;
    lock.unlock();
    session_->Extend(std::move(more));
    known_ = now;
    return *session_;
  }

  StepRequest Request(const TF_Output* inputs, int num_inputs, const TF_Output* outputs, int num_outputs,
                      const TF_Operation* const* targets, int num_targets) const {
    StepRequest request;
    for (const TF_Output input : Array(inputs, num_inputs, "inputs"))
      request.feeds.push_back(NameOf(graph_->Own(input)));
    for (const TF_Output output : Array(outputs, num_outputs, "outputs"))
      request.fetches.push_back(NameOf(graph_->Own(output)));
    for (const TF_Operation* target : Array(targets, num_targets, "targets"))
      request.targets.push_back(graph_->Own(target).node->name);
    return request;
  }

 private:
  const std::shared_ptr<TF_Graph> graph_;
  std::unique_ptr<ClientSession> session_;
  std::mutex mutex_;
  TF_Graph::Mark known_;
};

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status) {
  return Report(status, [&] { return new TF_Session(Need(graph, "the graph"), options); });
}

TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* /*run_options*/,
                                         const char* folder, const char* const* tags, int num_tags,
                                         TF_Graph* graph, TF_Buffer* meta_graph_def, TF_Status* status) {
  return Report(status, [&] {
    const std::string path(Text(folder, "the folder"));
    std::vector<std::string> wanted = Texts(tags, num_tags, "tags", "a tag");
    if (wanted.empty()) wanted = {""};
    auto session = std::make_unique<TF_Session>(Need(graph, "the graph"), options);
    const BackgroundScope loading;
    std::string meta_graph;
    ModelFile model = ReadModelFile(path, wanted, meta_graph_def != nullptr ? &meta_graph : nullptr);
    if (model.kind != ModelFile::Kind::kSavedModel)
      throw NotFound("'", path, "' is no SavedModel; give the folder that holds saved_model.pb");
    InContext(
        [&] {
          auto lock = Lock(graph);
          ImportInto(*graph, model.graph, {.checks_colocation = false});
          lock.unlock();
          session->UpToDate().SetUp(model, "");
        },
        path);
    if (meta_graph_def != nullptr) Fill(meta_graph_def, meta_graph);
    return session.release();
  });
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  Report(status, [&] { Need(session, "the session").as_is().Close(); });
}

void TF_DeleteSession(TF_Session* session, TF_Status* status) {
  Report(status, [&] { delete session; });
}

void TF_ExtendSession(TF_Session* session, TF_Status* status) {
  Report(status, [&] { Need(session, "the session").UpToDate(); });
}

void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int num_inputs, const TF_Output* outputs,
                   TF_Tensor** output_values, int num_outputs, const TF_Operation* const* targets,
                   int num_targets, TF_Buffer* run_metadata, TF_Status* status) {
  Report(status, [&] {
    ClearOutputs(output_values, num_outputs);
    const StepRequest request =
        Need(session, "the session").Request(inputs, num_inputs, outputs, num_outputs, targets, num_targets);
    RunStep(session->UpToDate(), request, run_options, input_values, output_values, run_metadata);
  });
}

void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs, int num_inputs,
                         const TF_Output* outputs, int num_outputs, const TF_Operation* const* targets,
                         int num_targets, const char** handle, TF_Status* status) {
  Report(status, [&] {
    const StepRequest whole =
        Need(session, "the session").Request(inputs, num_inputs, outputs, num_outputs, targets, num_targets);
    BeginParts(session->UpToDate(), whole, handle);
  });
}

void TF_SessionPRun(TF_Session* session, const char* handle, const TF_Output* inputs,
                    TF_Tensor* const* input_values, int num_inputs, const TF_Output* outputs,
                    TF_Tensor** output_values, int num_outputs, const TF_Operation* const* targets,
                    int num_targets, TF_Status* status) {
  Report(status, [&] {
    ClearOutputs(output_values, num_outputs);
    const StepRequest part =
        Need(session, "the session").Request(inputs, num_inputs, outputs, num_outputs, targets, num_targets);
    RunPart(session->as_is(), handle, part, input_values, output_values);
  });
}

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status) {
  return Report(status,
                [&] { return new TF_DeviceList{Need(session, "the session").as_is().ListDevices()}; });
}
