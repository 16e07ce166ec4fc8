#include "cluster/worker/registered_graph.h"

#include <set>

#include "compiler/partition/collective_order.h"
#include "formats/debug_dump.h"
#include "graph/device_name.h"
#include "tensor/constant_pool.h"

namespace runnel {
namespace {

// A master sends a constant again with each graph that needs it.
void ShareReceivedConstants(std::vector<NodeSpec>& nodes) {
  for (NodeSpec& node : nodes) {
    const auto* value = std::get_if<Tensor>(node.attrs.Find("value"));
    if (value != nullptr) node.attrs.Set("value", ShareConstant(*value));
  }
}

}  // namespace

RegisteredGraph::RegisteredGraph(GraphSpec partition, std::shared_ptr<const Device> device,
                                 GraphSettings settings)
    : spec_(std::move(partition)),
      device_(std::move(device)),
      main_device_(device_.get()),
      settings_(std::move(settings)),
      has_collectives_(HasCollectives(spec_)) {
  ShareReceivedConstants(spec_.nodes);
  if (spec_.library != nullptr) {
    auto library = std::make_shared<FunctionLibrary>(*spec_.library);
    for (auto& function : *library) ShareReceivedConstants(function.second.nodes);
    spec_.library = std::move(library);
  }
  std::map<const Device*, int64_t> node_counts;
  for (NodeSpec& node : spec_.nodes) {
    const auto respell = [&] { return ToString(DeviceName::Parse(node.device)); };
    if (node.device != device_->name) node.device = InContext(respell, "node '", node.name, "'");
    const Device& home = device_->Named(node.device);
    Require(home.name == node.device, "node '", node.name, "' (op ", node.op, ") is placed on '", node.device,
            "'; this task has only ", device_->name,
            device_->siblings.empty() ? "" : Cat(" to ", device_->siblings.back().name));
    if (++node_counts[&home] > node_counts[main_device_]) main_device_ = &home;
  }
  program_ = Program::FromPartition(spec_, device_, settings_.rewrites, settings_.watches);

  std::set<std::string> urls;
  for (const TensorWatch& watch : settings_.watches) urls.insert(watch.urls.begin(), watch.urls.end());
  for (const std::string& url : urls) {
    for (const auto& [name, part] : SplitByDevice()) DebugDump(url, device_->files).Write(name, part);
  }
}

std::map<std::string, GraphSpec> RegisteredGraph::SplitByDevice() const {
  std::map<std::string, GraphSpec> parts;
  for (const NodeSpec& node : spec_.nodes) {
    parts.try_emplace(node.device, GraphSpec{{}, spec_.library, spec_.producer_version})
        .first->second.nodes.push_back(node);
  }
  return parts;
}

const Program& RegisteredGraph::program(bool shows_free_nodes) const {
  if (!shows_free_nodes) return *program_;
  const std::lock_guard lock(mutex_);
  if (showing_program_ == nullptr)
    showing_program_ = Program::FromPartition(spec_, device_, settings_.rewrites, settings_.watches, true);
  return *showing_program_;
}

}  // namespace runnel
