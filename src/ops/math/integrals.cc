// Special functions that are defined by integrals and that Eigen lacks, from their series and continued
// fractions.

#include <cmath>
#include <numbers>

#include "ops/math/elementwise_op.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using std::numbers::pi;

// The sum over n >= 0 of term(n) * weight(n), where term(0) is 1 and term(n) is term(n - 1) * ratio(n).
template <class T, class Ratio, class Weight>
T Series(int terms, const Ratio& ratio, const Weight& weight) {
  T sum = weight(0);
  T term = 1;
  for (int n = 1; n < terms && std::abs(term) > 1e-18 * std::abs(sum); ++n) {
    term *= ratio(n);
    sum += term * weight(n);
  }
  return sum;
}

double One(int /*n*/) { return 1; }

double Dawson(double x) {
  const double square = x * x;
  if (std::abs(x) > 6.5)
    return Series<double>(
               40, [&](int n) { return (n - 0.5) / square; }, One) /
           x / 2;
  return x * std::exp(-square) *
         Series<double>(
             200, [&](int n) { return square / n; }, [](int n) { return 1.0 / (2 * n + 1); });
}

double ExponentialIntegral(double x) {
  if (!(x >= 0)) return NAN;
  if (x > 45)
    return std::exp(x) / x *
           Series<double>(
               45, [&](int n) { return n / x; }, One);
  return std::numbers::egamma + std::log(x) +
         x * Series<double>(
                 200, [&](int n) { return x / (n + 1); }, [](int n) { return 1.0 / (n + 1); });
}

// The integral of exp(i pi t^2 / 2) from 0 to x: the cosine's and the sine's together.
Complex128 Fresnel(double x) {
  const double size = std::abs(x);
  const double phase = pi / 2 * x * x;
  if (size < 2) {
    return x *
           Series<Complex128>(
               100, [&](int n) { return Complex128(0, phase / n); }, [](int n) { return 1.0 / (2 * n + 1); });
  }
  Complex128 result(0.5, 0.5);
  if (!(size > 1e16)) {
    // Laplace's continued fraction for the complementary error function gives the rest of the way to
    // infinity.
    const Complex128 z = std::sqrt(pi) / 2 * Complex128(size, -size);
    Complex128 fraction = z;
    for (int n = 100; n > 0; --n) fraction = z + n / 2.0 / fraction;
    result *= 1.0 - Complex128(std::cos(phase), std::sin(phase)) * std::numbers::inv_sqrtpi / fraction;
  }
  return x < 0 ? -result : result;
}

double FresnelCos(double x) { return Fresnel(x).real(); }
double FresnelSin(double x) { return Fresnel(x).imag(); }

// The dilogarithm of 1 - x. Its reflections bring the series' argument within a half.
double Spence(double x) {
  if (!(x > 0)) return x == 0 ? pi * pi / 6 : NAN;
  if (x > 1) return -Spence(1 / x) - std::log(x) * std::log(x) / 2;
  const double z = x < 0.5 ? x : 1 - x;
  const double sum = z * Series<double>(
                             70, [&](int) { return z; }, [](int n) { return 1.0 / ((n + 1) * (n + 1)); });
  return x < 0.5 ? pi * pi / 6 - std::log(x) * std::log1p(-x) - sum : sum;
}

template <double (*kFunction)(double)>
void AddIntegral(OpRegistry& ops, std::string_view signature) {
  AddUnary<FloatTypes>(ops, signature, []<class T>(T x) { return static_cast<T>(kFunction(x)); });
}

}  // namespace

void AddIntegralOps(OpRegistry& ops) {
  AddIntegral<Dawson>(ops, "Dawsn");
  AddIntegral<ExponentialIntegral>(ops, "Expint");
  AddIntegral<FresnelCos>(ops, "FresnelCos");
  AddIntegral<FresnelSin>(ops, "FresnelSin");
  AddIntegral<Spence>(ops, "Spence");
}

}  // namespace runnel
