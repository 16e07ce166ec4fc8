#pragma once

#include <functional>

#include "ops/data/iterator.h"
#include "runtime/kernel.h"

namespace runnel::data {

// An iterator's flat state as the tensor that a checkpoint holds. A stock task can carry and store it, but
// only Runnel can restore from it.
Tensor EncodeState(Element flat);
// It waits for the datasets in the state to be made again, so call it on a thread of its own.
Element DecodeState(KernelContext& c, FunctionRuntime* functions, const Tensor& encoded);

}  // namespace runnel::data
