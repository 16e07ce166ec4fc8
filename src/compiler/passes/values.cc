#include "compiler/passes/values.h"

#include <cstring>
#include <numeric>

#include "kernels/cast.h"
#include "ops/all_ops.h"
#include "runtime/executable.h"

namespace runnel {

bool IsInteger(DType dtype) {
  using enum DType;
  return dtype == kInt32 || dtype == kInt64 || dtype == kInt8 || dtype == kInt16 || dtype == kUInt8 ||
         dtype == kUInt16 || dtype == kUInt32 || dtype == kUInt64;
}

bool IsRealFloat(DType dtype) { return WidenedDType(dtype) == DType::kFloat || dtype == DType::kDouble; }

std::optional<double> UniformValue(const Editor& editor, Endpoint value) {
  const Tensor* tensor = editor.Value(value);
  if (tensor == nullptr || tensor->elements() == 0) return std::nullopt;
  const DType dtype = tensor->dtype();
  if (!IsInteger(dtype) && !IsRealFloat(dtype) && dtype != DType::kBool) return std::nullopt;
  const auto* bytes = static_cast<const char*>(tensor->raw());
  const size_t size = PlainSize(dtype);
  if (std::memcmp(bytes, bytes + size, tensor->byte_size() - size) != 0) return std::nullopt;
  return CastTo(DType::kDouble, tensor->View(0, {})).scalar<double>();
}

Tensor IntTensor(DType dtype, const Shape& shape, const std::vector<int64_t>& values) {
  return CastTo(dtype, Tensor::Of(shape, values));
}

std::optional<Tensor> InferredValue(const TensorFacts& facts, DType dtype) {
  if (!facts.elements || !facts.shape.IsFullyKnown()) return std::nullopt;
  std::vector<int64_t> values;
  for (const std::optional<int64_t> element : *facts.elements) {
    if (!element || IsSymbol(*element) || (dtype == DType::kInt32 && *element > INT32_MAX))
      return std::nullopt;
    values.push_back(*element);
  }
  const Shape shape = facts.shape.ToShape();
  if (!IsInteger(dtype) || shape.elements() != std::ssize(values)) return std::nullopt;
  return IntTensor(dtype, shape, values);
}

std::vector<Tensor> EvaluateNode(const Node& node, const std::vector<Tensor>& inputs, int outputs) {
  Graph alone;
  std::vector<Endpoint> constants;
  constants.reserve(inputs.size());
  for (const Tensor& input : inputs) constants.push_back({alone.AddConstant("", input)});
  Node* copy = alone.Add(node.name, node.op, std::move(constants), node.attrs);
  for (int port = 0; port < outputs; ++port) {
    alone.targets.push_back(alone.Add(node.name, "_Retval", {{copy, port}}, {{"index", int64_t{port}}}));
  }
  // A master folds its clients' graphs.
  const auto device = std::make_shared<Device>(Device{.files = FileAccess(std::vector<std::string>())});
  return Executable(std::move(alone), AllOps(), device, nullptr).Run(std::make_shared<Step>(), {});
}

std::vector<int64_t> AxesInOrder(size_t rank) {
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool IsInScope(std::string_view name, std::string_view scope) {
  for (size_t at = name.find(scope); at != std::string_view::npos; at = name.find(scope, at + 1)) {
    if (at == 0 || name[at - 1] == '/') return true;
  }
  return false;
}

}  // namespace runnel
