#include "support/op_harness.h"

namespace runnel::test {
namespace {

Tensor Q8(const Shape& shape, const std::vector<uint8_t>& codes) {
  return Tensor::Of(shape, codes).Bitcast(DType::kQUInt8, shape);
}
Tensor Q32(const Shape& shape, const std::vector<int32_t>& codes) {
  return Tensor::Of(shape, codes).Bitcast(DType::kQInt32, shape);
}

TEST(Quantized, Values) {
  // In this range a code stands for itself less 5.
  const Tensor min = F32({}, {-5});
  const Tensor max = F32({}, {250});
  const Tensor x = F32({3}, {-9, 1.4, 300});
  const Tensor rounded = F32({3}, {-5, 1, 250});
  const Tensor codes = Q8({3}, {0, 6, 255});
  CheckOps({
      {"FakeQuantWithMinMaxVars", {x, min, max}, {}, {rounded}},
      {"QuantizeAndDequantize",
       {x},
       {{"range_given", true}, {"input_min", -128.0F}, {"input_max", 127.0F}},
       {F32({3}, {-9, 1, 127})}},
      {"QuantizeV2", {x, min, max}, {{"T", DType::kQUInt8}}, {codes, min, max}},
      {"Dequantize", {codes, min, max}, {}, {rounded}},
      {"QuantizedRelu6", {codes, min, max}, {}, {Q8({3}, {5, 6, 11})}},
      {"QuantizedMatMul",
       {Q8({1, 2}, {7, 4}), Q8({2, 1}, {8, 6}), min, max, min, max},
       {},
       {Q32({1, 1}, {5})}},
  });
  CheckOpFailures({
      {"Dequantize", {codes, min, max}, {{"axis", Int(1)}}, "Axis must be less"},
      {"Dequantize", {codes, min, max}, {{"axis", Int(0)}}, "incorrect size"},
      {"Requantize",
       {Q32({1}, {1}), min, max, min, max},
       {{"out_type", DType::kQInt8}},
       "qint8",
       Code::kUnimplemented},
  });
}

}  // namespace
}  // namespace runnel::test
