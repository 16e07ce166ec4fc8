#include "compiler/place/placer.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/error.h"
#include "compiler/place/edge_types.h"
#include "graph/device_name.h"
#include "graph/lower.h"

namespace runnel {
namespace {

constexpr std::string_view kColocationPrefix = "loc:@";
constexpr size_t kMostListedDevices = 16;

// Nodes that must share a device, as a union-find forest. Only a root's fields count.
struct Group {
  int parent = 0;
  int size = 1;
  DeviceName request;
  // The member to name in a message about the request.
  const Node* requester = nullptr;
  // It holds a variable, queue or the like, and cannot follow those that use it.
  bool makes_state = false;
};

bool HoldsFunction(const Node& node) {
  return std::ranges::any_of(node.attrs.entries(), [](const Attrs::Entry& entry) {
    return std::holds_alternative<FunctionAttr>(entry.second);
  });
}

class Placer {
 public:
  Placer(Graph& graph, const SignatureSource& ops, const PlacerOptions& options)
      : graph_(graph), ops_(ops), options_(options), types_(graph, ops), nodes_(graph.nodes()) {
    for (const std::string& device : options.devices) devices_.push_back(DeviceName::Parse(device));
    for (const Node* node : nodes_) {
      groups_.push_back({.parent = node->id,
                         .request = InContext([&] { return DeviceName::Parse(node->device); }, *node),
                         .requester = node,
                         .makes_state = MakesState(*node)});
    }
  }

  void Run() {
    JoinUsersOfState();
    JoinColocated();
    for (Node* node : nodes_) node->device = Choose(GroupOf(*node));
    FollowNeighbours();
  }

 private:
  bool MakesState(const Node& node) const {
    const NodeTypes* types = types_.Of(node);
    return types != nullptr && !RunsFunctions(node) && (node.op != "_Arg" || options_.is_function) &&
           std::any_of(types->outputs.begin(), types->outputs.end(), LeadsToState) &&
           std::none_of(types->inputs.begin(), types->inputs.end(), LeadsToState);
  }

  Group& GroupOf(const Node& node) {
    int id = node.id;
    while (groups_[id].parent != id) id = groups_[id].parent = groups_[groups_[id].parent].parent;
    return groups_[id];
  }

  void JoinUsersOfState() {
    for (const Node* node : nodes_) {
      if (options_.is_function && HoldsFunction(*node)) continue;
      for (size_t index = 0; index < node->inputs.size(); ++index) {
        const Node& producer = *node->inputs[index].node;
        if (!options_.is_lowered && (RunsFunctions(*node) || RunsFunctions(producer))) continue;
        const std::optional<PortType> type = types_.Input(*node, index);
        if (type && LeadsToState(*type)) Join(GroupOf(producer), GroupOf(*node), true);
      }
    }
  }

  // Lowering repeats names, and by then each `_class` has had its effect.
  void JoinColocated() {
    if (options_.is_lowered) return;
    absl::flat_hash_map<absl::string_view, const Node*> by_name;
    for (const Node* node : nodes_) by_name.emplace(node->name, node);
    for (const Node* node : nodes_) {
      const auto* classes = std::get_if<AttrList>(node->attrs.Find("_class"));
      if (classes == nullptr) continue;
      for (const std::string_view name : classes->strings) {
        if (!name.starts_with(kColocationPrefix)) continue;
        // Nodes that are colocated with the same missing node still share a device.
        const Node* leader =
            by_name.emplace(ToAbsl(name.substr(kColocationPrefix.size())), node).first->second;
        Join(GroupOf(*leader), GroupOf(*node), false);
      }
    }
  }

  void Join(Group& first, Group& second, bool through_state) {
    if (&first == &second) return;
    const bool second_leads = second.makes_state && !first.makes_state;
    Group& leader = second_leads ? second : first;
    Group& follower = second_leads ? first : second;
    if (leader.request.Agrees(follower.request)) {
      if (ToString(leader.request).empty()) leader.requester = follower.requester;
      leader.request.FillFrom(follower.request);
    } else if (!through_state || follower.makes_state) {
      Require(options_.is_soft && leader.request.Task().Agrees(follower.request), "cannot place ",
              *follower.requester, " on '", follower.request, "' and ", *leader.requester, " on '",
              leader.request, "': ", through_state ? "one op uses the state of both" : "they are colocated",
              "; give them one device");
    }
    follower.parent = leader.parent;
    leader.size += follower.size;
    leader.makes_state |= follower.makes_state;
  }

  const std::string* FirstMatch(const DeviceName& request) const {
    for (size_t index = 0; index < devices_.size(); ++index) {
      if (request.Agrees(devices_[index])) return &options_.devices[index];
    }
    return nullptr;
  }

  const std::string& Choose(const Group& group) const {
    if (const std::string* device = FirstMatch(group.request)) return *device;
    const std::string* on_same_task = FirstMatch(group.request.Task());
    if (on_same_task != nullptr && options_.is_soft) return *on_same_task;
    const size_t listed = std::min(options_.devices.size(), kMostListedDevices);
    throw InvalidArgument("cannot place ", *group.requester, " on '", group.request,
                          "': the session's devices are ",
                          absl::StrJoin(options_.devices.begin(), options_.devices.begin() + listed, ", "),
                          listed < options_.devices.size() ? " and more" : "", "; name one of those",
                          on_same_task != nullptr ? ", or set allow_soft_placement"
                                                  : ", or check the cluster and device_filters");
  }

  void MoveIfFree(Node& node, const std::string& device) {
    const Group& group = GroupOf(node);
    if (group.size == 1 && !group.makes_state && group.request.Agrees(DeviceName::Parse(device))) {
      node.device = device;
    }
  }

  // As in TensorFlow: a Shape goes to its input's device, and a node without inputs to that of its readers.
  void FollowNeighbours() {
    for (Node* node : nodes_) {
      if (node->inputs.size() == 1 && ops_.TraitsOf(node->op).reads_shape)
        MoveIfFree(*node, node->inputs[0].node->device);
    }
    const std::vector<std::vector<Use>> uses = FindUses(graph_);
    for (Node* node : nodes_) {
      const NodeTypes* types = types_.Of(*node);
      const std::vector<Use>& readers = uses[node->id];
      if (!node->inputs.empty() || readers.empty() || types == nullptr || types->outputs.size() != 1)
        continue;
      const std::string& device = readers[0].consumer->device;
      if (std::all_of(readers.begin(), readers.end(),
                      [&](Use use) { return use.consumer->device == device; })) {
        MoveIfFree(*node, device);
      }
    }
  }

  const Graph& graph_;
  const SignatureSource& ops_;
  const PlacerOptions& options_;
  const EdgeTypes types_;
  const std::vector<Node*> nodes_;
  std::vector<DeviceName> devices_;
  std::vector<Group> groups_;  // By node id.
};

}  // namespace

void PlaceGraph(Graph& graph, const SignatureSource& ops, const PlacerOptions& options) {
  Placer(graph, ops, options).Run();
}

}  // namespace runnel
