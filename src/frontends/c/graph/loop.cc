#include <algorithm>

#include "base/hash.h"
#include "frontends/c/graph/extract_function.h"

// A loop becomes two functions and one While node.

using namespace runnel;
using namespace runnel::c_api;

namespace {

using GraphOwner = std::unique_ptr<TF_Graph, decltype(&TF_DeleteGraph)>;

// TF_WhileParams has no room for the rest, so its `cond_inputs` is the start of one array with these parts.
enum class LoopPart { kConditionInputs, kBodyInputs, kBodyOutputs, kInitialValues, kCount };

std::span<TF_Output> PartOf(const TF_Output* all, int count, LoopPart part) {
  return {const_cast<TF_Output*>(all) + static_cast<ptrdiff_t>(part) * count, static_cast<size_t>(count)};
}

std::vector<DType> LoopTypes(const TF_Graph& graph, std::span<const TF_Output> values) {
  std::vector<DType> dtypes;
  for (const TF_Output value : values) {
    const int port = graph.Own(value).port;
    dtypes.push_back(value.oper->outputs.at(port).dtype);
  }
  return dtypes;
}

GraphOwner GraphWithInputs(const char* prefix, const std::vector<DType>& dtypes,
                           std::span<TF_Output> inputs) {
  GraphOwner graph(TF_NewGraph(), TF_DeleteGraph);
  const auto lock = Lock(graph.get());
  for (size_t index = 0; index < dtypes.size(); ++index)
    inputs[index] = {&graph->Declare({Cat(prefix, index), "Placeholder", {}, {{"dtype", dtypes[index]}}}), 0};
  return graph;
}

// Returns the function, which it has added to `parent`.
FunctionAttr AddPart(TF_Graph& parent, const std::string& name, TF_Graph* part,
                     std::span<const TF_Output> inputs, std::span<const TF_Output> outputs,
                     const std::vector<DType>& output_types) {
  const auto lock = Lock(part);
  Require(LoopTypes(*part, outputs) == output_types,
          "the condition must give a bool, and the body the types that it takes");
  std::vector<const TF_Operation*> body = Ancestors(*part, outputs);
  std::erase_if(body,
                [&](const TF_Operation* operation) { return operation->node->id < std::ssize(inputs); });
  for (const FunctionSpec& function : part->functions()) parent.AddFunction(function);
  parent.AddFunction(ExtractFunction(*part, {name, body, inputs, outputs}));
  return {name};
}

TF_Operation& AddLoop(TF_Graph& graph, const TF_WhileParams& loop, std::span<const TF_Output> initial) {
  const std::string name(Text(loop.name, "the loop's name"));
  const std::vector<DType> dtypes = LoopTypes(graph, initial);
  const auto part = [&](LoopPart which) { return PartOf(loop.cond_inputs, loop.ninputs, which); };
  // Loops in different graphs may have one name, and end up in one library.
  const std::string stem = Cat("while_", RandomId());
  const FunctionAttr condition =
      AddPart(graph, stem + "_cond", loop.cond_graph, part(LoopPart::kConditionInputs),
              {&loop.cond_output, 1}, {DType::kBool});
  const FunctionAttr body = AddPart(graph, stem + "_body", loop.body_graph, part(LoopPart::kBodyInputs),
                                    part(LoopPart::kBodyOutputs), dtypes);
  TF_Operation& operation = graph.Declare({name,
                                           "While",
                                           {},
                                           {{"T", AttrList{.types = dtypes}},
                                            {"body", body},
                                            {"cond", condition},
                                            {"_lower_using_switch_merge", true}}});
  graph.Connect(operation, {initial.begin(), initial.end()}, {});
  return operation;
}

}  // namespace

TF_WhileParams TF_NewWhile(TF_Graph* graph, TF_Output* inputs, int count, TF_Status* status) {
  return Report(status, [&] {
    const std::span initial = Array(inputs, count, "inputs");
    Require(count > 0, "a loop needs at least one input");
    auto lock = Lock(graph);
    const std::vector<DType> dtypes = LoopTypes(*graph, initial);
    lock.unlock();
    auto all = std::make_unique<TF_Output[]>(initial.size() * static_cast<size_t>(LoopPart::kCount));
    const auto part = [&, first = all.get()](LoopPart which) { return PartOf(first, count, which); };
    std::ranges::copy(initial, part(LoopPart::kInitialValues).begin());
    GraphOwner condition = GraphWithInputs("cond_input", dtypes, part(LoopPart::kConditionInputs));
    GraphOwner body = GraphWithInputs("body_input", dtypes, part(LoopPart::kBodyInputs));
    return TF_WhileParams{count,
                          condition.release(),
                          all.release(),
                          {nullptr, -1},
                          body.release(),
                          part(LoopPart::kBodyInputs).data(),
                          part(LoopPart::kBodyOutputs).data(),
                          nullptr};
  });
}

void TF_FinishWhile(const TF_WhileParams* loop, TF_Status* status, TF_Output* outputs) {
  Report(status, [&] {
    Require(Need(loop, "the loop").cond_inputs != nullptr, "the loop was not made by TF_NewWhile");
    const std::span results = Array(outputs, loop->ninputs, "outputs");
    const std::span initial = PartOf(loop->cond_inputs, loop->ninputs, LoopPart::kInitialValues);
    TF_Graph& graph = *initial[0].oper->graph;
    const auto lock = Lock(&graph);
    TF_Operation* operation =
        InContext([&] { return AllOrNothing(graph, [&] { return &AddLoop(graph, *loop, initial); }); },
                  "loop '", TextOrEmpty(loop->name), "'");
    for (int port = 0; TF_Output & result : results) result = {operation, port++};
  });
  TF_AbortWhile(loop);
}

void TF_AbortWhile(const TF_WhileParams* loop) {
  if (loop == nullptr) return;
  TF_DeleteGraph(loop->cond_graph);
  TF_DeleteGraph(loop->body_graph);
  delete[] loop->cond_inputs;
}
