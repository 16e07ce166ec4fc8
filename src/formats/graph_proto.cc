#include "formats/graph_proto.h"

#include <algorithm>

#include "base/error.h"
#include "formats/graph_bytes.h"
#include "formats/tensor_proto.h"
#include "formats/wire.h"
#include "graph/function_gradient.h"
#include "graph/limits.h"

namespace runnel {
namespace {

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

void AttrsToProto(const Attrs& attrs, Repeated<proto::AttrEntry>& entries);

FunctionAttr TakeFunctionAttr(proto::NameAttrList& message) {
  if (message.attr().empty()) return {message.name(), nullptr};
  return {message.name(), std::make_shared<Attrs>(TakeAttrs(*message.mutable_attr()))};
}

AttrList TakeList(proto::AttrValue::ListValue& message) {
  AttrList list;
  list.ints.assign(message.i().begin(), message.i().end());
  list.floats.assign(message.f().begin(), message.f().end());
  list.bools.assign(message.b().begin(), message.b().end());
  list.strings.assign(message.s().begin(), message.s().end());
  for (const int type : message.type()) list.types.push_back(DTypeFromProto(type));
  for (const auto& shape : message.shape()) list.shapes.push_back(PartialShapeFromProto(shape));
  for (const auto& tensor : message.tensor()) list.tensors.push_back(TensorFromProto(tensor));
  for (auto& function : *message.mutable_func()) list.functions.push_back(TakeFunctionAttr(function));
  return list;
}

Attr TakeKnownAttr(proto::AttrValue& message) {
  switch (message.value_case()) {
    case proto::AttrValue::kS:
      return std::move(*message.mutable_s());
    case proto::AttrValue::kI:
      return message.i();
    case proto::AttrValue::kF:
      return message.f();
    case proto::AttrValue::kB:
      return message.b();
    case proto::AttrValue::kType:
      return DTypeFromProto(message.type());
    case proto::AttrValue::kShape:
      return PartialShapeFromProto(message.shape());
    case proto::AttrValue::kTensor:
      return TakeTensorFromProto(*message.mutable_tensor());
    case proto::AttrValue::kFunc:
      return TakeFunctionAttr(*message.mutable_func());
    case proto::AttrValue::kList:
      return TakeList(*message.mutable_list());
    case proto::AttrValue::kPlaceholder:
      return AttrPlaceholder{message.placeholder()};
    case proto::AttrValue::VALUE_NOT_SET:
      break;
  }
  // Old releases wrote an empty list as no value at all.
  Require(message.ByteSizeLong() == 0, "its value is of a kind that Runnel does not know");
  return AttrList();
}

std::vector<NodeSpec> TakeNodes(Repeated<proto::NodeDef>& messages) {
  CheckNodeCount(messages.size());
  std::vector<NodeSpec> nodes;
  nodes.reserve(messages.size());
  for (proto::NodeDef& message : messages) {
    NodeSpec& node = nodes.emplace_back();
    node.name = std::move(*message.mutable_name());
    node.op = std::move(*message.mutable_op());
    node.device = message.device();
    node.inputs.assign(std::make_move_iterator(message.mutable_input()->begin()),
                       std::make_move_iterator(message.mutable_input()->end()));
    node.attrs = TakeAttrs(*message.mutable_attr());
  }
  return nodes;
}

std::vector<ArgSpec> ArgsFromProto(const Repeated<proto::OpDef::ArgDef>& messages) {
  std::vector<ArgSpec> args;
  for (const auto& arg : messages) {
    args.push_back({arg.name(), DTypeFromProto(arg.type()), arg.type_attr(), arg.type_list_attr(),
                    arg.number_attr(), arg.is_ref()});
  }
  return args;
}

void FunctionAttrToProto(const FunctionAttr& function, proto::NameAttrList& message) {
  message.set_name(function.name);
  if (function.attrs != nullptr) AttrsToProto(*function.attrs, *message.mutable_attr());
}

struct AttrWriter {
  void operator()(int64_t value) const { message.set_i(value); }
  void operator()(float value) const { message.set_f(value); }
  void operator()(bool value) const { message.set_b(value); }
  void operator()(const std::string& value) const { message.set_s(value); }
  void operator()(DType value) const { message.set_type(DTypeToProto(value)); }
  void operator()(const PartialShape& value) const { ShapeToProto(value, *message.mutable_shape()); }
  void operator()(const Tensor& value) const { TensorToProto(value, *message.mutable_tensor()); }
  void operator()(const FunctionAttr& value) const { FunctionAttrToProto(value, *message.mutable_func()); }
  void operator()(const AttrPlaceholder& value) const { message.set_placeholder(value.name); }
  void operator()(const OpaqueAttr& value) const {
    Require(message.ParseFromString(value.serialized), "an attribute cannot be written: ", value.problem);
  }
  void operator()(const AttrList& value) const {
    proto::AttrValue::ListValue& list = *message.mutable_list();
    for (const int64_t item : value.ints) list.add_i(item);
    for (const float item : value.floats) list.add_f(item);
    for (const bool item : value.bools) list.add_b(item);
    for (const std::string& item : value.strings) list.add_s(item);
    for (const DType item : value.types) list.add_type(DTypeToProto(item));
    for (const PartialShape& item : value.shapes) ShapeToProto(item, *list.add_shape());
    for (const Tensor& item : value.tensors) TensorToProto(item, *list.add_tensor());
    for (const FunctionAttr& item : value.functions) FunctionAttrToProto(item, *list.add_func());
  }

