#pragma once

#include <memory>

#include "kernels/plain_loops.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {

// An elementwise op is a function of scalars, a list of dtypes and perhaps the name of vector code that
// does the same. Only flat loops are compiled for each; broadcasting and threads are compiled once.

using FloatAndComplexTypes = Join<FloatTypes, ComplexTypes>;

// What a binary op does when the operands' shapes differ.
enum class ShapeRule : uint8_t {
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
                                         VectorBinary vector, ShapeRule rule);

template <class List, VectorUnary kVector = VectorUnary::kNone, class Function>
void AddUnary(OpRegistry& ops, std::string_view signature, Function /*function*/) {
  ops.Add(signature, [](const KernelSetup& setup) {
    const auto plain = Dispatch<List>(setup.input_types[0].dtype, []<class Given>() -> TypedLoop<UnaryLoop> {
      using T = Widened<Given>;
      return {&PlainUnaryLoop<T, Function>, kDTypeOf<T>, kDTypeOf<UnaryResult<T, Function>>};
    });
    return MakeUnaryKernel(setup, plain, kVector);
  });
}

template <class List, VectorBinary kVector = VectorBinary::kNone, ShapeRule kRule = ShapeRule::kBroadcast,
          class Function>
void AddBinary(OpRegistry& ops, std::string_view signature, Function /*function*/) {
  ops.Add(signature, [](const KernelSetup& setup) {
    constexpr bool kTestsEquality = kVector == VectorBinary::kEqual || kVector == VectorBinary::kNotEqual;
    const DType dtype = kTestsEquality ? CodeDType(setup.input_types[0].dtype) : setup.input_types[0].dtype;
    const auto plain = Dispatch<List>(dtype, []<class Given>() -> TypedLoop<BinaryLoop> {
      using T = Widened<Given>;
      return {&PlainBinaryLoop<T, Function>, kDTypeOf<T>, kDTypeOf<BinaryResult<T, Function>>,
              ScalarFunctionOf<Given, Function>()};
    });
    return MakeBinaryKernel(setup, plain, kVector, kRule);
  });
}

template <class List, VectorBinary kVector = VectorBinary::kNone, class Function>
void AddGradient(OpRegistry& ops, std::string_view signature, Function function) {
  AddBinary<List, kVector, ShapeRule::kSame>(ops, signature, function);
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
