#pragma once

#include <gtest/gtest.h>

#include <random>

#include "cuda/engine.h"

namespace runnel::cuda::test {

// A net with seeded inputs and weights, made one small step at a time as Runnel makes them.
class Case {
 public:
  explicit Case(std::string title, uint32_t seed = 1) : name(std::move(title)), random_(seed) {}

  // Uniform in [low, high).
  View Input(const Dims& sizes, Type type = Type::kFloat, double low = -1, double high = 1);
  View InputOf(const std::vector<double>& values, Type type = Type::kFloat);
  View Weight(const Dims& sizes, double scale = 1, Type type = Type::kFloat);
  // The last operand gives the result's type, unless the op compares.
  View Apply(Op op, const std::vector<View>& operands);
  View Scale(const View& x, double factor);
  View Cast(const View& x, Type type);
  // The last `axes` become ones.
  View Reduce(Op op, const View& x, int axes = 1);
  View Softmax(const View& x);
  View Gather(const View& table, const View& indices);
  // The result's axes lie in `order`, if that is given.
  View Multiply(const View& a, const View& b, const Dims& order = {});
  View Convolve(const View& image, const View& filter, Window window = {});
  View PoolOf(const View& image, const Window& window, bool averages, bool counts_padding);
  Case& Output(const View& x);

  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  std::vector<const void*> Pointers() const;

  std::string name;
  Net net;
  std::vector<std::shared_ptr<void>> inputs;
  // That change from run to run, once it is optimised in floats. Zero leaves it open.
  int steps = 0;
  bool uses_libraries = false;

 private:
  std::shared_ptr<void> Draw(Type type, int64_t count, double low, double high);
  View Add(Work work, View out);

  std::mt19937 random_;
};

// Between them they reach each kernel, each way of fusing and each op of a map.
std::vector<Case> AllCases();
// Maps over drawn views.
Case DrawnCase(uint32_t seed);

using Outputs = std::vector<std::shared_ptr<void>>;
// Of its twin, with nothing fused.
Outputs Expected(const Case& example);
// Integers must be equal, and floats within the rounding of `precision`, relative to the largest.
testing::AssertionResult Agree(const Case& example, const Outputs& got, const Outputs& expected,
                               Precision precision);

}  // namespace runnel::cuda::test
