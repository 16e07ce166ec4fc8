#pragma once

#include "graph/spec.h"
#include "proto/run.pb.h"
#include "runtime/step_recorder.h"

namespace runnel {

// A step's record in the messages that TensorFlow's tools read.

// Adds an entry to the device's list, which it makes if need be.
proto::NodeExecStats& AddSpan(proto::StepStats& stats, std::string_view device, std::string_view name,
                              std::string label, int64_t start_ns, int64_t end_ns);

// One entry for each call, labelled "node = Op(inputs)" from `graph`. A transfer has "(tensor @peer)".
void AddTimeline(const std::vector<RecordedCall>& calls, const GraphSpec& graph, bool with_allocations,
                 proto::StepStats& stats);

// Each node of `graph`, with the longest time and the largest outputs of its calls.
void FillCostGraph(const std::vector<RecordedCall>& calls, const GraphSpec& graph,
                   proto::CostGraphDef& costs);

// Moves `more` to the end of `costs`, and renumbers its nodes.
void AppendCostGraph(proto::CostGraphDef& more, proto::CostGraphDef& costs);
// Moves the entries of `more` to the lists of their devices.
void AppendStepStats(proto::StepStats& more, proto::StepStats& stats);

struct TimelineLabel {
  std::string_view op;
  std::string_view arguments;
};
// An entry that is not labelled as a node, such as an RPC, has its name for an op.
TimelineLabel ParseTimelineLabel(const proto::NodeExecStats& entry);

// Older tasks give only microseconds.
int64_t StartNs(const proto::NodeExecStats& entry);
int64_t LengthNs(const proto::NodeExecStats& entry);

}  // namespace runnel
