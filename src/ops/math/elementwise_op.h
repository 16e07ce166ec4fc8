#pragma once

// An elementwise op is one row: a signature, a list of dtypes, a function of scalars and perhaps the name of
// vector code that does the same. Its shape rule, its place in the passes and, given vector code, its fusion
// follow from that row. Only flat loops are compiled for each op; broadcasting and threads are compiled once.

#include <memory>
#include <string>
#include <string_view>

#include "kernels/plain_loops.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {

using FloatAndComplexTypes = Join<FloatTypes, ComplexTypes>;

// What a binary op does when the operands' shapes differ.
enum class Broadcasting : uint8_t {
  kBroadcast,
  kSame,
  // As kBroadcast, but with incompatible_shape_error off, a mismatch has this scalar answer.
  kBroadcastOrFalse,
  kBroadcastOrTrue,
};

// A plain loop, with the dtypes that it reads and writes. A kernel casts 16-bit floats to and from them.
template <class Loop>
struct TypedLoop {
  Loop loop;
  DType operand;
  DType result;
  Kernel::ScalarFunction scalar = nullptr;
};

// Only for the dtypes in which graphs count and test, since each costs build time.
template <class T, class Function>
Kernel::ScalarFunction ScalarFunctionOf() {
  if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t> ||
                std::is_same_v<T, bool>) {
    return [](const void* a, const void* b, void* out) {
      *static_cast<BinaryResult<T, Function>*>(out) =
          Function()(*static_cast<const T*>(a), *static_cast<const T*>(b));
    };
  }
  return nullptr;
}

std::unique_ptr<Kernel> MakeUnaryKernel(const KernelSetup& setup, TypedLoop<UnaryLoop> plain,
                                        VectorUnary vector);
std::unique_ptr<Kernel> MakeBinaryKernel(const KernelSetup& setup, TypedLoop<BinaryLoop> plain,
                                         VectorBinary vector, Broadcasting rule);

// A row's signature may be just the op's name, if its ports are (x: T) -> (y: T) or (x: T, y: T) -> (z: T).
std::string UnarySignature(std::string_view row);
std::string BinarySignature(std::string_view row, Broadcasting rule);

template <class List, VectorUnary kVector = VectorUnary::kNone, class Function>
void AddUnary(OpRegistry& ops, std::string_view signature, Function /*function*/) {
  const OpRegistry::Factory make = [](const KernelSetup& setup) {
    const auto plain = Dispatch<List>(setup.input_types[0].dtype, []<class Given>() -> TypedLoop<UnaryLoop> {
      using T = Widened<Given>;
      return {&PlainUnaryLoop<T, Function>, kDTypeOf<T>, kDTypeOf<UnaryResult<T, Function>>};
    });
    return MakeUnaryKernel(setup, plain, kVector);
  };
  ops.Add(UnarySignature(signature), make, nullptr, {.unary = kVector});
}

template <class List, VectorBinary kVector = VectorBinary::kNone,
          Broadcasting kRule = Broadcasting::kBroadcast, class Function>
void AddBinary(OpRegistry& ops, std::string_view signature, Function /*function*/,
               ShapeFunction shapes = nullptr) {
  const OpRegistry::Factory make = [](const KernelSetup& setup) {
    constexpr bool kTestsEquality = kVector == VectorBinary::kEqual || kVector == VectorBinary::kNotEqual;
    const DType dtype = kTestsEquality ? CodeDType(setup.input_types[0].dtype) : setup.input_types[0].dtype;
    const auto plain = Dispatch<List>(dtype, []<class Given>() -> TypedLoop<BinaryLoop> {
      using T = Widened<Given>;
      return {&PlainBinaryLoop<T, Function>, kDTypeOf<T>, kDTypeOf<BinaryResult<T, Function>>,
              ScalarFunctionOf<Given, Function>()};
    });
    return MakeBinaryKernel(setup, plain, kVector, kRule);
  };
  ops.Add(BinarySignature(signature, kRule), make, shapes, {.binary = kVector});
}

template <class List, VectorBinary kVector = VectorBinary::kNone, class Function>
void AddGradient(OpRegistry& ops, std::string_view signature, Function function) {
  AddBinary<List, kVector, Broadcasting::kSame>(ops, signature, function);
}

// Unlike std::conj, this leaves a real number real.
template <class T>
T Conjugate(T x) {
  if constexpr (kIsComplex<T>) {
    return std::conj(x);
  } else {
    return x;
  }
}

// As std::log1p, for complex numbers too.
inline constexpr auto kLogOfOnePlus = []<class T>(T x) -> T {
  if constexpr (kIsComplex<T>) {
    const T sum = T(1) + x;
    return sum == T(1) ? x : sum == T(0) ? std::log(sum) : std::log(sum) * (x / (sum - T(1)));
  } else {
    return std::log1p(x);
  }
};

}  // namespace runnel
