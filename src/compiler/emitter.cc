#include "compiler/emitter.h"

#include <algorithm>

#include "compiler/passes/values.h"
#include "graph/attr_key.h"
#include "graph/export.h"
#include "graph/infer_attrs.h"
#include "graph/limits.h"
#include "kernels/cast.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

constexpr int64_t kMostFoldedElements = 64;

const Signature& SignatureNamed(const std::string& op) {
  const Signature* signature = AllOps().FindSignature(op);
  if (signature == nullptr) throw Unimplemented("Runnel does not implement the op ", op);
  return *signature;
}

// Its results are not much larger than its inputs.
bool IsCheapToFold(const Signature& op) {
  return op.traits.elementwise || op.traits.reshapes || op.traits.reads_shape ||
         IsOneOf(op.name, {"SelectV2", "Pack", "ConcatV2", "Slice", "StridedSlice", "Bitcast"});
}

// Empty if an input is no small constant, or if the op fails, as it then will in a step.
std::vector<Tensor> TryToFold(const Node& node, size_t outputs) {
  std::vector<Tensor> inputs;
  for (const Endpoint input : node.inputs) {
    const Tensor* value = ConstantValue(input);
    if (value == nullptr || value->elements() > kMostFoldedElements) return {};
    inputs.push_back(*value);
  }
  std::vector<Tensor> results;
  Capture([&] { results = EvaluateNode(node, inputs, static_cast<int>(outputs)); }).IgnoreError();
  return results;
}

}  // namespace

DType DTypeOf(Endpoint value) {
  return PortTypes(SignatureNamed(value.node->op).outputs, value.node->attrs).at(value.port).dtype;
}

std::vector<DType> DTypesOf(const Endpoints& values) {
  std::vector<DType> dtypes(values.size());
  std::ranges::transform(values, dtypes.begin(), DTypeOf);
  return dtypes;
}

std::optional<double> ScalarOf(Endpoint value) {
  const Tensor* tensor = ConstantValue(value);
  if (tensor == nullptr || tensor->rank() != 0) return std::nullopt;
  if (!IsInteger(tensor->dtype()) && !IsRealFloat(tensor->dtype()) && tensor->dtype() != DType::kBool)
    return std::nullopt;
  return CastTo(DType::kDouble, *tensor).scalar<double>();
}

Endpoints OutputsOf(Node* node) {
  Endpoints outputs(PortTypes(SignatureNamed(node->op).outputs, node->attrs).size(), {node});
  for (int port = 0; port < std::ssize(outputs); ++port) outputs[port].port = port;
  return outputs;
}

Emitter::Emitter(const std::vector<DType>& arguments, Endpoints* captured) : captured_(captured) {
  for (const DType dtype : arguments)
    arguments_.push_back({Add("_Arg", {}, {{"T", dtype}, {"index", std::ssize(arguments_)}})});
}

Node* Emitter::Add(const std::string& op, Endpoints inputs, Attrs attrs) {
  CheckNodeCount(graph_.size());
  return graph_.Add(Cat(op.substr(op.starts_with('_') ? 1 : 0), "_", graph_.size()), op, std::move(inputs),
                    std::move(attrs));
}

Endpoint Emitter::Local(Endpoint value) {
  if (Owns(value.node)) return value;
  if (const Tensor* constant = ConstantValue(value)) return Constant(*constant);
  Require(captured_ != nullptr, "a function of elements uses a value from outside");
  const size_t index = std::ranges::find(*captured_, value) - captured_->begin();
  if (index == captured_->size()) captured_->push_back(value);
  for (size_t next = capture_arguments_.size(); next <= index; ++next) {
    const auto position = static_cast<int64_t>(arguments_.size() + next);
    capture_arguments_.push_back(
        {Add("_Arg", {}, {{"T", DTypeOf((*captured_)[next])}, {"index", position}})});
  }
  return capture_arguments_[index];
}

Endpoint Emitter::Outside(Endpoint value) const {
  if (value.node->op != "_Arg") return value;
  const auto found = std::ranges::find(capture_arguments_, value);
  return found != capture_arguments_.end() ? (*captured_)[found - capture_arguments_.begin()] : value;
}

Attrs Emitter::Prepare(const std::string& op, Endpoints& inputs, Attrs attrs) {
  for (Endpoint& input : inputs) input = Local(input);
  InferAttrs(SignatureNamed(op), DTypesOf(inputs), attrs);
  return attrs;
}

Endpoints Emitter::Hoisted(const std::string& op, Endpoints inputs, Attrs attrs) {
  if (outer_ == nullptr) return {};
  for (Endpoint& input : inputs) {
    input = Outside(input);
    if (Owns(input.node) && ConstantValue(input) == nullptr) return {};
  }
  return outer_->Ops(op, std::move(inputs), std::move(attrs));
}

