#pragma once

#include <deque>
#include <vector>

#include "ops/fused/layers/segment.h"

namespace runnel {

// How a chain runs on inputs of certain shapes. It points into the chain and its caches.
struct ChainPlan {
  // Throws as the layers' own ops would.
  ChainPlan(const LayerChain& chain, std::deque<LayerCaches>& caches, std::vector<Shape> shapes,
            int thread_count);

  // An input that a stage can only read in a larger shape.
  struct Widening {
    int input;
    Shape shape;
  };

  // A segment, and the shapes to and from which its input is broadcast first if an operand is larger.
  struct Part {
    Segment segment;
    std::optional<std::pair<Shape, Shape>> growth;
    // Of the input, during calibration.
    TensorStatistics* seen = nullptr;
  };

  std::vector<Shape> input_shapes;
  int threads;
  Shape output_shape;
  std::vector<Widening> widenings;
  // The channels that the first stage reads in place, unless it gathers its own.
  std::optional<LayerChain::Piece> source;
  std::vector<std::unique_ptr<LayerStage>> stages;
  // None if the output is empty.
  std::vector<Part> parts;
  // An input whose memory the output may take over.
  int overwritten = Layer::kNone;
  // The halves of layers whose residual has to wait for a broadcast.
  std::deque<Layer> split_layers;
};

}  // namespace runnel
