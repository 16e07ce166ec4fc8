#pragma once

namespace runnel {

// The best of those that the loops are compiled for and that this processor has.
const char* ChosenVectorInstructions();

}  // namespace runnel
