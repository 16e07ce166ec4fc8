#include "runnel/version.h"

#include "kernels/vector_instructions.h"

namespace runnel::v1 {

const char* Version() noexcept { return RUNNEL_VERSION; }

const char* VectorInstructions() noexcept { return ChosenVectorInstructions(); }

}  // namespace runnel::v1
