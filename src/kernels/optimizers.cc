#include "kernels/optimizers.h"

#include <cmath>

#include "tensor/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizers.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The rules are written for one element, and the compiler makes vector loops of them for each target.
HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

template <class Rule>
HWY_INLINE void Each(int64_t count, const Rule rule) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) rule(i);
}

template <class T>
HWY_INLINE T Sign(T x) {
  return (x > 0 ? T(1) : T(0)) - (x < 0 ? T(1) : T(0));
}

// Moves `x` towards zero by `amount`, and stops there.
template <class T>
HWY_INLINE T Shrink(T x, T amount) {
  const T left = std::abs(x) - amount;
  return std::copysign(left < 0 ? T(0) : left, x);
}

template <class T>
struct Rules {
  Rules(const OptimizerSettings& settings, void* const* slots, const void* gradient, int64_t count)
      : w(static_cast<T*>(slots[0])),
        s1(static_cast<T*>(slots[1])),
        s2(static_cast<T*>(slots[2])),
        s3(static_cast<T*>(slots[3])),
        g(static_cast<const T*>(gradient)),
        n(count),
        flag(settings.flag) {}

  void GradientDescent(T rate) const {
    Each(n, [=, *this](int64_t i) { w[i] -= g[i] * rate; });
  }

  void ProximalGradientDescent(T rate, T l1, T l2) const {
    Each(n, [=, *this](int64_t i) { w[i] = Shrink(w[i] - g[i] * rate, rate * l1) / (1 + l2 * rate); });
  }

  void Momentum(T rate, T momentum) const {
    if (flag) {
      Each(n,
           [=, *this](int64_t i) { w[i] -= (g[i] + (s1[i] = s1[i] * momentum + g[i]) * momentum) * rate; });
    } else {
      Each(n, [=, *this](int64_t i) { w[i] -= (s1[i] = s1[i] * momentum + g[i]) * rate; });
    }
  }

  void KerasMomentum(T rate, T momentum) const {
    if (flag) {
      Each(n, [=, *this](int64_t i) {
        w[i] += (s1[i] = s1[i] * momentum - g[i] * rate) * momentum - g[i] * rate;
      });
    } else {
      Each(n, [=, *this](int64_t i) { w[i] += (s1[i] = s1[i] * momentum - g[i] * rate); });
    }
  }

  void Adagrad(T rate, T epsilon) const {
    if (flag) {
      Each(n, [=, *this](int64_t i) { w[i] -= g[i] * rate / (std::sqrt(s1[i] += g[i] * g[i]) + epsilon); });
    } else {
      Each(n, [=, *this](int64_t i) { w[i] -= g[i] * rate / (std::sqrt(s1[i]) + epsilon); });
    }
  }

  void ProximalAdagrad(T rate, T l1, T l2) const {
    Each(n, [=, *this](int64_t i) {
      const T step = rate / std::sqrt(s1[i] += g[i] * g[i]);
      w[i] = Shrink(w[i] - g[i] * step, step * l1) / (1 + l2 * step);
    });
  }

  void AdagradDA(T rate, T l1, T l2, T steps) const {
    Each(n, [=, *this](int64_t i) {
      s1[i] += g[i];
      s2[i] += g[i] * g[i];
      w[i] = -rate * Shrink(s1[i], steps * l1) / (l2 * steps * rate + std::sqrt(s2[i]));
    });
  }

  void Adadelta(T rate, T rho, T epsilon) const {
    Each(n, [=, *this](int64_t i) {
      s1[i] = s1[i] * rho + g[i] * g[i] * (1 - rho);
      const T update = std::sqrt(s2[i] + epsilon) / std::sqrt(s1[i] + epsilon) * g[i];
      w[i] -= update * rate;
      s2[i] = s2[i] * rho + update * update * (1 - rho);
    });
  }

  template <class Power>
  HWY_INLINE void FtrlWith(T rate, T l1, T l2, T shrinkage, Power power) const {
    const T scale = flag ? rate : 1;
    const T divisor = flag ? 1 : rate;
    Each(n, [=, *this](int64_t i) {
      const T before = power(s1[i]);
      const T after = power(s1[i] += g[i] * g[i]);
      s2[i] += (g[i] + 2 * shrinkage * w[i]) * scale - (after - before) / divisor * w[i];
      const T shrunk = -Shrink(s2[i], l1 * scale) / (after / divisor + 2 * l2 * scale);
      w[i] = std::abs(s2[i]) > l1 * scale ? shrunk : T(0);
    });
  }

  void Ftrl(T rate, T l1, T l2, T shrinkage, T power) const {
    if (power == T(-0.5)) {
      FtrlWith(rate, l1, l2, shrinkage, [](T x) { return std::sqrt(x); });
    } else {
      FtrlWith(rate, l1, l2, shrinkage, [=](T x) { return std::pow(x, -power); });
    }
  }

  void RMSProp(T rate, T rho, T momentum, T epsilon) const {
    Each(n, [=, *this](int64_t i) {
      s1[i] += (g[i] * g[i] - s1[i]) * (1 - rho);
      w[i] -= (s2[i] = s2[i] * momentum + g[i] * rate / std::sqrt(s1[i] + epsilon));
    });
  }

