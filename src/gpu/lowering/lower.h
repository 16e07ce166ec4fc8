#pragma once

#include <span>
#include <vector>

#include "cuda/net/net.h"
#include "transfer/piece.h"

namespace runnel::cuda {

// Throws UNIMPLEMENTED, with the reason, unless the GPU takes the node. It needs no shapes.
void CheckLowering(const Node& node, const OffloadSurvey& survey);

// Whether a node that moves needs the value of this input, and not just its shape, to be lowered.
bool NeedsValue(const Node& node, int input);

struct LoweredPiece {
  struct Result {
    DType dtype = DType::kInvalid;
    Shape shape;
    // Set if it follows from the shapes alone. Otherwise it is the net's next output.
    Tensor constant;
  };

  Net net;
  // For each input of the net: which of the piece's it is.
  std::vector<int> inputs;
  std::vector<Result> results;
};

// For inputs with the shapes of these, and for the very values of those that are `baked`. It throws if the
// host's kernels would, and for the rare shapes that the GPU does not take, such as empty ones.
LoweredPiece LowerPiece(const Piece& piece, std::span<const Tensor> inputs, const std::vector<bool>& baked);

}  // namespace runnel::cuda
