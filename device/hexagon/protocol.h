#pragma once

#include "device/executor.h"

namespace runnel::device {

// The host sends the image, and gets a Reply. For each step it sends one byte and the inputs, and gets a
// Reply and, unless that has a fault, the outputs. The program ends when its input does.
struct Reply {
  Fault fault;
  uint32_t instruction;
};

}  // namespace runnel::device
