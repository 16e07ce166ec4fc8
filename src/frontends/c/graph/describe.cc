#include <algorithm>

#include "formats/tensor_bytes.h"
#include "frontends/c/graph/graph.h"
#include "frontends/c/values/attributes.h"
#include "frontends/c/values/tensor.h"

using namespace runnel;
using namespace runnel::c_api;

struct TF_OperationDescription : Draft {
  struct Argument {
    bool is_list;
    std::vector<TF_Output> values;
  };

  TF_Graph* graph = nullptr;
  std::string op;
  std::string name;
  std::string device;
  std::vector<Argument> arguments;
  std::vector<TF_Operation*> controls;
};

namespace {

// Returns all the inputs in a row.
std::vector<TF_Output> MatchArguments(TF_OperationDescription& description) {
  const Status exists = Capture([&] { description.graph->SignatureOf(description.op); });
  // TensorFlow gives this code here, and NOT_FOUND elsewhere.
  Require(exists.ok(), exists.message());
  const Signature& signature = description.graph->SignatureOf(description.op);
  Require(description.arguments.size() == signature.inputs.size(), "it is given ",
          description.arguments.size(), " arguments but takes ", signature.inputs.size());
  std::vector<TF_Output> inputs;
  for (auto arg = signature.inputs.begin(); const auto& [is_list, values] : description.arguments) {
    Require(is_list == IsList(*arg), "its argument '", arg->name,
            is_list ? "' is one tensor; use TF_AddInput" : "' is a list; use TF_AddInputList");
    std::vector<DType> dtypes;
    for (const TF_Output value : values) {
      const int port = description.graph->Own(value).port;
      if (port >= std::ssize(value.oper->outputs) || value.oper->outputs[port].dtype == DType::kInvalid)
        throw Unimplemented("it reads ", *value.oper->node, ", which Runnel cannot run");
      dtypes.push_back(value.oper->outputs[port].dtype);
      inputs.push_back(value);
    }
    InferAttrs(*arg++, dtypes, description.attrs);
  }
  return inputs;
}

}  // namespace

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op, const char* name) {
  auto* description = new (std::nothrow) TF_OperationDescription;
  Defer(description, [&] {
    description->graph = graph;
    description->name = Text(name, "the name");
    description->op = Text(op, "the op's name");
  });
  return description;
}

TF_Operation* TF_FinishOperation(TF_OperationDescription* description, TF_Status* status) {
  const std::unique_ptr<TF_OperationDescription> owned(description);
  return Report(status, [&] {
    TF_Graph* graph = Need(description, "the description").graph;
    const auto lock = Lock(graph);
    const std::vector<TF_Output> inputs = InContext(
        [&] {
          ThrowIfError(description->mistake);
          return MatchArguments(*description);
        },
        "node '", description->name, "' (op ", description->op, ")");
    return AllOrNothing(*graph, [&] {
      TF_Operation& operation =
          graph->Declare({description->name, description->op, {}, description->attrs, description->device});
      // Only an attribute that could not be read leaves it without a signature, and this names that.
      if (operation.signature == nullptr) {
        FillDefaults(graph->SignatureOf(description->op), description->attrs);
        InContext([&] { CheckAttrs(graph->SignatureOf(description->op), description->attrs); },
                  *operation.node);
      }
      graph->Connect(operation, inputs, description->controls);
      return &operation;
    });
  });
}

// No caller can hold Runnel's lock, so these two are no different.
TF_OperationDescription* TF_NewOperationLocked(TF_Graph* graph, const char* op, const char* name) {
  return TF_NewOperation(graph, op, name);
}

TF_Operation* TF_FinishOperationLocked(TF_OperationDescription* description, TF_Status* status) {
  return TF_FinishOperation(description, status);
}

void TF_SetDevice(TF_OperationDescription* description, const char* device) {
  Defer(description, [&] { description->device = Text(device, "the device"); });
}

void TF_AddInput(TF_OperationDescription* description, TF_Output input) {
  Defer(description, [&] { description->arguments.push_back({false, {input}}); });
}

void TF_AddInputList(TF_OperationDescription* description, const TF_Output* inputs, int count) {
  Defer(description, [&] {
    const std::span given = Array(inputs, count, "inputs");
    description->arguments.push_back({true, {given.begin(), given.end()}});
  });
}

void TF_AddControlInput(TF_OperationDescription* description, TF_Operation* input) {
  Defer(description, [&] { description->controls.push_back(input); });
}

