#include "ops/quantized/codes.h"

#include <algorithm>
#include <cmath>

#include "kernels/cast.h"
#include "tensor/dispatch.h"

namespace runnel {

CodeType::CodeType(DType dtype) {
  using enum DType;
  CheckDType(dtype, {kQInt8, kQUInt8, kQInt16, kQUInt16, kQInt32});
  const bool is_signed = dtype != kQUInt8 && dtype != kQUInt16;
  const size_t bytes = PlainSize(dtype);
  storage = CodeDType(dtype);
  const int64_t count = int64_t{1} << 8 * bytes;
  lowest = is_signed ? -count / 2 : 0;
  highest = lowest + count - 1;
}

void CheckDType(DType dtype, std::initializer_list<DType> supported) {
  if (std::ranges::find(supported, dtype) == supported.end()) ThrowUnsupportedDType(dtype);
}

Tensor ReadCodes(const Tensor& quantized) {
  return quantized.Bitcast(CodeType(quantized.dtype()).storage, quantized.shape());
}

Tensor WriteCodes(DType dtype, const Tensor& codes) {
  return CastTo(CodeType(dtype).storage, codes).Bitcast(dtype, codes.shape());
}

CodeRange CodeRange::Of(const KernelContext& c, int tensor, int min_input) {
  for (const int i : {min_input, min_input + 1}) {
    Require(c.input(i).rank() == 0, "input ", i, ", an end of a range, must be rank 0, but it is ",
            c.input(i));
  }
  return {CodeType(c.input(tensor).dtype()), c.input(min_input).scalar<float>(),
          c.input(min_input + 1).scalar<float>()};
}

CodeRange CodeRange::OfProducts(const CodeRange& a, const CodeRange& b) {
  const float reach = a.Step() * b.Step() * 0x1p31F;
  return {CodeType(DType::kQInt32), -reach, reach};
}

float CodeRange::Value(int64_t code) const {
  if (min == max) return min;
  const double step = static_cast<double>(max - min) / type.steps();
  const auto rough_step = static_cast<float>(step);
  return std::round(min / rough_step) * rough_step + (code - type.lowest) * step;
}

double CodeRange::UnclampedCode(float value) const {
  if (min == max) return type.lowest;
  const double count = type.steps() + 1;
  const double density = count / ((max - min) * (count / (count - 1)));
  return std::round(value * density) - std::round(min * density) + type.lowest;
}

void SetQuantizedOutputs(KernelContext& c, const Tensor& codes, const CodeRange& range) {
  c.SetOutput(0, WriteCodes(c.output_dtype(0), codes));
  c.SetOutput(1, Tensor::Scalar(range.min));
  c.SetOutput(2, Tensor::Scalar(range.max));
}

}  // namespace runnel
