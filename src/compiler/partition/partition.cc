#include "compiler/partition/partition.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/error.h"
#include "compiler/place/edge_types.h"
#include "graph/device_name.h"
#include "graph/export.h"

namespace runnel {
namespace {

ClientEdge MakeClientEdge(Node& node, const EdgeTypes& types, const TransferOptions& options) {
  const bool is_feed = node.op == "_Arg";
  const std::optional<PortType> type = types.Output(is_feed ? Endpoint{&node} : node.inputs[0]);
  if (!type) {
    throw Unimplemented("Runnel does not know the dtype of '", node.name, "', from ", *node.inputs.at(0).node,
                        "; fetch an Identity of it");
  }
  const TransferEdge edge{node.device, options.incarnations.at(node.device), node.device, node.name};
  ClientEdge client_edge{static_cast<size_t>(node.attrs.Int("index")), RendezvousKey(edge, {})};
  MakeTransfer(node, edge, type->dtype, true);
  std::replace(node.name.begin(), node.name.end(), ':', '_');
  return client_edge;
}

// The client's own nodes come first, and so keep their names.
void MakeNamesUnique(const Graph& graph, const std::vector<bool>& is_new_transfer, int64_t& last_number) {
  absl::flat_hash_set<std::string> taken;
  for (Node* node : graph.nodes()) {
    if (is_new_transfer[node->id]) {
      node->name = Cat(node->inputs.empty() ? "_recv_" : "_send_", node->name, "_S", ++last_number);
    }
    while (!taken.insert(node->name).second) node->name += Cat("_S", ++last_number);
  }
}

}  // namespace

std::vector<Partition> PartitionGraph(Graph graph, const SignatureSource& ops, const TransferOptions& options,
                                      int64_t& last_name_number) {
  absl::flat_hash_set<const Node*> own_transfers;
  for (const Node* node : graph.nodes()) {
    if (IsTransfer(*node)) own_transfers.insert(node);
  }
  AddTransfers(graph, ops, options);

  const EdgeTypes types(graph, ops);
  std::map<std::string, Partition> by_task;
  const auto partition_of = [&](const Node& node) -> Partition& {
    return by_task[std::string(TaskOfDevice(node.device))];
  };
  std::vector<bool> is_new_transfer(graph.size());
  for (Node* node : graph.nodes()) {
    if (node->op == "_Arg") partition_of(*node).feeds.push_back(MakeClientEdge(*node, types, options));
    if (node->op == "_Retval") partition_of(*node).fetches.push_back(MakeClientEdge(*node, types, options));
    is_new_transfer[node->id] = IsTransfer(*node) && !own_transfers.contains(node);
  }
  MakeNamesUnique(graph, is_new_transfer, last_name_number);
  for (Node* node : graph.nodes()) {
    GraphSpec& spec = partition_of(*node).graph;
    // It names nodes that may lie in no partition.
    node->attrs.Erase("_class");
    spec.nodes.push_back(TakeSpec(*node));
  }

  std::vector<Partition> partitions;
  for (auto& [task, partition] : by_task) {
    partition.task = task;
    partition.graph.library = PickFunctions(graph.library.get(), partition.graph.nodes);
    partitions.push_back(std::move(partition));
  }
  return partitions;
}

}  // namespace runnel
