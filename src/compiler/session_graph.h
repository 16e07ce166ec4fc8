#pragma once

// The graph of a session, which clients extend and then run a step of. It hands each step to the pipeline:
// as far as partitions for a master, or only lowered for a session in this process.

#include <absl/container/flat_hash_map.h>

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "compiler/pipeline.h"
#include "graph/check.h"

namespace runnel {

struct SessionGraphOptions {
  // Only what a step needs is placed, when it is needed.
  bool places_pruned_graph = false;
  bool logs_placement = false;
  RewriteConfig rewrites;
  // The devices are filled in for each step.
  Distribution distribution;
};

struct PlacedDevice {
  std::string name;
  uint64_t incarnation = 0;
};

// What a client asks of a step.
struct StepRequest {
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::vector<std::string> targets;
  // The readers of each second tensor get the first in its place.
  std::vector<std::pair<std::string, std::string>> connections;
  // Watched tensors must not be folded away.
  bool is_watched = false;
  bool is_partial = false;
  // The client's choice, or 0.
  int64_t collective_graph_key = 0;
};

// One of a step's feeds or fetches, by its position among them, and its rendezvous key.
struct ClientEdge {
  size_t index = 0;
  std::string key;
};

// What one task runs for a step. Its feeds and fetches travel in its RunGraph call.
struct Partition {
  std::string task;
  GraphSpec graph;
  std::vector<ClientEdge> feeds;
  std::vector<ClientEdge> fetches;
};

struct StepPlan {
  std::vector<Partition> partitions;
  std::vector<DType> feed_types;
  // For a partial run: the feeds that each fetch depends on.
  std::vector<std::vector<size_t>> feeds_of_fetches;
};

// A step that runs whole in this process, whatever devices its nodes name. It is lowered but not optimised.
struct LocalPlan {
  Graph graph;
  std::vector<DType> feed_types;
  // As the placeholders declare them.
  std::vector<PartialShape> feed_shapes;
  std::vector<std::vector<size_t>> feeds_of_fetches;
};

// A session's graph as it grows, and where its nodes lie. A stateful node never moves. Not thread-safe.
class SessionGraph {
 public:
  explicit SessionGraph(SessionGraphOptions options = {}) : options_(std::move(options)) {}

  // Adds nodes and functions. A name that is taken is INVALID_ARGUMENT, and nothing is added.
  void Extend(GraphSpec more);
  // Removes the nodes of the last Extend.
  void Retract();

  // Every device request in the graph and its functions.
  std::set<std::string> RequestedDevices() const;

  // `devices` are best first, and hold all that a request may match.
  void Place(const std::vector<PlacedDevice>& devices);
  StepPlan Plan(const StepRequest& request, const std::vector<PlacedDevice>& devices);
  LocalPlan PlanHere(const StepRequest& request) const;

 private:
  DType FedType(const std::string& tensor) const;
  Graph Import(const StepRequest& request, std::vector<DType>& feed_types) const;
  std::vector<PartialShape> FedShapes(const StepRequest& request) const;
  Partition Export(const std::string& task, Subgraph subgraph, const CompileOptions& options);
  void PlaceUnlowered(Graph& graph, const std::vector<PlacedDevice>& devices);
  void CheckPlaced(Graph& graph) const;

  const SessionGraphOptions options_;
  GraphSpec spec_;
  size_t size_before_extension_ = 0;
  absl::flat_hash_map<std::string, size_t> positions_;
  // By position; empty for a node that is not placed yet.
  std::vector<std::string> placements_;
  bool is_placed_ = false;
  int64_t last_name_number_ = 0;
};

}  // namespace runnel
