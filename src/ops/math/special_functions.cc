#include <array>
#include <cmath>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "kernels/cast.h"
#include "ops/math/elementwise_op.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

namespace special = Eigen::numext;

double InverseNormal(const double& p) { return p >= 0 && p <= 1 ? special::ndtri(p) : NAN; }

// Rounding (x + 1) / 2 loses a small x, which one Newton step restores.
double InverseErf(double x) {
  const double guess = InverseNormal((x + 1) / 2) / std::numbers::sqrt2;
  if (!(std::abs(x) < 0.5)) return guess;
  return guess - (std::erf(guess) - x) * std::exp(guess * guess) / (2 * std::numbers::inv_sqrtpi);
}

// These two add the limits at infinity, which Eigen's series miss.
double Zeta(const double& x, const double& q) {
  return (x > 1 && q == INFINITY) || (x == INFINITY && q > 1) ? 0 : special::zeta(x, q);
}

double Polygamma(const double& n, const double& x) {
  return n >= 1 && std::isfinite(n) && n == std::floor(n) && x == INFINITY ? 0 : special::polygamma(n, x);
}

// One precision is compiled for each function, and serves all the float types.
template <double (*kFunction)(const double&)>
void AddSpecial(OpRegistry& ops, std::string_view signature) {
  AddUnary<FloatTypes>(ops, signature, []<class T>(T x) { return static_cast<T>(kFunction(x)); });
}

template <double (*kFunction)(const double&, const double&)>
void AddSpecial(OpRegistry& ops, std::string_view signature) {
  AddBinary<FloatTypes>(ops, signature, []<class T>(T a, T b) { return static_cast<T>(kFunction(a, b)); });
}

void Betainc(KernelContext& c) {
  const Shape* shape = &c.input(0).shape();
  std::array<Tensor, 3> inputs;
  for (int i = 0; i < 3; ++i) {
    const Shape& given = c.input(i).shape();
    Require(shape->rank() == 0 || given.rank() == 0 || given == *shape,
            "a, b and x must be scalars or have one shape, but there are both ", *shape, " and ", given);
    if (given.rank() != 0) shape = &given;
    inputs[i] = CastTo(DType::kDouble, c.input(i));
  }
  Tensor result(DType::kDouble, *shape);
  for (int64_t at = 0; at < result.elements(); ++at) {
    const auto value = [&](int i) { return inputs[i].data<double>()[inputs[i].rank() == 0 ? 0 : at]; };
    result.mutable_data<double>()[at] = special::betainc(value(0), value(1), value(2));
  }
  c.SetOutput(0, CastTo(c.output_dtype(0), result));
}

}  // namespace

void AddSpecialFunctionOps(OpRegistry& ops) {
  AddUnary<FloatTypes>(ops, "Erfinv", []<class T>(T x) { return static_cast<T>(InverseErf(x)); });
  AddSpecial<InverseNormal>(ops, "Ndtri");
  AddSpecial<special::lgamma<double>>(ops, "Lgamma");
  AddSpecial<special::digamma<double>>(ops, "Digamma");
  AddSpecial<special::bessel_i0e<double>>(ops, "BesselI0e");
  AddSpecial<special::bessel_i1e<double>>(ops, "BesselI1e");
  AddSpecial<special::bessel_i0<double>>(ops, "BesselI0");
  AddSpecial<special::bessel_i1<double>>(ops, "BesselI1");
  AddSpecial<special::bessel_j0<double>>(ops, "BesselJ0");
  AddSpecial<special::bessel_j1<double>>(ops, "BesselJ1");
  AddSpecial<special::bessel_k0<double>>(ops, "BesselK0");
  AddSpecial<special::bessel_k0e<double>>(ops, "BesselK0e");
  AddSpecial<special::bessel_k1<double>>(ops, "BesselK1");
  AddSpecial<special::bessel_k1e<double>>(ops, "BesselK1e");
  AddSpecial<special::bessel_y0<double>>(ops, "BesselY0");
  AddSpecial<special::bessel_y1<double>>(ops, "BesselY1");
  AddSpecial<special::igamma_der_a<double>>(ops, "IgammaGradA(a: T, x: T) -> (z: T) where T: type");
  AddSpecial<special::gamma_sample_der_alpha<double>>(
      ops, "RandomGammaGrad(alpha: T, sample: T) -> (output: T) where T: type");
  AddSpecial<special::igamma<double>>(ops, "Igamma(a: T, x: T) -> (z: T) where T: type");
  AddSpecial<special::igammac<double>>(ops, "Igammac(a: T, x: T) -> (z: T) where T: type");
  AddSpecial<Polygamma>(ops, "Polygamma(a: T, x: T) -> (z: T) where T: type");
  ops.Add("Betainc(a: T, b: T, x: T) -> (z: T) where T: type => {a|b|c}", Betainc);
  AddSpecial<Zeta>(ops, "Zeta(x: T, q: T) -> (z: T) where T: type");
}

}  // namespace runnel
