// Bias, normalisation, softmax, losses and the LSTM cell.

#include <cmath>

#include "kernels/cast.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(Bias, Values) {
  const Tensor x = F32({1, 2, 2}, {1, 2, 3, 4});
  const Tensor bias = F32({2}, {10, 20});
  const Attrs channels_first = {{"data_format", Str("NCHW")}};
  CheckOps({
      {"BiasAdd", {x, bias}, {}, {F32({1, 2, 2}, {11, 22, 13, 24})}},
      {"BiasAdd", {x, bias}, channels_first, {F32({1, 2, 2}, {11, 12, 23, 24})}},
      {"BiasAdd", {F32({0, 2}, {}), bias}, {}, {F32({0, 2}, {})}},
      {"BiasAddV1", {I32({1, 2}, {1, 2}), I32({2}, {3, 4})}, {}, {I32({1, 2}, {4, 6})}},
      {"BiasAddGrad", {x}, {}, {F32({2}, {4, 6})}},
      {"BiasAddGrad", {x}, channels_first, {F32({2}, {3, 7})}},
      {"BiasAddGrad", {F32({0, 2}, {})}, {}, {F32({2}, {0, 0})}},
  });
}

TEST(Softmax, Values) {
  const float log3 = std::log(3.0F);
  const float log4 = std::log(4.0F);
  const Tensor logits = F32({1, 2}, {0, log3});
  const Tensor gradient = F32({1, 2}, {-0.75, 0.75});
  CheckOps({
      {"Softmax", {logits}, {}, {F32({1, 2}, {0.25, 0.75})}},
      {"Softmax", {F32({3}, {1e30, -INFINITY, 1e30})}, {}, {F32({3}, {0.5, 0, 0.5})}},
      {"Softmax",
       {F32({3, 2}, {NAN, 1, INFINITY, 1, -INFINITY, -INFINITY})},
       {},
       {F32({3, 2}, {NAN, NAN, NAN, NAN, NAN, NAN})}},
      {"Softmax", {F32({2, 0}, {})}, {}, {F32({2, 0}, {})}},
      {"Softmax", {CastTo(DType::kHalf, F32({2}, {7, 7}))}, {}, {CastTo(DType::kHalf, F32({2}, {0.5, 0.5}))}},
      {"LogSoftmax", {logits}, {}, {F32({1, 2}, {-log4, log3 - log4})}},
      {"LogSoftmax", {F64({2}, {0, -1000})}, {}, {F64({2}, {0, -1000})}},
      {"SoftmaxCrossEntropyWithLogits", {logits, F32({2}, {1, 0})}, {}, {F32({1}, {log4}), gradient}},
      {"SparseSoftmaxCrossEntropyWithLogits", {logits, I32({1}, {0})}, {}, {F32({1}, {log4}), gradient}},
      {"L2Loss", {F32({9}, {1, 1, 1, 1, 1, 1, 1, 2, -3})}, {}, {F32({}, {10})}},
      {"L2Loss", {F64({0}, {})}, {}, {F64({}, {0})}},
  });
}

TEST(Softmax, EveryRowLengthMatchesDouble) {
  for (const std::string op : {"Softmax", "LogSoftmax"}) {
    for (int64_t classes = 1; classes < 50; ++classes) {
      const Tensor x = Noise({3, classes}, classes);
      CheckOps({{op, {x}, {}, {CastTo(DType::kFloat, RunOp(op, {CastTo(DType::kDouble, x)})[0])}}});
    }
  }
}

TEST(Normalization, Values) {
  const auto one = [](float value) { return F32({1}, {value}); };
  const auto pair = [](float a, float b) { return F32({1, 1, 2, 1}, {a, b}); };
  const Tensor none = F32({0}, {});
  const Attrs training = {{"epsilon", 0.0F}};
  const Attrs inference = {{"epsilon", 0.0F}, {"is_training", false}};
  CheckOps({
      {"FusedBatchNormV3",
       {pair(1, 5), one(3), one(1), none, none},
       training,
       {pair(-2, 4), one(3), one(8), one(3), one(4)}},
      {"FusedBatchNormV3",
       {pair(1, 5), one(3), one(1), one(7), one(0)},
       {{"epsilon", 0.0F}, {"exponential_avg_factor", 0.25F}},
       {pair(-2, 4), one(6), one(2)}},
      {"FusedBatchNorm",
       {pair(1, 5), one(3), one(1), one(1), one(16)},
       inference,
       {pair(1, 4), one(1), one(16)}},
      {"FusedBatchNorm",
       {F32({0, 1, 1, 1}, {}), one(3), one(1), none, none},
       training,
       {F32({0, 1, 1, 1}, {}), one(NAN), one(NAN)}},
      {"FusedBatchNormGrad",
       {pair(2, 4), pair(1, 5), one(3), one(1), one(16)},
       inference,
       {pair(1.5, 3), one(4), one(6)}},
      {"LRN",
       {F32({1, 1, 1, 3}, {3, 4, 0})},
       {{"depth_radius", Int(1)}, {"bias", 0.0F}},
       {F32({1, 1, 1, 3}, {0.6, 0.8, 0})}},
  });
}

