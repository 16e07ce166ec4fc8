#pragma once

#include "cuda/runtime/workshop.h"

namespace runnel::cuda {

// Each gives the fastest launch that it knows for the work.
Launch LaunchFor(Workshop& workshop, const Product& product);
Launch LaunchFor(Workshop& workshop, const Convolution& convolution);
Launch LaunchFor(Workshop& workshop, const Attention& attention);

inline Launch LaunchFor(Workshop& workshop, const Map& map) { return workshop.MapKernel(map); }
inline Launch LaunchFor(Workshop& workshop, const Pool& pool) {
  return workshop.Kernel(PoolSource(pool, workshop.net.TypeOf(pool.out)),
                         {workshop.AddressOf(pool.image), {}, {}, {}, workshop.AddressOf(pool.out)});
}

// Applies an epilogue in place, for a library that could not.
Launch Finishing(Workshop& workshop, const View& out, const Epilogue& epilogue);

// With cuDNN alone, which also does the epilogue.
Launch DnnConvolution(Workshop& workshop, const Convolution& convolution);

}  // namespace runnel::cuda
