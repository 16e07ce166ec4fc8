#include "ops/xla/element_function.h"

#include <algorithm>

#include "graph/check.h"
#include "graph/import.h"
#include "graph/lower.h"
#include "kernels/broadcast.h"
#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "ops/all_ops.h"
#include "ops/array/slice.h"
#include "runtime/shared_functions.h"

namespace runnel::xla {
namespace {

bool WorksByElement(const Node* node) {
  const OpTraits& traits = AllOps().TraitsOf(node->op);
  if (traits.constant) return node->attrs.TensorValue("value").rank() == 0;
  if (node->op == "Bitcast") return PlainSize(node->attrs.Type("T")) == PlainSize(node->attrs.Type("type"));
  return traits.elementwise || traits.identity || IsOneOf(node->op, {"_Arg", "_Retval", "SelectV2"});
}

int64_t ArgumentNumber(Endpoint value) {
  const Node& source = *SourceOf(value).node;
  return source.op == "_Arg" ? source.attrs.Int("index") : -1;
}

BinaryLoop LoopOf(const Node& node, DType dtype) {
  using enum Reduction;
  constexpr std::pair<std::string_view, Reduction> kOps[] = {
      {"Add", kSum},     {"AddV2", kSum},     {"Mul", kProduct},   {"Maximum", kMax},
      {"Minimum", kMin}, {"LogicalOr", kMax}, {"LogicalAnd", kMin}};
  if (node.inputs.size() != 2 || !IsPlain(dtype)) return nullptr;
  const int64_t first = ArgumentNumber(node.inputs[0]);
  const int64_t second = ArgumentNumber(node.inputs[1]);
  if (std::min(first, second) != 0 || std::max(first, second) != 1) return nullptr;
  for (const auto& [op, reduction] : kOps) {
    if (node.op == op) return FindReducer(reduction, dtype).combine;
  }
  return nullptr;
}

}  // namespace

Graph ElementFunction::Import(const KernelSetup& setup, std::string_view attr) {
  const std::shared_ptr<SharedFunctions> functions = SharedFunctions::Keep(setup.functions);
  Graph graph = ImportFunction(setup.attrs.Function(attr), {functions, &functions->library()}, AllOps());
  LowerGraph(graph, AllOps());
  graph.library = nullptr;
  CheckGraph(graph, AllOps());
  return graph;
}

ElementFunction::ElementFunction(const KernelSetup& setup, std::string_view attr)
    : ElementFunction(Import(setup, attr)) {}

ElementFunction::ElementFunction(Graph graph)
    : is_elementwise_(std::ranges::all_of(graph.nodes(), WorksByElement)) {
  Endpoint result;
  for (const Node* node : graph.nodes()) {
    // A call returns before its kernel does, so nothing in it may wait.
    const Signature& signature = *AllOps().FindSignature(node->op);
    if (signature.is_stateful && !signature.traits.transient && node->op != "_Arg" && node->op != "_Retval")
      throw Unimplemented("a function of elements cannot have state, but it has ", *node);
    if (node->op != "_Retval") continue;
    const auto index = static_cast<size_t>(node->attrs.Int("index"));
    result_types_.resize(std::max(result_types_.size(), index + 1));
    result_types_[index] = node->attrs.Type("T");
    result = SourceOf(node->inputs[0]);
  }
  if (result_types_.size() == 1) {
    loop_ = LoopOf(*result.node, result_types_[0]);
    overwrites_ = ArgumentNumber(result) == 1;
  }
  const auto device = std::make_shared<Device>(Device{.files = FileAccess(std::vector<std::string>())});
  executable_ = std::make_unique<Executable>(std::move(graph), AllOps(), device, nullptr);
}

Tensors ElementFunction::Combine(Tensors left, const Tensors& right) const {
  Require(std::ranges::equal(left, result_types_, {}, &Tensor::dtype),
          "the function must return a value of each operand's dtype");
  left.insert(left.end(), right.begin(), right.end());
  return (*this)(std::move(left));
}

Tensors ElementFunction::operator()(Tensors arguments) const {
  const Shape shape = arguments.at(0).shape();
  if (loop_ != nullptr && arguments.size() == 2 && arguments[0].dtype() == result_types_[0] &&
      arguments[1].dtype() == result_types_[0]) {
    Tensor result = arguments[0].IsExclusive() ? arguments[0] : Tensor(result_types_[0], shape);
    ApplyBinary(loop_, kVectorElementNs, arguments[0], arguments[1], result);
    return {result};
  }
  if (!is_elementwise_) return CallEach(arguments);
  Tensors results = executable_->Run(std::make_shared<Step>(), std::move(arguments));
  for (Tensor& result : results) result = Broadcasted(result, shape);
  return results;
}

Tensors ElementFunction::CallEach(const Tensors& arguments) const {
  Tensors results;
  for (const DType dtype : result_types_) results.emplace_back(dtype, arguments[0].shape());
  for (int64_t position = 0; position < arguments[0].elements(); ++position) {
    Tensors scalars;
    for (const Tensor& argument : arguments) scalars.push_back(argument.View(position, {}));
    scalars = executable_->Run(std::make_shared<Step>(), std::move(scalars));
    for (size_t index = 0; index < results.size(); ++index)
      CopyElements(scalars[index], 0, results[index], position, 1);
  }
  return results;
}

Endpoint SourceOf(Endpoint value) {
  while (value.node->op == "Identity") value = value.node->inputs[0];
  return value;
}

Tensors AlikeInputs(const KernelContext& c, int first, int count) {
  Require(count > 0 && first + count <= c.num_inputs(), "it needs at least one operand");
  Tensors inputs;
  for (int index = first; index < first + count; ++index) {
    inputs.push_back(c.input(index));
    Require(inputs.back().shape() == inputs[0].shape(), "the operands must have one shape, but are ",
            inputs[0], " and ", inputs.back());
  }
  return inputs;
}

Tensor ElementsAt(const Tensor& x, std::span<const int64_t> positions) {
  Tensor picked(x.dtype(), {std::ssize(positions)});
  if (!positions.empty()) GatherRows(x, 1, x.elements(), 1, positions, picked);
  return picked;
}

Tensors ElementsAt(const Tensors& tensors, std::span<const int64_t> positions) {
  Tensors picked;
  for (const Tensor& x : tensors) picked.push_back(ElementsAt(x, positions));
  return picked;
}

}  // namespace runnel::xla
