#include "formats/trace/step_stats.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>

#include "formats/tensor_proto.h"
#include "graph/import.h"

namespace runnel {
namespace {

constexpr int64_t kNsPerMicro = 1000;
constexpr char kAllocator[] = "cpu";

using Positions = absl::flat_hash_map<absl::string_view, int>;

Positions IndexByName(const GraphSpec& graph) {
  Positions positions;
  for (const NodeSpec& node : graph.nodes) positions.emplace(node.name, positions.size());
  return positions;
}

proto::DeviceStepStats& ListOf(proto::StepStats& stats, std::string_view device) {
  for (proto::DeviceStepStats& list : *stats.mutable_dev_stats()) {
    if (list.device() == device) return list;
  }
  proto::DeviceStepStats& list = *stats.add_dev_stats();
  list.set_device(std::string(device));
  return list;
}

std::string Arguments(const NodeSpec& node) {
  const auto* tensor = std::get_if<std::string>(node.attrs.Find("tensor_name"));
  const auto* peer =
      std::get_if<std::string>(node.attrs.Find(node.op.ends_with("Send") ? "recv_device" : "send_device"));
  return tensor != nullptr && peer != nullptr ? Cat(*tensor, " @", *peer) : absl::StrJoin(node.inputs, ", ");
}

void AddAllocations(const RecordedCall& call, proto::NodeExecStats& entry) {
  int64_t allocated = 0;
  for (int slot = 0; slot < std::ssize(call.outputs); ++slot) {
    const RecordedOutput& output = call.outputs[slot];
    if (output.dtype == DType::kInvalid) continue;
    proto::NodeOutput& message = *entry.add_output();
    message.set_slot(slot);
    proto::NodeOutput::Description& tensor = *message.mutable_tensor_description();
    tensor.set_dtype(DTypeToProto(output.dtype));
    ShapeToProto(output.shape, *tensor.mutable_shape());
    proto::AllocationDescription& allocation = *tensor.mutable_allocation_description();
    allocation.set_requested_bytes(output.bytes);
    allocation.set_allocator_name(kAllocator);
    allocation.set_has_single_reference(output.is_new);
    allocation.set_ptr(reinterpret_cast<uintptr_t>(output.address));
    if (output.is_new) allocated += output.bytes;
  }
  if (allocated == 0) return;
  proto::AllocatorMemoryUsed& memory = *entry.add_memory();
  memory.set_allocator_name(kAllocator);
  memory.set_total_bytes(allocated);
  memory.set_peak_bytes(allocated);
  memory.set_live_bytes(allocated);
}

void AddCost(const RecordedCall& call, proto::CostGraphDef::Node& node) {
  node.set_compute_cost(
      std::max(node.compute_cost(), (call.end_ns - call.start_ns + kNsPerMicro - 1) / kNsPerMicro));
  for (int slot = 0; slot < std::ssize(call.outputs); ++slot) {
    const RecordedOutput& output = call.outputs[slot];
    if (slot == node.output_info_size()) node.add_output_info()->set_alias_input_port(-1);
    proto::CostGraphDef::Node::OutputInfo& info = *node.mutable_output_info(slot);
    if (output.dtype == DType::kInvalid || output.bytes < info.size()) continue;
    info.set_size(output.bytes);
    info.set_dtype(DTypeToProto(output.dtype));
    info.clear_shape();
    ShapeToProto(output.shape, *info.mutable_shape());
  }
}

}  // namespace

proto::NodeExecStats& AddSpan(proto::StepStats& stats, std::string_view device, std::string_view name,
                              std::string label, int64_t start_ns, int64_t end_ns) {
  proto::NodeExecStats& entry = *ListOf(stats, device).add_node_stats();
  entry.set_node_name(std::string(name));
  entry.set_timeline_label(std::move(label));
  const int64_t length_ns = end_ns - start_ns;
  entry.set_all_start_nanos(start_ns);
  entry.set_all_start_micros(start_ns / kNsPerMicro);
  entry.set_op_end_rel_nanos(length_ns);
  entry.set_op_end_rel_micros(length_ns / kNsPerMicro);
  entry.set_all_end_rel_nanos(length_ns);
  entry.set_all_end_rel_micros(length_ns / kNsPerMicro);
  return entry;
}

void AddTimeline(const std::vector<RecordedCall>& calls, const GraphSpec& graph, bool with_allocations,
                 proto::StepStats& stats) {
  const Positions positions = IndexByName(graph);
  for (const RecordedCall& call : calls) {
    const auto found = positions.find(ToAbsl(call.node));
    const std::string arguments = found != positions.end() ? Arguments(graph.nodes[found->second]) : "";
    proto::NodeExecStats& entry =
        AddSpan(stats, call.device, call.node, Cat(call.node, " = ", call.op, "(", arguments, ")"),
                call.start_ns, call.end_ns);
    if (with_allocations) AddAllocations(call, entry);
  }
}

void FillCostGraph(const std::vector<RecordedCall>& calls, const GraphSpec& graph,
                   proto::CostGraphDef& costs) {
  const Positions positions = IndexByName(graph);
  for (const NodeSpec& spec : graph.nodes) {
    proto::CostGraphDef::Node& node = *costs.add_node();
    node.set_name(spec.name);
    node.set_device(spec.device);
    node.set_id(costs.node_size() - 1);
    node.set_is_final(spec.op.ends_with("Send"));
    for (const std::string_view input : spec.inputs) {
      if (input.starts_with('^')) {
        node.add_control_input(positions.at(ToAbsl(input.substr(1))));
        continue;
      }
      const TensorName tensor = ParseTensorName(input);
      proto::CostGraphDef::Node::InputInfo& info = *node.add_input_info();
      info.set_preceding_node(positions.at(ToAbsl(tensor.node)));
      info.set_preceding_port(tensor.port);
    }
  }
  for (const RecordedCall& call : calls) {
    const auto found = positions.find(ToAbsl(call.node));
    if (found != positions.end()) AddCost(call, *costs.mutable_node(found->second));
  }
}

void AppendCostGraph(proto::CostGraphDef& more, proto::CostGraphDef& costs) {
  int offset = 0;
  for (const auto& node : costs.node()) offset = std::max(offset, node.id() + 1);
  for (proto::CostGraphDef::Node& node : *more.mutable_node()) {
    node.set_id(node.id() + offset);
    for (auto& input : *node.mutable_input_info()) input.set_preceding_node(input.preceding_node() + offset);
    for (int& control : *node.mutable_control_input()) control += offset;
    costs.add_node()->Swap(&node);
  }
}

void AppendStepStats(proto::StepStats& more, proto::StepStats& stats) {
  for (proto::DeviceStepStats& from : *more.mutable_dev_stats()) {
    proto::DeviceStepStats& to = ListOf(stats, from.device());
    for (proto::NodeExecStats& entry : *from.mutable_node_stats()) to.add_node_stats()->Swap(&entry);
  }
}

TimelineLabel ParseTimelineLabel(const proto::NodeExecStats& entry) {
  constexpr std::string_view kEquals = " = ";
  std::string_view label = entry.timeline_label();
  const size_t equals = label.find(kEquals);
  if (equals == std::string_view::npos) return {entry.node_name(), label};
  label.remove_prefix(equals + kEquals.size());
  if (label.ends_with(')')) label.remove_suffix(1);
  const size_t open = std::min(label.find('('), label.size());
  return {label.substr(0, open), label.substr(std::min(open + 1, label.size()))};
}

int64_t StartNs(const proto::NodeExecStats& entry) {
  return entry.all_start_nanos() != 0 ? entry.all_start_nanos() : entry.all_start_micros() * kNsPerMicro;
}

int64_t LengthNs(const proto::NodeExecStats& entry) {
  return entry.all_end_rel_nanos() != 0 ? entry.all_end_rel_nanos()
                                        : entry.all_end_rel_micros() * kNsPerMicro;
}

}  // namespace runnel
