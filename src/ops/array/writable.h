#pragma once

#include "runtime/kernel.h"

namespace runnel {

// Sets an output to the elements of an input, in memory that may be overwritten: the input's own where
// nothing else, not even another input of this node, can see it.
inline Tensor& WritableCopy(KernelContext& c, int output, int input) {
  const Tensor& source = c.input(input);
  bool is_read_twice = false;
  for (int other = 0; other < c.num_inputs(); ++other) {
    is_read_twice |= other != input && &c.input(other) == &source;
  }
  Tensor& copy =
      is_read_twice ? c.Allocate(output, source.shape()) : c.AllocateInPlace(output, source.shape(), {input});
  if (copy.raw() != source.raw()) CopyElements(source, 0, copy, 0, source.elements());
  return copy;
}

}  // namespace runnel
