#pragma once

#include <array>
#include <cstdint>

#include "tensor/dtype.h"

namespace runnel {

// TensorFlow's Apply* ops. Each takes its slots and hyperparameters in the order of the op's inputs.
enum class Optimizer : uint8_t {
  kGradientDescent,
  kProximalGradientDescent,
  kMomentum,
  kKerasMomentum,
  kAdagrad,
  kAdagradV2,
  kProximalAdagrad,
  kAdagradDA,
  kAdadelta,
  kFtrl,
  kFtrlV2,
  kRMSProp,
  kCenteredRMSProp,
  kAdam,
  kAdamWithAmsgrad,
  kAdaMax,
  kAddSign,
  kPowerSign,
};

inline constexpr int kMaxOptimizerSlots = 4;

struct OptimizerSettings {
  Optimizer optimizer;
  // The op's one switch: use_nesterov, update_slots or multiply_linear_by_lr.
  bool flag = false;
  std::array<double, 6> hyperparameters{};
};

// Updates `count` elements of the variable, which is the first slot, and of the others.
using OptimizerLoop = void (*)(const OptimizerSettings& settings, void* const* slots, const void* gradient,
                               int64_t count);

// For float and double; any other dtype is UNIMPLEMENTED.
OptimizerLoop FindOptimizerLoop(DType dtype);

}  // namespace runnel
