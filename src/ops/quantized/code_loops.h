#pragma once

// The loops of the quantised ops.

#include <limits>
#include <span>

#include "kernels/simd_loop.h"
#include "ops/quantized/codes.h"
#include "tensor/dispatch.h"

namespace runnel {

using ByteCodeTypes = Types<uint8_t, int8_t>;
using CodeTypes = Join<ByteCodeTypes, Types<uint16_t, int16_t, int32_t>>;

// CodeType::Clamp for a vector loop.
template <class Code>
Code Saturate(float code) {
  using Real = std::conditional_t<sizeof(Code) < sizeof(float), float, double>;
  constexpr Real kLowest = std::numeric_limits<Code>::lowest();
  constexpr Real kHighest = std::numeric_limits<Code>::max();
  const Real above = code > kLowest ? code : kLowest;
  return static_cast<Code>(static_cast<int32_t>(above < kHighest ? above : kHighest));
}

// A tensor of function(code), for a quantised tensor that is stored as one of `Stored`.
template <class Stored, class Function>
Tensor MapCodes(const Tensor& quantized, const Function& function) {
  const Tensor codes = ReadCodes(quantized);
  return Dispatch<Stored>(codes.dtype(), [&]<class Code>() {
    using Result = std::invoke_result_t<Function, Code>;
    Tensor results(kDTypeOf<Result>, codes.shape());
    ParallelMap(codes.data<Code>(), codes.elements(), results.mutable_data<Result>(), function);
    return results;
  });
}

// The int32 entries that 8-bit codes pick from a table, which starts with the lowest code's.
Tensor LookUpCodes(const Tensor& quantized, std::span<const int32_t, 256> table);

// Tells the elements of a tensor apart by their place along one axis, or with an axis of -1 does not.
class Channels {
 public:
  Channels(const Shape& shape, int64_t axis);

  int64_t count() const { return count_; }
  // That of a tensor with a value for each channel.
  const Shape& shape() const { return shape_; }
  // Returns its argument, which must have a value for each channel.
  const Tensor& Checked(const Tensor& values, std::string_view name) const;

  // Calls visit(element, channel) for every element, in order.
  template <class Visit>
  void ForEach(const Visit& visit) const {
    for (int64_t element = 0; element < elements_;) {
      for (int64_t channel = 0; channel < count_; ++channel) {
        for (const int64_t end = element + run_; element < end; ++element) visit(element, channel);
      }
    }
  }

  // out[i] = function_for(channel of i)(x[i]), in vectors and on threads. Both functions capture by value.
  template <class From, class To, class FunctionFor>
  void Map(const From* x, To* out, const FunctionFor& function_for) const {
    if (elements_ == 0) return;
    if (count_ == 1) return ParallelMap(x, elements_, out, function_for(0));
    const int64_t length = run_ == 1 ? count_ : run_;
    ParallelFor(elements_ / length, length * kVectorElementNs, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const From* from = x + row * length;
        To* to = out + row * length;
        if (run_ == 1) {
          SimdLoop(0, length, [=](int64_t channel) { to[channel] = function_for(channel)(from[channel]); });
        } else {
          SimdMap(from, 0, length, to, function_for(row % count_));
        }
      }
    });
  }

 private:
  Shape shape_;
  int64_t elements_;
  int64_t count_ = 1;
  int64_t run_;
};

}  // namespace runnel
