#include "device/kernels/kernels.h"
#include "device/kernels/maths.h"

namespace runnel::device {
namespace {

template <class In = float, class Function>
void Map(const Call& c, const Function& function) {
  const In* x = c.Read<In>(0);
  float* y = c.Write();
  for (uint32_t i = 0, count = c.out().elements(); i < count; ++i) y[i] = function(x[i]);
}

template <class Function>
void Zip(const Call& c, const Function& function) {
  const Steps left(c.in(0));
  const Steps right(c.in(1));
  const int32_t length = c.out().dims[3];
  float* y = c.Write();
  ForEachRow(c.out(), [&](int32_t i, int32_t j, int32_t k) {
    const float* a = c.Read(0) + left.Row(i, j, k);
    const float* b = c.Read(1) + right.Row(i, j, k);
    for (int32_t l = 0; l < length; ++l) y[l] = function(a[l * left.of[3]], b[l * right.of[3]]);
    y += length;
  });
}

float Relu(float x) { return Max(x, 0); }
float Selu(float x) { return x < 0 ? 1.7580993408473768F * Expm1(x) : 1.0507009873554805F * x; }
float Sigmoid(float x) {
  const float small = Exp(-Abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

}  // namespace

void ApplyUnary(Call& c) {
  using enum Unary;
  // clang-format off
  switch (c.variant<Unary>()) {
    case kRelu: return Map(c, Relu);
    case kElu: return Map(c, [](float x) { return x < 0 ? Expm1(x) : x; });
    case kSelu: return Map(c, Selu);
    case kSoftplus: return Map(c, [](float x) { return Relu(x) + Log1p(Exp(-Abs(x))); });
    case kSoftsign: return Map(c, [](float x) { return x / (1 + Abs(x)); });
    case kTanh: return Map(c, Tanh);
    case kSigmoid: return Map(c, Sigmoid);
    case kNeg: return Map(c, [](float x) { return -x; });
    case kAbs: return Map(c, Abs);
    case kFloor: return Map(c, Floor);
    case kSqrt: return Map(c, Sqrt);
    case kRsqrt: return Map(c, [](float x) { return 1 / Sqrt(x); });
    case kExp: return Map(c, Exp);
    case kLog: return Map(c, Log);
    case kErf: return Map(c, Erf);
    case kErfc: return Map(c, Erfc);
  }
  // clang-format on
}

void ApplyBinary(Call& c) {
  using enum Binary;
  // clang-format off
  switch (c.variant<Binary>()) {
    case kAdd: return Zip(c, [](float a, float b) { return a + b; });
    case kSub: return Zip(c, [](float a, float b) { return a - b; });
    case kMul: return Zip(c, [](float a, float b) { return a * b; });
    case kDiv: return Zip(c, [](float a, float b) { return a / b; });
    case kMinimum: return Zip(c, Min);
    case kMaximum: return Zip(c, Max);
    case kSquaredDifference: return Zip(c, [](float a, float b) { return (a - b) * (a - b); });
    case kReluX: return Zip(c, [](float x, float limit) { return Min(Relu(x), limit); });
    case kPRelu: return Zip(c, [](float x, float slope) { return x > 0 ? x : x * slope; });
  }
  // clang-format on
}

void CastToFloat(Call& c) {
  const auto convert = [](auto x) { return static_cast<float>(x); };
  if (c.in(0).element_bytes == 1) return Map<uint8_t>(c, convert);
  if (c.in(0).element_bytes == 4) return Map<int32_t>(c, convert);
  Map<int64_t>(c, convert);
}

}  // namespace runnel::device