void TF_ColocateWith(TF_OperationDescription* description, TF_Operation* other) {
  DeferAttr(description, "_class", [&] {
    AttrList groups = description->attrs.Has("_class") ? description->attrs.List("_class") : AttrList();
    const std::string group = "loc:@" + Need(other, "the operation").node->name;
    if (std::ranges::count(groups.strings, group) == 0) groups.strings.push_back(group);
    std::ranges::sort(groups.strings);
    return groups;
  });
}

void TF_SetAttrString(TF_OperationDescription* description, const char* name, const void* value,
                      size_t length) {
  DeferAttr(description, name, [&] { return std::string(Bytes(value, length)); });
}

void TF_SetAttrStringList(TF_OperationDescription* description, const char* name, const void* const* values,
                          const size_t* lengths, int count) {
  DeferAttr(description, name, [&] { return ListOf(values, lengths, count); });
}

void TF_SetAttrInt(TF_OperationDescription* description, const char* name, int64_t value) {
  DeferAttr(description, name, [&] { return value; });
}

void TF_SetAttrIntList(TF_OperationDescription* description, const char* name, const int64_t* values,
                       int count) {
  DeferAttr(description, name, [&] { return ListOf(values, count); });
}

void TF_SetAttrFloat(TF_OperationDescription* description, const char* name, float value) {
  DeferAttr(description, name, [&] { return value; });
}

void TF_SetAttrFloatList(TF_OperationDescription* description, const char* name, const float* values,
                         int count) {
  DeferAttr(description, name, [&] { return ListOf(values, count); });
}

void TF_SetAttrBool(TF_OperationDescription* description, const char* name, unsigned char value) {
  DeferAttr(description, name, [&] { return value != 0; });
}

void TF_SetAttrBoolList(TF_OperationDescription* description, const char* name, const unsigned char* values,
                        int count) {
  DeferAttr(description, name, [&] { return ListOf(values, count); });
}

void TF_SetAttrType(TF_OperationDescription* description, const char* name, TF_DataType value) {
  DeferAttr(description, name, [&] { return ToDType(value); });
}

void TF_SetAttrTypeList(TF_OperationDescription* description, const char* name, const TF_DataType* values,
                        int count) {
  DeferAttr(description, name, [&] { return ListOf(values, count); });
}

void TF_SetAttrPlaceholder(TF_OperationDescription* description, const char* name, const char* placeholder) {
  DeferAttr(description, name,
            [&] { return AttrPlaceholder{std::string(Text(placeholder, "the placeholder"))}; });
}

void TF_SetAttrFuncName(TF_OperationDescription* description, const char* name, const char* value,
                        size_t length) {
  DeferAttr(description, name, [&] { return FunctionAttr{std::string(Bytes(value, length))}; });
}

void TF_SetAttrShape(TF_OperationDescription* description, const char* name, const int64_t* dims,
                     int num_dims) {
  DeferAttr(description, name, [&] { return ToPartialShape(dims, num_dims); });
}

void TF_SetAttrShapeList(TF_OperationDescription* description, const char* name, const int64_t* const* dims,
                         const int* num_dims, int count) {
  DeferAttr(description, name, [&] { return ListOf(dims, num_dims, count); });
}

void TF_SetAttrTensorShapeProto(TF_OperationDescription* description, const char* name, const void* proto,
                                size_t length, TF_Status* status) {
  ReportAttr(description, name, status, [&] { return ParseShape(Bytes(proto, length)); });
}

void TF_SetAttrTensorShapeProtoList(TF_OperationDescription* description, const char* name,
                                    const void* const* protos, const size_t* lengths, int count,
                                    TF_Status* status) {
  ReportAttr(description, name, status, [&] {
    AttrList list;
    for (const std::string& bytes : ListOf(protos, lengths, count).strings)
      list.shapes.push_back(ParseShape(bytes));
    return list;
  });
}

void TF_SetAttrTensor(TF_OperationDescription* description, const char* name, TF_Tensor* value,
                      TF_Status* status) {
  ReportAttr(description, name, status, [&] { return CopyOf(value); });
}

void TF_SetAttrTensorList(TF_OperationDescription* description, const char* name, TF_Tensor* const* values,
                          int count, TF_Status* status) {
  ReportAttr(description, name, status, [&] {
    AttrList list;
    for (const TF_Tensor* value : Array(values, count, "values")) list.tensors.push_back(CopyOf(value));
    return list;
  });
}

void TF_SetAttrValueProto(TF_OperationDescription* description, const char* name, const void* proto,
                          size_t length, TF_Status* status) {
  ReportAttr(description, name, status, [&] { return ParseAttr(Bytes(proto, length)); });
}