// Compares `gradient` with central differences of <forward(x), g>.
void ExpectGradient(const std::function<Tensor(const Tensor&)>& forward, const Tensor& x, const Tensor& g,
                    const Tensor& gradient) {
  constexpr float kStep = 1e-2;
  for (int64_t i = 0; i < x.elements(); i += 1 + x.elements() / 20) {
    double slope = 0;
    for (const float step : {kStep, -kStep}) {
      Tensor moved = x.Clone();
      moved.mutable_data<float>()[i] += step;
      const Tensor y = forward(moved);
      for (int64_t j = 0; j < y.elements(); ++j)
        slope += double{y.data<float>()[j]} * g.data<float>()[j] / (2 * step);
    }
    EXPECT_NEAR(gradient.data<float>()[i], slope, 5e-3) << "element " << i;
  }
}

TEST(Normalization, FewChannelsOverManyPixels) {
  for (const int64_t channels : {1, 3, 15}) {
    const Tensor x = Noise({1, 13, 11, channels}, 1);
    const Tensor scale = Noise({channels}, 2);
    const Tensor offset = Noise({channels}, 3);
    const Tensor mean = Noise({channels}, 4);
    Tensor wanted = x.Clone();
    for (int64_t i = 0; i < x.elements(); ++i) {
      const auto of = [&](const Tensor& values) { return values.data<float>()[i % channels]; };
      wanted.mutable_data<float>()[i] = (x.data<float>()[i] - of(mean)) / 2 * of(scale) + of(offset);
    }
    CheckOps({{"FusedBatchNorm",
               {x, scale, offset, mean, Tensor::Zeros(DType::kFloat, {channels})},
               {{"epsilon", 4.0F}, {"is_training", false}},
               {wanted}}});
  }
}

TEST(Normalization, GradientsMatchDifferences) {
  const Tensor x = Noise({2, 6, 7, 19}, 1);
  const Tensor g = Noise(x.shape(), 2);
  const Tensor scale = Noise({19}, 3);
  const auto normalize = [&](const Tensor& image, const Tensor& factor) {
    return RunOp("FusedBatchNorm", {image, factor, scale, scale, scale});
  };
  const std::vector<Tensor> saved = normalize(x, scale);
  const std::vector<Tensor> gradients = RunOp("FusedBatchNormGrad", {g, x, scale, saved[3], saved[4]});
  ExpectGradient([&](const Tensor& moved) { return normalize(moved, scale)[0]; }, x, g, gradients[0]);
  ExpectGradient([&](const Tensor& moved) { return normalize(x, moved)[0]; }, scale, g, gradients[1]);

  const auto lrn = [](const Tensor& image) { return RunOp("LRN", {image})[0]; };
  ExpectGradient(lrn, x, g, RunOp("LRNGrad", {g, x, lrn(x)})[0]);
}

// With zero weights, the biases open the first gate, and give the other two as 1 and 0.5 or the reverse.
TEST(Lstm, GateOrderClippingAndLength) {
  const Tensor zero = F32({1}, {0});
  const std::vector<Tensor> inputs = {I64({}, {2}),
                                      Noise({3, 1, 1}, 1),
                                      F32({1, 1}, {2}),
                                      F32({1, 1}, {0}),
                                      Tensor::Zeros(DType::kFloat, {2, 4}),
                                      zero,
                                      zero,
                                      zero,
                                      F32({4}, {99, 99, 0, 99})};
  const auto steps = [](float first, float second) { return F32({3, 1, 1}, {first, second, 0}); };
  CheckOps({
      {"BlockLSTM", inputs, {{"forget_bias", 0.0F}}, {steps(1, 1), steps(2, 2), steps(0.5, 0.5)}},
      {"BlockLSTM", inputs, {{"forget_bias", 99.0F}}, {steps(1, 1), steps(3, 3), steps(1, 1)}},
      {"BlockLSTMV2", inputs, {}, {steps(1, 1), steps(2, 2), steps(1, 1), steps(1, 1), steps(0, 0)}},
  });
  std::vector<Tensor> too_long = inputs;
  too_long[0] = I64({}, {4});
  CheckOpFailures({{"BlockLSTM", too_long, {}, "x has 3 steps"}});
}

TEST(Layers, BadInput) {
  const Tensor x = Noise({1, 1, 2, 3}, 1);
  const Tensor three = Noise({3}, 1);
  const Tensor logits = Noise({1, 3}, 1);
  CheckOpFailures({
      {"BiasAdd", {x, F32({1}, {1})}, {}, "3 biases"},
      {"BiasAdd", {three, three}, {}, "at least 2 axes"},
      {"Softmax", {F32({}, {1})}, {}, "at least 1 axis"},
      {"Softmax", {I32({1}, {1})}, {}, "int32", Code::kUnimplemented},
      {"SoftmaxCrossEntropyWithLogits", {logits, Noise({1, 2}, 1)}, {}, "must broadcast"},
      {"SparseSoftmaxCrossEntropyWithLogits", {logits, I64({1}, {3})}, {}, "outside the valid range"},
      {"SparseSoftmaxCrossEntropyWithLogits", {logits, I64({2}, {0, 0})}, {}, "labels must be 1-D"},
      {"FusedBatchNorm", {x, three, F32({1}, {1}), three, three}, {}, "offset must be a vector"},
      {"FusedBatchNorm",
       {x, three, three, F32({0}, {}), three},
       {{"is_training", false}},
       "mean must be a vector"},
      {"LRN", {logits}, {}, "4-dimensional"},
  });
}

}  // namespace
}  // namespace runnel::test
