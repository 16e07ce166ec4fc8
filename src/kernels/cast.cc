#include "kernels/cast.h"

#include "base/error.h"
#include "kernels/broadcast.h"
#include "kernels/plain_loops.h"
#include "kernels/vector_moves.h"
#include "tensor/complex.h"
#include "tensor/narrow.h"

namespace runnel {
namespace {

using CastTypes = Join<NumericTypes, Types<bool>>;

template <class To, class From>
To Converted(From value) {
  if constexpr (kIsComplex<To> && !kIsComplex<From>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (kIsComplex<From> && std::is_same_v<To, bool>) {
    return value != From(0);
  } else if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return Converted<To>(value.real());
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && sizeof(To) < 4 &&
                       !std::is_same_v<To, bool>) {
    // Values outside a small type wrap around.
    return static_cast<To>(static_cast<int32_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void CastLoop(const void* x, void* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(y)[i] = Converted<To>(Widen(static_cast<const From*>(x)[i]));
  }
}

template <class From, class... To>
UnaryLoop LoopTo(DType to, Types<To...> /*types*/) {
  UnaryLoop loop = nullptr;
  ((loop = to == kDTypeOf<To> ? &CastLoop<From, To> : loop), ...);
  return loop;
}

template <class... From>
UnaryLoop LoopBetween(DType from, DType to, Types<From...> types) {
  UnaryLoop loop = nullptr;
  ((loop = from == kDTypeOf<From> ? LoopTo<From>(to, types) : loop), ...);
  return loop;
}

}  // namespace

UnaryLoop FindCastLoop(DType from, DType to) {
  from = CodeDType(from);
  to = CodeDType(to);
  if (const UnaryLoop loop = FindVectorCast(from, to)) return loop;
  if (const UnaryLoop loop = LoopBetween(from, to, CastTypes())) return loop;
  throw Unimplemented("Cast ", from, " to ", to, " is not supported; only numbers and bools can be cast");
}

Tensor CastTo(DType dtype, const Tensor& x) {
  if (x.dtype() == dtype) return x;
  if (IsNarrow(x.dtype())) return CastTo(dtype, FromNarrow(x));
  if (IsNarrow(dtype)) return ToNarrow(dtype, CastTo(IsFloat8(dtype) ? DType::kDouble : DType::kInt8, x));
  const UnaryLoop loop = FindCastLoop(x.dtype(), dtype);
  Tensor result(dtype, x.shape());
  ApplyUnary(loop, 2 * kVectorElementNs, x, result);
  return result;
}

}  // namespace runnel