  void CenteredRMSProp(T rate, T rho, T momentum, T epsilon) const {
    Each(n, [=, *this](int64_t i) {
      s1[i] += (g[i] - s1[i]) * (1 - rho);
      s2[i] += (g[i] * g[i] - s2[i]) * (1 - rho);
      w[i] -= (s3[i] = s3[i] * momentum + g[i] * rate / std::sqrt(s2[i] - s1[i] * s1[i] + epsilon));
    });
  }

  template <class Direction, class Variance>
  HWY_INLINE void AdamWith(const T* h, Direction direction, Variance variance) const {
    const T step = h[2] * std::sqrt(1 - h[1]) / (1 - h[0]);
    Each(n, [=, *this, beta1 = h[3], beta2 = h[4], epsilon = h[5]](int64_t i) {
      s1[i] += (g[i] - s1[i]) * (1 - beta1);
      s2[i] += (g[i] * g[i] - s2[i]) * (1 - beta2);
      w[i] -= direction(s1[i], g[i], beta1) * step / (std::sqrt(variance(i)) + epsilon);
    });
  }

  // `h` is the powers of the two betas, the rate, the betas and epsilon.
  void Adam(const T* h, bool keeps_maximum) const {
    const auto mean = [](T m, T /*gradient*/, T /*beta*/) { return m; };
    const auto latest = [*this](int64_t i) { return s2[i]; };
    if (keeps_maximum) {
      AdamWith(h, mean, [*this](int64_t i) { return s3[i] = s3[i] < s2[i] ? s2[i] : s3[i]; });
    } else if (flag) {
      AdamWith(
          h, [](T m, T gradient, T beta) { return gradient * (1 - beta) + beta * m; }, latest);
    } else {
      AdamWith(h, mean, latest);
    }
  }

  void AdaMax(T beta1_power, T rate, T beta1, T beta2, T epsilon) const {
    Each(n, [=, *this](int64_t i) {
      s1[i] += (g[i] - s1[i]) * (1 - beta1);
      const T decayed = beta2 * s2[i];
      s2[i] = decayed < std::abs(g[i]) ? std::abs(g[i]) : decayed;
      w[i] -= rate / (1 - beta1_power) * (s1[i] / (s2[i] + epsilon));
    });
  }

  void SignRule(T rate, T base, T decay, T beta, bool is_power) const {
    for (int64_t i = 0; i < n; ++i) {
      const T agreement = decay * Sign(g[i]) * Sign(s1[i] = s1[i] * beta + g[i] * (1 - beta));
      w[i] -= rate * (is_power ? std::exp(base * agreement) : base + agreement) * g[i];
    }
  }

  T* w;
  T* s1;
  T* s2;
  T* s3;
  const T* g;
  int64_t n;
  bool flag;
};

template <class T>
void Update(const OptimizerSettings& settings, void* const* slots, const void* gradient, int64_t count) {
  const Rules<T> rules(settings, slots, gradient, count);
  std::array<T, 6> h{};
  for (size_t i = 0; i < h.size(); ++i) h[i] = static_cast<T>(settings.hyperparameters[i]);
  switch (settings.optimizer) {
    case Optimizer::kGradientDescent:
      return rules.GradientDescent(h[0]);
    case Optimizer::kProximalGradientDescent:
      return rules.ProximalGradientDescent(h[0], h[1], h[2]);
    case Optimizer::kMomentum:
      return rules.Momentum(h[0], h[1]);
    case Optimizer::kKerasMomentum:
      return rules.KerasMomentum(h[0], h[1]);
    case Optimizer::kAdagrad:
    case Optimizer::kAdagradV2:
      return rules.Adagrad(h[0], h[1]);
    case Optimizer::kProximalAdagrad:
      return rules.ProximalAdagrad(h[0], h[1], h[2]);
    case Optimizer::kAdagradDA:
      return rules.AdagradDA(h[0], h[1], h[2], h[3]);
    case Optimizer::kAdadelta:
      return rules.Adadelta(h[0], h[1], h[2]);
    case Optimizer::kFtrl:
      return rules.Ftrl(h[0], h[1], h[2], 0, h[3]);
    case Optimizer::kFtrlV2:
      return rules.Ftrl(h[0], h[1], h[2], h[3], h[4]);
    case Optimizer::kRMSProp:
      return rules.RMSProp(h[0], h[1], h[2], h[3]);
    case Optimizer::kCenteredRMSProp:
      return rules.CenteredRMSProp(h[0], h[1], h[2], h[3]);
    case Optimizer::kAdam:
    case Optimizer::kAdamWithAmsgrad:
      return rules.Adam(h.data(), settings.optimizer == Optimizer::kAdamWithAmsgrad);
    case Optimizer::kAdaMax:
      return rules.AdaMax(h[0], h[1], h[2], h[3], h[4]);
    case Optimizer::kAddSign:
    case Optimizer::kPowerSign:
      return rules.SignRule(h[0], h[1], h[2], h[3], settings.optimizer == Optimizer::kPowerSign);
  }
}

OptimizerLoop FindLoop(bool is_double) { return is_double ? &Update<double> : &Update<float>; }

}  // namespace
}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(FindLoop);

OptimizerLoop FindOptimizerLoop(DType dtype) {
  if (dtype != DType::kFloat && dtype != DType::kDouble) ThrowUnsupportedDType(dtype);
  return HWY_DYNAMIC_DISPATCH(FindLoop)(dtype == DType::kDouble);
}

}  // namespace runnel
#endif
