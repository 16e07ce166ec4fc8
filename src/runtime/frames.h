#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace runnel {

// Stands for a whole loop in the frame around it: its controls are the Enters, and the Exits wait for it.
inline constexpr std::string_view kLoopOp = "_Loop";
inline constexpr int kMaxFrameDepth = 256;

struct Frame {
  std::string name;
  int parent = -1;
  int depth = 0;
  Node* loop = nullptr;
};

struct Frames {
  std::vector<Frame> list;  // The root is first, and parents come before their children.
  // By node id. They differ only for Enter and Exit; a kLoopOp node's inner frame counts as its output.
  std::vector<int> of_inputs;
  std::vector<int> of_outputs;
};

// The loop frame of every node. Throws an Error that names the node for an edge that crosses frames.
Frames FindFrames(const Graph& graph);

// Adds a kLoopOp node for each loop, to both.
void AddLoopNodes(Graph& graph, Frames& frames);

}  // namespace runnel
