#include "kernels/matrix/algebra-inl.h"

namespace runnel {

const MatrixAlgebra& RealAlgebra() {
  static const auto* const algebra = new EigenAlgebra<double>;
  return *algebra;
}

// Murray (2016): the symmetric part of inverse(L') * P * inverse(L), where P is the lower triangle of
// L' * gradient with its diagonal halved.
Tensor CholeskyGradient(const Tensor& factor, const Tensor& gradient) {
  using Real = EigenAlgebra<double>;
  const auto lower = [](Real::Matrix a) {
    a.triangularView<Eigen::StrictlyUpper>().setZero();
    return a;
  };
  const Real::Matrix upper = Real::AdjointOf(lower(Real::Read(factor)));
  Real::Matrix middle = lower(Real::Times(upper, lower(Real::Read(gradient))));
  middle.diagonal() /= 2;
  const Real::Matrix result =
      Real::Substitute(upper, false, Real::AdjointOf(Real::Substitute(upper, false, middle)));
  return Real::Write((result + Real::AdjointOf(result)) / 2);
}

}  // namespace runnel
