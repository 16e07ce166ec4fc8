#include "support/graph_builder.h"

#include "ops/all_ops.h"
#include "runtime/executable.h"

namespace runnel::test {
namespace {

DType TypeOf(Endpoint value) {
  return PortTypes(AllOps().FindSignature(value.node->op)->outputs, value.node->attrs).at(value.port).dtype;
}

}  // namespace

Endpoint GraphBuilder::Constant(Tensor value) {
  return {graph.AddConstant(Cat("constant", graph.size()), std::move(value)), 0};
}

Endpoint GraphBuilder::Feed(Tensor value) {
  const Attrs attrs = {{"index", Int(std::ssize(feeds_))}, {"T", value.dtype()}};
  feeds_.push_back(std::move(value));
  return Op("_Arg", {}, attrs);
}

Endpoint GraphBuilder::Op(const std::string& op, std::vector<Endpoint> inputs, Attrs attrs) {
  const Signature& signature = *AllOps().FindSignature(op);
  size_t position = 0;
  for (const ArgSpec& arg : signature.inputs) {
    if (!arg.number_attr.empty() && !attrs.Has(arg.number_attr)) {
      attrs.Set(arg.number_attr, std::ssize(inputs) + 1 - std::ssize(signature.inputs));
    }
    if (!arg.type_attr.empty() && !attrs.Has(arg.type_attr) && position < inputs.size()) {
      attrs.Set(arg.type_attr, TypeOf(inputs[position]));
    }
    if (!arg.type_list_attr.empty() && !attrs.Has(arg.type_list_attr)) break;
    position += ArgLength(arg, attrs);
  }
  if (!attrs.Has("T")) attrs.Set("T", DType::kFloat);
  FillDefaults(signature, attrs);
  return {graph.Add(Cat(op, graph.size()), op, std::move(inputs), std::move(attrs)), 0};
}

void GraphBuilder::Fetch(Endpoint value) {
  graph.targets.push_back(Op("_Retval", {value}, {{"index", Int(std::ssize(graph.targets))}}).node);
}

std::vector<PartialShape> GraphBuilder::FedShapes() const {
  std::vector<PartialShape> shapes;
  shapes.reserve(feeds_.size());
  for (const Tensor& feed : feeds_) shapes.emplace_back(feed.shape());
  return shapes;
}

std::string GraphBuilder::Ops() {
  Prune(graph);
  std::string ops;
  for (const Node* node : TopologicalOrder(graph)) {
    if (!node->inputs.empty() && node->op != "_Retval") ops += (ops.empty() ? "" : " ") + node->op;
  }
  return ops;
}

std::vector<Tensor> GraphBuilder::Run() {
  Prune(graph);
  const Executable executable(std::move(graph), AllOps(), std::make_shared<Device>(), nullptr);
  const auto step = [&] { return executable.Run(std::make_shared<Step>(), feeds_); };
  const std::vector<Tensor> first = step();
  step();
  std::vector<Tensor> third = step();
  for (size_t i = 0; i < first.size(); ++i) EXPECT_TRUE(TensorsMatch(first[i], third[i], 1e-4));
  return third;
}

Endpoint After(Node* control, Endpoint value) {
  if (control != nullptr) value.node->controls.push_back(control);
  return value;
}

::testing::AssertionResult RunsAlike(GraphBuilder& actual, GraphBuilder& expected, double tolerance) {
  const std::vector<Tensor> wanted = expected.Run();
  const std::vector<Tensor> got = actual.Run();
  if (got.size() != wanted.size()) return ::testing::AssertionFailure() << got.size() << " results";
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (auto match = TensorsMatch(got[i], wanted[i], tolerance); !match) return match << " in result " << i;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace runnel::test
