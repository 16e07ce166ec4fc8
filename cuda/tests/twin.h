#pragma once

// The CPU twin of each GPU kernel: plain loops in doubles, written to be read and not to be fast.

#include "cuda/engine.h"

namespace runnel::cuda::test {

double Get(Type type, const void* data, int64_t index);
void Set(Type type, void* data, int64_t index, double value);

// Runs the net as it is, with its buffers where its arena puts them.
std::unique_ptr<LoadedNet> LoadTwin(Net net);

}  // namespace runnel::cuda::test
