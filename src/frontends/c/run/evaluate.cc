#include <algorithm>

#include "cluster/client/open_session.h"
#include "frontends/c/graph/graph.h"
#include "frontends/c/values/tensor.h"
#include "graph/lower.h"
#include "ops/all_ops.h"
#include "session/session.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

// A value that shape inference knows, such as the shape of a placeholder.
std::optional<Tensor> KnownFromShapes(TF_Graph& graph, TF_Output output) {
  const TensorFacts& facts = graph.FactsOf(graph.Own(output));
  if (!facts.elements || !facts.shape.IsFullyKnown()) return {};
  std::vector<int64_t> values;
  for (const std::optional<int64_t>& element : *facts.elements) {
    if (!element || IsSymbol(*element)) return {};
    values.push_back(*element);
  }
  const DType dtype = output.oper->outputs.at(output.index).dtype;
  if (dtype == DType::kInt64) return Tensor::Of(facts.shape.ToShape(), values);
  if (dtype == DType::kInt32)
    return Tensor::Of<int32_t>(facts.shape.ToShape(), {values.begin(), values.end()});
  return {};
}

bool IsFixed(const TF_Operation* operation) {
  const Node& node = *operation->node;
  const Signature* signature = AllOps().FindSignature(node.op);
  return signature != nullptr && !signature->is_stateful && !signature->traits.placeholder &&
         !RunsFunctions(node) && !signature->traits.routes;
}

std::optional<Tensor> EvaluateConstant(TF_Graph* graph, TF_Output output) {
  auto lock = Lock(graph);
  if (std::optional<Tensor> known = KnownFromShapes(*graph, output)) return known;
  GraphSpec needed{.producer_version = graph->producer_version};
  for (const TF_Operation* operation : Ancestors(*graph, {&output, 1})) {
    if (!IsFixed(operation)) return {};
    needed.nodes.push_back(SpecOf(*operation->node));
    needed.nodes.back().device.clear();
  }
  lock.unlock();
  return runnel::OpenSession("", std::move(needed), {})
      ->Run({.fetches = {NameOf(graph->Own(output))}}, {})[0];
}

}  // namespace

unsigned char TF_TryEvaluateConstant(TF_Graph* graph, TF_Output output, TF_Tensor** result,
                                     TF_Status* status) {
  return Report(status, [&] {
    Need(result, "the place for the value") = nullptr;
    if (std::optional<Tensor> value = EvaluateConstant(graph, output))
      *result = ForCaller(*std::move(value)).release();
    return *result != nullptr;
  });
}
