#include "frontends/c/graph/graph.h"
#include "frontends/c/values/attributes.h"

using namespace runnel;
using namespace runnel::c_api;

void TF_UpdateEdge(TF_Graph* graph, TF_Output source, TF_Input input, TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    TF_Operation& consumer = graph->Own(input.oper);
    std::vector<TF_Output> inputs = InputsOf(consumer);
    if (input.index < 0 || input.index >= std::ssize(inputs))
      throw OutOfRange(*consumer.node, " has no input ", input.index, "; it has ", inputs.size());
    inputs[input.index] = source;
    graph->Reconnect(consumer, inputs, ControlsOf(consumer));
  });
}

void TF_AddOperationControlInput(TF_Graph* graph, TF_Operation* operation, TF_Operation* input) {
  Logged([&] {
    const auto lock = Lock(graph);
    std::vector<TF_Operation*> controls = ControlsOf(graph->Own(operation));
    controls.push_back(input);
    graph->Reconnect(*operation, InputsOf(*operation), controls);
  });
}

void TF_RemoveAllControlInputs(TF_Graph* graph, TF_Operation* operation) {
  Logged([&] {
    const auto lock = Lock(graph);
    TF_Operation& consumer = graph->Own(operation);
    graph->Reconnect(consumer, InputsOf(consumer), {});
  });
}

void TF_SetAttr(TF_Graph* graph, TF_Operation* operation, const char* name, TF_Buffer* value,
                TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    Attrs attrs = graph->Own(operation).node->attrs;
    attrs.Set(Text(name, "the attribute's name"), ParseAttr(Bytes(value)));
    graph->ReplaceAttrs(*operation, std::move(attrs));
  });
}

void TF_ClearAttr(TF_Graph* graph, TF_Operation* operation, const char* name, TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    Attrs attrs = graph->Own(operation).node->attrs;
    attrs.Erase(Text(name, "the attribute's name"));
    graph->ReplaceAttrs(*operation, std::move(attrs));
  });
}

void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* operation, const char* device) {
  Logged([&] {
    const auto lock = Lock(graph);
    graph->Own(operation).node->device = Text(device, "the device");
    graph->NoteChange(*operation);
  });
}