  proto::AttrValue& message;
};

void AttrsToProto(const Attrs& attrs, Repeated<proto::AttrEntry>& entries) {
  for (const auto& [name, value] : attrs.entries()) {
    proto::AttrEntry& entry = *entries.Add();
    entry.set_key(name);
    AttrToProto(value, *entry.mutable_value());
  }
}

void NodesToProto(const std::vector<NodeSpec>& nodes, Repeated<proto::NodeDef>& messages) {
  for (const NodeSpec& node : nodes) NodeToProto(node, *messages.Add());
}

void ArgsToProto(const std::vector<ArgSpec>& args, Repeated<proto::OpDef::ArgDef>& messages) {
  for (const ArgSpec& arg : args) {
    proto::OpDef::ArgDef& message = *messages.Add();
    message.set_name(arg.name);
    message.set_type(DTypeToProto(arg.type));
    message.set_type_attr(arg.type_attr);
    message.set_type_list_attr(arg.type_list_attr);
    message.set_number_attr(arg.number_attr);
    message.set_is_ref(arg.is_ref);
  }
}

void NamesToProto(const std::map<std::string, std::string>& names,
                  Repeated<proto::FunctionDef::NameEntry>& entries) {
  for (const auto& [key, value] : names) {
    auto& entry = *entries.Add();
    entry.set_key(key);
    entry.set_value(value);
  }
}

}  // namespace

Attr TakeAttr(proto::AttrValue& message) {
  try {
    return TakeKnownAttr(message);
  } catch (const Error& error) {
    return OpaqueAttr{message.SerializeAsString(), error.what()};
  }
}

Attrs TakeAttrs(Repeated<proto::AttrEntry>& entries) {
  // In order, each Set appends. As in any protobuf map, the last entry for a key counts.
  std::stable_sort(entries.pointer_begin(), entries.pointer_end(),
                   [](const proto::AttrEntry* a, const proto::AttrEntry* b) { return a->key() < b->key(); });
  Attrs attrs;
  for (proto::AttrEntry& entry : entries) attrs.Set(entry.key(), TakeAttr(*entry.mutable_value()));
  return attrs;
}

FunctionSpec TakeFunction(proto::FunctionDef& message) {
  FunctionSpec function;
  proto::OpDef& signature = *message.mutable_signature();
  function.signature = {.name = signature.name(),
                        .inputs = ArgsFromProto(signature.input_arg()),
                        .outputs = ArgsFromProto(signature.output_arg()),
                        .is_stateful = signature.is_stateful()};
  for (auto& attr : *signature.mutable_attr()) {
    AttrSpec& spec = function.signature.attrs.emplace_back(AttrSpec{attr.name(), attr.type()});
    if (attr.has_default_value()) spec.default_value = TakeAttr(*attr.mutable_default_value());
  }
  function.attrs = TakeAttrs(*message.mutable_attr());
  function.nodes = TakeNodes(*message.mutable_node_def());
  for (const auto& entry : message.ret()) function.returns[entry.key()] = entry.value();
  for (const auto& entry : message.control_ret()) function.control_returns[entry.key()] = entry.value();
  return function;
}

void AttrToProto(const Attr& attr, proto::AttrValue& message) { std::visit(AttrWriter{message}, attr); }

void NodeToProto(const NodeSpec& node, proto::NodeDef& message) {
  message.set_name(node.name);
  message.set_op(node.op);
  message.set_device(node.device);
  for (const std::string& input : node.inputs) message.add_input(input);
  AttrsToProto(node.attrs, *message.mutable_attr());
}

void SignatureToProto(const Signature& signature, proto::OpDef& message) {
  message.set_name(signature.name);
  message.set_is_stateful(signature.is_stateful);
  ArgsToProto(signature.inputs, *message.mutable_input_arg());
  ArgsToProto(signature.outputs, *message.mutable_output_arg());
  for (const AttrSpec& spec : signature.attrs) {
    proto::OpDef::AttrDef& attr = *message.add_attr();
    attr.set_name(spec.name);
    attr.set_type(spec.kind);
    if (spec.default_value) AttrToProto(*spec.default_value, *attr.mutable_default_value());
  }
}

void FunctionToProto(const FunctionSpec& function, proto::FunctionDef& message) {
  proto::OpDef& signature = *message.mutable_signature();
  SignatureToProto(function.signature, signature);
  for (const auto& control : function.control_returns) signature.add_control_output(control.first);
  AttrsToProto(function.attrs, *message.mutable_attr());
  NodesToProto(function.nodes, *message.mutable_node_def());
  NamesToProto(function.returns, *message.mutable_ret());
  NamesToProto(function.control_returns, *message.mutable_control_ret());
}

std::string SerializeFunction(const FunctionSpec& function) {
  proto::FunctionDef message;
  FunctionToProto(function, message);
  return message.SerializeAsString();
}

// Each entry is two names: a function's, and its gradient's.
static void TakeGradientTable(const proto::FunctionDefLibrary& message, FunctionLibrary& library) {
  const google::protobuf::UnknownFieldSet& fields =
      proto::FunctionDefLibrary::GetReflection()->GetUnknownFields(message);
  for (int index = 0; index < fields.field_count(); ++index) {
    const google::protobuf::UnknownField& entry = fields.field(index);
    if (entry.number() != 2 || entry.type() != google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      continue;
    std::string_view names[2];
    for (std::string_view bytes = entry.length_delimited(); !bytes.empty();) {
      const WireField field = TakeWireField(bytes);
      if (field.number == 1 || field.number == 2) names[field.number - 1] = field.bytes;
    }
    if (const auto found = library.find(names[0]); found != library.end())
      found->second.attrs.Set(kGradientFunction, std::string(names[1]));
  }
}

FunctionLibrary TakeLibrary(proto::FunctionDefLibrary& message) {
  FunctionLibrary library;
  for (proto::FunctionDef& function : *message.mutable_function()) {
    const std::string name = function.signature().name();
    library[name] = InContext([&] { return TakeFunction(function); }, "function '", name, "'");
  }
  TakeGradientTable(message, library);
  return library;
}

GraphSpec TakeGraphFromProto(proto::GraphDef& message) {
  GraphSpec graph;
  graph.nodes = TakeNodes(*message.mutable_node());
  graph.producer_version = message.versions().producer();
  if (!message.library().function().empty())
    graph.library = std::make_shared<FunctionLibrary>(TakeLibrary(*message.mutable_library()));
  return graph;
}

void GraphToProto(const GraphSpec& graph, proto::GraphDef& message) {
  NodesToProto(graph.nodes, *message.mutable_node());
  message.mutable_versions()->set_producer(graph.producer_version);
  if (graph.library == nullptr) return;
  for (const auto& entry : *graph.library) {
    FunctionToProto(entry.second, *message.mutable_library()->add_function());
  }
}

std::string SerializeGraph(const GraphSpec& graph) {
  proto::GraphDef message;
  GraphToProto(graph, message);
  Require(message.ByteSizeLong() <= INT32_MAX, "the graph exceeds 2 GiB; keep large data in files");
  return message.SerializeAsString();
}

GraphSpec ParseGraph(std::string_view bytes) {
  proto::GraphDef message;
  Require(ParseBytes(bytes, message), "the bytes are not a serialised GraphDef");
  return TakeGraphFromProto(message);
}

}  // namespace runnel
