#include "runtime/frames.h"

#include <map>

#include "base/error.h"
#include "graph/edges.h"

namespace runnel {
namespace {

constexpr int kRoot = 0;

std::string Describe(const Frames& frames, int frame) {
  return frame == kRoot ? "outside any loop" : Cat("in loop '", frames.list[frame].name, "'");
}

int FrameOfInputs(const Frames& frames, const Node& node) {
  int frame = -1;
  ForEachEdge(node, [&](Endpoint edge) {
    if (IsOp(*edge.node, "NextIteration")) return;
    const int other = frames.of_outputs[edge.node->id];
    if (frame >= 0 && other != frame) {
      throw InvalidArgument(node, " has one input ", Describe(frames, frame), " and another, from ",
                            *edge.node, ", ", Describe(frames, other),
                            "; pass values through Enter and Exit");
    }
    frame = other;
  });
  return std::max(frame, kRoot);
}

void CheckBackEdges(const Frames& frames, const Node& node) {
  ForEachEdge(node, [&](Endpoint edge) {
    if (!IsOp(*edge.node, "NextIteration")) return;
    Require(IsOp(node, "Merge") && edge.port != kControlPort &&
                frames.of_inputs[node.id] == frames.of_inputs[edge.node->id],
            node, " depends on ", *edge.node, ", which may only feed a Merge of its own loop");
  });
}

}  // namespace

Frames FindFrames(const Graph& graph) {
  Frames frames{{Frame()}, std::vector<int>(graph.size()), std::vector<int>(graph.size())};
  std::map<std::pair<int, std::string>, int> children;
  const std::vector<Node*> order = TopologicalOrder(graph);
  for (const Node* node : order) {
    int frame = frames.of_inputs[node->id] = FrameOfInputs(frames, *node);
    if (IsOp(*node, "Enter")) {
      const std::string name = InContext([&] { return node->attrs.String("frame_name"); }, *node);
      const int depth = frames.list[frame].depth + 1;
      Require(depth <= kMaxFrameDepth, *node, " nests loops more than ", kMaxFrameDepth, " deep");
      const auto [child, is_new] = children.try_emplace({frame, name}, std::ssize(frames.list));
      if (is_new) frames.list.push_back({name, frame, depth});
      frame = child->second;
    } else if (IsOp(*node, "Exit") || IsOp(*node, "NextIteration")) {
      Require(frame != kRoot, *node, " is outside any loop; its input must come through an Enter");
      if (IsOp(*node, "Exit")) frame = frames.list[frame].parent;
    }
    frames.of_outputs[node->id] = frame;
  }
  for (const Node* node : order) CheckBackEdges(frames, *node);
  return frames;
}

void AddLoopNodes(Graph& graph, Frames& frames) {
  const std::vector<Node*> nodes = graph.nodes();
  for (int index = kRoot + 1; index < std::ssize(frames.list); ++index) {
    Frame& frame = frames.list[index];
    frame.loop = graph.Add(frame.name, std::string(kLoopOp));
    frames.of_inputs.push_back(frame.parent);
    frames.of_outputs.push_back(index);
  }
  for (Node* node : nodes) {
    if (IsOp(*node, "Enter")) frames.list[frames.of_outputs[node->id]].loop->controls.push_back(node);
    if (IsOp(*node, "Exit")) node->controls.push_back(frames.list[frames.of_inputs[node->id]].loop);
  }
}

}  // namespace runnel