Endpoints Emitter::Ops(const std::string& op, Endpoints inputs, Attrs attrs) {
  const Signature& signature = SignatureNamed(op);
  if (IsCheapToFold(signature) && !signature.traits.partial) {
    if (Endpoints outside = Hoisted(op, inputs, attrs); !outside.empty()) return outside;
  }
  attrs = Prepare(op, inputs, std::move(attrs));
  if (signature.is_stateful) return OutputsOf(Add(op, std::move(inputs), std::move(attrs)));
  std::string key = AttrKey(FunctionAttr{op, std::make_shared<Attrs>(attrs)});
  for (const Endpoint input : inputs) key += Cat(input.node->id, ":", input.port, " ");
  if (const auto found = emitted_.find(key); found != emitted_.end()) return found->second;
  Node* const node = Add(op, std::move(inputs), std::move(attrs));
  Endpoints outputs = OutputsOf(node);
  if (IsCheapToFold(signature)) {
    std::ranges::transform(TryToFold(*node, outputs.size()), outputs.begin(),
                           [&](const Tensor& value) { return Constant(value); });
  }
  return emitted_[key] = outputs;
}

Node* Emitter::Effect(const std::string& op, Endpoints inputs, Attrs attrs) {
  attrs = Prepare(op, inputs, std::move(attrs));
  return graph_.targets.emplace_back(Add(op, std::move(inputs), std::move(attrs)));
}

Endpoint Emitter::Constant(Tensor value) {
  // A large one is known by its address, which its node keeps from being reused.
  const std::string key = value.elements() <= kMostFoldedElements
                              ? AttrKey(value)
                              : Cat(value, "@", reinterpret_cast<uintptr_t>(value.raw()));
  Endpoints& known = emitted_[key];
  if (known.empty()) known = {{Add("Const", {}, {{"dtype", value.dtype()}, {"value", value}})}};
  return known[0];
}

Endpoint Emitter::Number(double value, DType dtype) { return Constant(CastTo(dtype, Tensor::Scalar(value))); }

Endpoint Emitter::Ints(const std::vector<int64_t>& values, DType dtype) {
  Require(dtype != DType::kInt32 || std::ranges::all_of(values, std::in_range<int32_t, int64_t>),
          "the sizes ", values, " do not fit in 32 bits");
  return Constant(IntTensor(dtype, {std::ssize(values)}, values));
}

Endpoint Emitter::Cast(Endpoint value, DType dtype) {
  return DTypeOf(value) == dtype ? value : Op("Cast", {value}, {{"DstT", dtype}});
}

Endpoint Emitter::Concat(Endpoints parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  parts.push_back(Number(static_cast<double>(axis), DType::kInt32));
  return Op("ConcatV2", std::move(parts));
}

Endpoint Emitter::Element(Endpoint vector, int64_t index) {
  vector = Outside(vector);
  if (vector.node->op == "Pack" && vector.node->attrs.Int("axis") == 0) return vector.node->inputs.at(index);
  return Op("StridedSlice", {vector, Ints({index}), Ints({index + 1}), Ints({1})},
            {{"shrink_axis_mask", int64_t{1}}});
}

const Node* Emitter::Match(Endpoint value, std::string_view op) const {
  return value.node->op == op && Owns(value.node) ? value.node : nullptr;
}

std::vector<Node*> Emitter::NodesFor(const Endpoints& results) {
  for (const Endpoint result : results) graph_.targets.push_back(result.node);
  Prune(graph_);
  return TopologicalOrder(graph_);
}

FunctionSpec Emitter::Finish(std::string name, Endpoints results, bool returns_captured) {
  for (Endpoint& result : results) result = Local(result);
  if (captured_ != nullptr && !captured_->empty()) Local(captured_->back());
  if (returns_captured) results.insert(results.end(), capture_arguments_.begin(), capture_arguments_.end());
  const std::vector<Node*> effects = graph_.targets;
  for (int64_t index = 0; index < std::ssize(results); ++index)
    graph_.targets.push_back(
        Add("_Retval", {results[index]}, {{"T", DTypeOf(results[index])}, {"index", index}}));
  for (const Endpoints* list : {&arguments_, &capture_arguments_}) {
    for (const Endpoint argument : *list) graph_.targets.push_back(argument.node);
  }
  Prune(graph_);
  FunctionSpec function = TakeFunctionSpec(graph_, std::move(name), AllOps());
  for (const Node* effect : effects) function.control_returns[effect->name] = effect->name;
  return function;
}

}  // namespace runnel
