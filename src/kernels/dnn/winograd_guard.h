#pragma once

// Where Winograd's algorithm is as right as the direct sum. Its transforms mix all the inputs of a tile, so
// each output gets a rounding error from every one of them, even from outside its own window. That is
// harmless only where the direct sum has an error of the same size: with a trained filter, on a tile of like,
// unequal pixels.

#include <vector>

#include "kernels/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// How much each input channel counts for the outputs, relative to the one that counts most. The result is
// empty if the 3x3 filter looks made by hand, so that its sums may be exact: it has zeros, short numbers or
// symmetries.
Tensor ChannelWeightsIfTrained(const ConvShape& shape, const Tensor& filter);

struct TileDivision {
  std::vector<int64_t> even_tiles;
  // The output pixels of the other tiles: those that hold an outlier, a NaN or an infinity, a pixel of zeros,
  // or two equal neighbours, where the direct sum would give equal outputs.
  std::vector<int64_t> direct_pixels;
};
TileDivision DivideTiles(const ConvShape& shape, int tile_size, const float* input,
                         const float* channel_weights);

}  // namespace runnel
