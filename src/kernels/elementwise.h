#pragma once

#include <cstdint>

#include "tensor/dtype.h"

namespace runnel {

// Loops over flat arrays. The output may be the very memory of an input that has `count` elements.
using UnaryLoop = void (*)(const void* x, void* y, int64_t count);

// Which operand of a binary loop is one value that stands for all.
enum class Repeat : uint8_t { kNeither, kLeft, kRight };
using BinaryLoop = void (*)(const void* a, const void* b, void* out, int64_t count, Repeat repeat);

// The functions that have vector code. Each has the meaning of TensorFlow's op of that name, for NaN,
// infinities and large arguments too.
enum class VectorUnary : uint8_t {
  kNone,
  kAbs,
  kNeg,
  kSquare,
  kSqrt,
  kRsqrt,
  kReciprocal,
  kFloor,
  kCeil,
  kRound,
  kRelu,
  kRelu6,
  kSoftsign,
  kSign,
  kIsNan,
  kIsFinite,
  kLogicalNot,
  kHardSwish,  // x * relu6(x + 3) / 6, which is no op, nor is kSwish.
  kExp,        // This and those after it take several times as long.
  kExpm1,
  kAtan,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kErf,
  kErfc,
  kElu,
  kSoftplus,
  kSwish,  // x * sigmoid(x).
};
enum class VectorBinary : uint8_t {
  kNone,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMaximum,  // On bools, this is "or" and the next is "and".
  kMinimum,
  kSquaredDifference,
  kPow,
  kFloorDiv,
  kDivNoNan,
  kMulNoNan,
  kLeakyRelu,  // Of features and alpha.
  kReluGrad,
  kRelu6Grad,
  kTanhGrad,
  kSigmoidGrad,
  kEluGrad,
  kSqrtGrad,
  kRsqrtGrad,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kEqual,
  kNotEqual,
};

// The loop for this machine's widest vectors, or null where there is none for `dtype`.
UnaryLoop FindVectorLoop(VectorUnary function, DType dtype);
BinaryLoop FindVectorLoop(VectorBinary function, DType dtype);

}  // namespace runnel
