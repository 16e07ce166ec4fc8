#pragma once

namespace runnel {

// The best of those that the loops are compiled for and that this processor has.
const char* ChosenVectorInstructions();
// The size of their vectors, or 128 without any.
int WidestVectorBits();

}  // namespace runnel
