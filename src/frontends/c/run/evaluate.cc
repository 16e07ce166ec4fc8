#include <algorithm>

#include "cluster/client/open_session.h"
#include "compiler/passes/values.h"
#include "frontends/c/graph/graph.h"
#include "frontends/c/values/tensor.h"
#include "graph/lower.h"
#include "ops/all_ops.h"
#include "session/session.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

bool IsFixed(const TF_Operation* operation) {
  const Node& node = *operation->node;
  const Signature* signature = AllOps().FindSignature(node.op);
  return signature != nullptr && !signature->is_stateful && !signature->traits.placeholder &&
         !RunsFunctions(node) && !signature->traits.routes;
}

std::optional<Tensor> EvaluateConstant(TF_Graph* graph, TF_Output output) {
  auto lock = Lock(graph);
  const TensorFacts& facts = graph->FactsOf(graph->Own(output));
  if (auto known = InferredValue(facts, output.oper->outputs.at(output.index).dtype)) return known;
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
