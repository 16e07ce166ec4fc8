#pragma once

#include <type_traits>

#include "base/error.h"
#include "kernels/elementwise.h"

namespace runnel {

// The type in which arithmetic on T happens.
template <class T>
using Widened = std::conditional_t<kIsFloat16<T>, float, T>;

template <class T>
decltype(auto) Widen(const T& value) {
  if constexpr (kIsFloat16<T>) {
    return static_cast<float>(value);
  } else {
    return (value);
  }
}

// How a result of type R is stored when the operands were T: widening and integer promotion are undone.
template <class T, class R>
using Stored = std::conditional_t<std::is_same_v<R, Widened<T>> || std::is_same_v<R, int>, T, R>;

template <class T, class Function>
using UnaryResult = Stored<T, std::invoke_result_t<Function, Widened<T>>>;
template <class T, class Function>
using BinaryResult = Stored<T, std::invoke_result_t<Function, Widened<T>, Widened<T>>>;

// A UnaryLoop and a BinaryLoop that call a function of scalars.
template <class T, class Function>
void PlainUnaryLoop(const void* x, void* y, int64_t count) {
  using Out = UnaryResult<T, Function>;
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Out*>(y)[i] = static_cast<Out>(Function()(Widen(static_cast<const T*>(x)[i])));
  }
}

template <class T, class Function>
void PlainBinaryLoop(const void* left, const void* right, void* out, int64_t count, Repeat repeat) {
  using Out = BinaryResult<T, Function>;
  const T* a = static_cast<const T*>(left);
  const T* b = static_cast<const T*>(right);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Out*>(out)[i] = static_cast<Out>(Function()(Widen(*a), Widen(*b)));
    a += repeat != Repeat::kLeft;
    b += repeat != Repeat::kRight;
  }
}

// The functions that elementwise ops, reductions and scatters share.
inline constexpr auto kPlus = [](const auto& a, const auto& b) { return a + b; };
inline constexpr auto kMinus = [](auto a, auto b) { return a - b; };
inline constexpr auto kTimes = [](auto a, auto b) { return a * b; };
// NOLINTBEGIN(misc-redundant-expression): NaN, which wins, differs from itself.
inline constexpr auto kLarger = [](auto a, auto b) { return a < b || b != b ? b : a; };
inline constexpr auto kSmaller = [](auto a, auto b) { return b < a || b != b ? b : a; };
// NOLINTEND(misc-redundant-expression)

// Dividing the lowest integer by -1 would trap, as dividing by zero would.
template <class T>
bool CheckIsMinusOne(T divisor) {
  Require(divisor != 0, "Integer division by zero");
  return std::is_signed_v<T> && divisor == T(-1);
}

inline constexpr auto kQuotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    if (CheckIsMinusOne(b)) return T(0) - a;
  }
  return a / b;
};

}  // namespace runnel
