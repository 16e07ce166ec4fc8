#include <algorithm>

#include "formats/graph_bytes.h"
#include "frontends/c/graph/importer.h"
#include "tensorflow/c/c_api_experimental.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

template <class Change>
void ChangeOptions(TF_ImportGraphDefOptions* options, Change&& change) {
  Logged([&] {
    Need(options, "the options");
    change();
  });
}

PortName NamePort(const char* name, int index) { return {std::string(Text(name, "the name")), index}; }

std::unique_ptr<TF_ImportGraphDefResults> ImportBytes(TF_Graph* graph, const TF_Buffer* graph_def,
                                                      const TF_ImportGraphDefOptions* options) {
  GraphSpec spec = ParseGraph(Bytes(graph_def));
  const auto lock = Lock(graph);
  return ImportInto(*graph, std::move(spec), Need(options, "the options"));
}

template <class T>
void Lend(TF_ImportGraphDefResults* results, std::vector<T> TF_ImportGraphDefResults::*member, int* count,
          T** first) {
  Logged([&] {
    std::vector<T>& all = Need(results, "the results").*member;
    Need(count, "the place for the count") = static_cast<int>(all.size());
    Need(first, "the place for the array") = all.data();
  });
}

}  // namespace

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() {
  return new (std::nothrow) TF_ImportGraphDefOptions;
}
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) { delete options; }

void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix) {
  ChangeOptions(options, [&] { options->prefix = TextOrEmpty(prefix); });
}

void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device) {
  ChangeOptions(options, [&] { options->default_device = TextOrEmpty(device); });
}

void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options, unsigned char enable) {
  ChangeOptions(options, [&] { options->uniquifies_names = enable != 0; });
}

void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options, unsigned char enable) {
  ChangeOptions(options, [&] { options->uniquifies_prefix = enable != 0; });
}

void TF_ImportGraphDefOptionsSetValidateColocationConstraints(TF_ImportGraphDefOptions* options,
                                                              unsigned char enable) {
  ChangeOptions(options, [&] { options->checks_colocation = enable != 0; });
}

void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output existing) {
  ChangeOptions(options, [&] { options->input_map[NamePort(name, index)] = existing; });
}

void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options, const char* name,
                                                    TF_Operation* existing) {
  TF_ImportGraphDefOptionsAddInputMapping(options, name, kControlPort, {existing, kControlPort});
}

void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options, TF_Operation* existing) {
  ChangeOptions(options, [&] { options->control_dependencies.push_back(existing); });
}

void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name, int index) {
  ChangeOptions(options, [&] { options->return_outputs.push_back(NamePort(name, index)); });
}

void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options, const char* name) {
  ChangeOptions(options, [&] { options->return_operations.emplace_back(Text(name, "the name")); });
}

int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options) {
  return options != nullptr ? static_cast<int>(options->return_outputs.size()) : 0;
}

int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options) {
  return options != nullptr ? static_cast<int>(options->return_operations.size()) : 0;
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def,
                            const TF_ImportGraphDefOptions* options, TF_Status* status) {
  Report(status, [&] { ImportBytes(graph, graph_def, options); });
}

void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* graph_def,
                                             const TF_ImportGraphDefOptions* options, TF_Output* outputs,
                                             int num_outputs, TF_Status* status) {
  Report(status, [&] {
    const std::span results = Array(outputs, num_outputs, "outputs");
    const size_t wanted = Need(options, "the options").return_outputs.size();
    Require(results.size() == wanted, "there is room for ", num_outputs, " outputs but the options ask for ",
            wanted);
    std::ranges::copy(ImportBytes(graph, graph_def, options)->outputs, results.begin());
  });
}

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* graph_def,
                                                            const TF_ImportGraphDefOptions* options,
                                                            TF_Status* status) {
  return Report(status, [&] { return ImportBytes(graph, graph_def, options).release(); });
}

void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count,
                                           TF_Output** outputs) {
  Lend(results, &TF_ImportGraphDefResults::outputs, count, outputs);
}

void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count,
                                              TF_Operation*** operations) {
  Lend(results, &TF_ImportGraphDefResults::operations, count, operations);
}

void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results, int* count,
                                                        const char*** names, int** indexes) {
  Lend(results, &TF_ImportGraphDefResults::missing_names, count, names);
  Lend(results, &TF_ImportGraphDefResults::missing_indexes, count, indexes);
}

void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results) { delete results; }
