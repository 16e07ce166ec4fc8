#include "compiler/partition/partition.h"

#include <absl/container/flat_hash_set.h>

#include "base/text.h"
#include "compiler/partition/collective_order.h"
#include "compiler/partition/transfers.h"
#include "graph/device_name.h"
#include "graph/shapes/infer.h"

namespace runnel {
namespace {

void AnnotateShapes(Graph& graph, const SignatureSource& ops, const std::vector<PartialShape>& arguments) {
  const std::vector<std::vector<TensorFacts>> facts = InferShapes(graph, ops, arguments);
  for (Node* node : graph.nodes()) {
    AttrList list;
    for (const TensorFacts& output : facts[node->id]) list.shapes.push_back(output.shape);
    if (!list.shapes.empty()) node->attrs.Set("_output_shapes", std::move(list));
  }
}

// The client's own nodes come first, and so keep their names. Feeds and fetches keep theirs as rendezvous
// keys.
void MakeNamesUnique(const Graph& graph, int first_transfer, int64_t& last_number) {
  absl::flat_hash_set<std::string> taken;
  for (Node* node : graph.nodes()) {
    if (node->op == "_Arg" || node->op == "_Retval") continue;
    if (node->id >= first_transfer && IsTransfer(*node)) NameTransfer(*node, last_number);
    while (!taken.insert(node->name).second) node->name += Cat("_S", ++last_number);
  }
}

}  // namespace

std::map<std::string, Subgraph> PartitionGraph(Graph& graph, const SignatureSource& ops,
                                               const std::vector<PartialShape>& argument_shapes,
                                               const PartitionOptions& options) {
  if (options.orders_collectives) OrderCollectives(graph);
  if (options.annotates_shapes) AnnotateShapes(graph, ops, argument_shapes);
  const int first_transfer = AddTransfers(graph, ops, options);
  const bool is_by_task = options.last_name_number != nullptr;
  if (is_by_task) MakeNamesUnique(graph, first_transfer, *options.last_name_number);

  std::map<std::string_view, std::vector<Node*>> groups;
  for (Node* node : graph.nodes())
    groups[is_by_task ? TaskOfDevice(node->device) : std::string_view(node->device)].push_back(node);
  const Cutter cutter(graph);
  std::map<std::string, Subgraph> partitions;
  for (const auto& [name, nodes] : groups) partitions.emplace(name, cutter.Cut(nodes));
  // The whole graph may outlive this call, and a constant can be packed in place only by its sole owner.
  for (Node* node : graph.nodes()) node->attrs.Erase("value");
  return partitions;
}

}  // namespace runnel
