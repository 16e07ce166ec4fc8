#include "tensor/float16.h"

#include <Eigen/Core>

namespace runnel {

uint16_t FloatToHalfBits(float value) { return Eigen::numext::bit_cast<uint16_t>(Eigen::half(value)); }
float HalfBitsToFloat(uint16_t bits) { return Eigen::numext::bit_cast<Eigen::half>(bits); }

}  // namespace runnel
