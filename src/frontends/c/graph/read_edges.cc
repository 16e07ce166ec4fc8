#include <algorithm>

#include "formats/graph_proto.h"
#include "frontends/c/graph/graph.h"
#include "frontends/c/values/attributes.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

// Gives what `read` makes of the operation, under its graph's lock.
template <class Read>
auto ReadOperation(TF_Operation* operation, Read&& read) {
  return Logged([&] {
    const auto lock = Lock(operation);
    return read(*operation);
  });
}

template <class T>
int GiveAsManyAsFit(const std::vector<T>& all, T* results, int room) {
  std::copy_n(all.begin(), std::min(all.size(), Array(results, room, "results").size()), results);
  return static_cast<int>(all.size());
}

TF_DataType TypeOfPort(const TF_Operation& operation, const std::vector<PortType>& ports, int index) {
  constexpr int kReference = 100;
  Require(index >= 0 && index < std::ssize(ports), *operation.node, " has no port ", index);
  return static_cast<TF_DataType>(static_cast<int>(ports[index].dtype) +
                                  (ports[index].is_ref ? kReference : 0));
}

int ListLength(TF_Operation* operation, std::vector<ArgSpec> Signature::*side, const char* argument,
               TF_Status* status) {
  return Report(
      status,
      [&] {
        const auto lock = Lock(operation);
        return LengthOfArgument(operation->graph->SignatureOf(operation->node->op).*side, argument,
                                operation->node->attrs);
      },
      -1);
}

}  // namespace

const char* TF_OperationName(TF_Operation* operation) {
  return operation != nullptr ? operation->node->name.c_str() : "";
}

const char* TF_OperationOpType(TF_Operation* operation) {
  return operation != nullptr ? operation->node->op.c_str() : "";
}

const char* TF_OperationDevice(TF_Operation* operation) {
  return operation != nullptr ? operation->node->device.c_str() : "";
}

void TF_OperationToNodeDef(TF_Operation* operation, TF_Buffer* node_def, TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(operation);
    proto::NodeDef message;
    NodeToProto(SpecOf(*operation->node), message);
    Fill(node_def, message.SerializeAsString());
  });
}

int TF_OperationNumInputs(TF_Operation* operation) {
  return ReadOperation(operation, [](TF_Operation& it) { return static_cast<int>(it.inputs.size()); });
}

int TF_OperationNumOutputs(TF_Operation* operation) {
  return ReadOperation(operation, [](TF_Operation& it) { return static_cast<int>(it.outputs.size()); });
}

TF_DataType TF_OperationInputType(TF_Input input) {
  return ReadOperation(input.oper, [&](TF_Operation& it) { return TypeOfPort(it, it.inputs, input.index); });
}

TF_DataType TF_OperationOutputType(TF_Output output) {
  return ReadOperation(output.oper,
                       [&](TF_Operation& it) { return TypeOfPort(it, it.outputs, output.index); });
}

int TF_OperationInputListLength(TF_Operation* operation, const char* argument, TF_Status* status) {
  return ListLength(operation, &Signature::inputs, argument, status);
}

int TF_OperationOutputListLength(TF_Operation* operation, const char* argument, TF_Status* status) {
  return ListLength(operation, &Signature::outputs, argument, status);
}

TF_Output TF_OperationInput(TF_Input input) {
  return ReadOperation(input.oper, [&](TF_Operation& it) {
    const bool exists = input.index >= 0 && input.index < std::ssize(it.node->inputs);
    return exists ? it.graph->OutputOf(it.node->inputs[input.index]) : TF_Output{nullptr, -1};
  });
}

void TF_OperationAllInputs(TF_Operation* operation, TF_Output* inputs, int room) {
  ReadOperation(operation, [&](TF_Operation& it) { GiveAsManyAsFit(InputsOf(it), inputs, room); });
}

int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room) {
  return ReadOperation(output.oper, [&](TF_Operation& it) {
    std::vector<TF_Input> uses = it.consumers;
    std::erase_if(uses, [&](TF_Input use) { return use.oper->node->inputs[use.index].port != output.index; });
    return GiveAsManyAsFit(uses, consumers, room);
  });
}

int TF_OperationGetControlInputs(TF_Operation* operation, TF_Operation** inputs, int room) {
  return ReadOperation(operation,
                       [&](TF_Operation& it) { return GiveAsManyAsFit(ControlsOf(it), inputs, room); });
}

int TF_OperationGetControlOutputs(TF_Operation* operation, TF_Operation** outputs, int room) {
  return ReadOperation(
      operation, [&](TF_Operation& it) { return GiveAsManyAsFit(it.control_consumers, outputs, room); });
}

int TF_OperationOutputNumConsumers(TF_Output output) {
  return TF_OperationOutputConsumers(output, nullptr, 0);
}
int TF_OperationNumControlInputs(TF_Operation* operation) {
  return TF_OperationGetControlInputs(operation, nullptr, 0);
}
int TF_OperationNumControlOutputs(TF_Operation* operation) {
  return TF_OperationGetControlOutputs(operation, nullptr, 0);
}
