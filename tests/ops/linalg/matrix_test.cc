// Decompositions and solvers.

#include <cmath>

#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(Matrices, Values) {
  const Tensor a = F32({2, 2}, {4, 2, 2, 2});
  const Tensor rhs = F32({2, 1}, {8, 6});
  const Tensor x = F32({2, 1}, {1, 2});
  const Tensor no_ridge = F64({}, {0});
  std::vector<OpCase> cases = {
      {"Lu", {F32({2, 2}, {1, 3, 2, 4})}, {}, {F32({2, 2}, {2, 4, 0.5, 1}), I32({2}, {1, 0})}},
      {"Qr", {F32({2, 1}, {3, 4})}, {}, {F32({2, 1}, {-0.6, -0.8}), F32({1, 1}, {-5})}},
      {"Qr", {F32({2, 0}, {})}, {{"full_matrices", true}}, {F32({2, 2}, {1, 0, 0, 1})}},
      {"LogMatrixDeterminant", {F32({2, 2}, {0, 2, 1, 0})}, {}, {F32({}, {-1}), F32({}, {std::log(2.0F)})}},
      {"MatrixSquareRoot", {F32({2, 2}, {4, 5, 0, 9})}, {}, {F32({2, 2}, {2, 1, 0, 3})}},
      {"MatrixExponential", {F64({2, 2}, {0, 3, 0, 0})}, {}, {F64({2, 2}, {1, 3, 0, 1})}},
      {"MatrixExponential",
       {F64({2, 2}, {0, -20, 20, 0})},
       {},
       {F64({2, 2}, {std::cos(20), -std::sin(20), std::sin(20), std::cos(20)})}},
      {"MatrixLogarithm", {F64({2, 2}, {1, 3, 0, 1})}, {}, {F64({2, 2}, {0, 3, 0, 0})}},
      {"MatrixSolveLs", {F32({0, 2}, {}), F32({0, 1}, {}), no_ridge}, {}, {F32({2, 1}, {0, 0})}},
      {"MatrixSolveLs", {F32({1, 2}, {1, 2}), F32({1, 1}, {5}), no_ridge}, {{"fast", false}}, {x}},
      {"BandedTriangularSolve", {F32({2, 2}, {8, 2, 9, 2}), rhs}, {}, {x}},
      {"TridiagonalSolve", {F32({3, 2}, {4, 9, 0, 2, 9, 2}), rhs}, {}, {x}},
      {"TridiagonalSolve",
       {F32({3, 1}, {0, 0, 0}), F32({1, 1}, {1})},
       {{"perturb_singular", true}},
       {F32({1, 1}, {0x1p126})}},
      {"Cross", {I32({3}, {1, 0, 0}), I32({3}, {0, 1, 0})}, {}, {I32({3}, {0, 0, 1})}},
  };
  for (const std::string prefix : {"", "Batch"}) {
    cases.insert(
        cases.end(),
        {
            {prefix + "Cholesky", {a}, {}, {F32({2, 2}, {2, 0, 1, 1})}},
            {prefix + "CholeskyGrad", {F32({1, 1}, {2}), F32({1, 1}, {1})}, {}, {F32({1, 1}, {0.25})}},
            {prefix + "MatrixDeterminant", {a}, {}, {F32({}, {4})}},
            {prefix + "MatrixInverse", {a}, {}, {F32({2, 2}, {0.5, -0.5, -0.5, 1})}},
            {prefix + "MatrixSolve", {a, rhs}, {}, {x}},
            {prefix + "MatrixSolveLs", {a, rhs, no_ridge}, {}, {x}},
            {prefix + "MatrixTriangularSolve", {a, rhs}, {}, {F32({2, 1}, {2, 1})}},
            {prefix + "SelfAdjointEigV2", {F32({2, 2}, {2, 9, 1, 2})}, {}, {F32({2}, {1, 3})}},
            {prefix + "Svd", {F32({1, 2}, {3, 4})}, {}, {F32({1}, {5})}},
        });
  }
  CheckOps(cases);
}

TEST(Matrices, Failures) {
  const Tensor ones = F32({2, 2}, {1, 1, 1, 1});
  CheckOpFailures({
      {"MatrixInverse", {ones}, {}, "not invertible"},
      {"MatrixInverse", {I32({1, 1}, {1})}, {}, "int32", Code::kUnimplemented},
      {"Cholesky", {F32({1, 2}, {1, 2})}, {}, "must be square"},
      {"Svd", {F32({2}, {1, 2})}, {}, "rank >= 2"},
      {"MatrixSolve", {ones, F32({1, 1}, {1})}, {}, "incompatible"},
      {"Qr", {F32({int64_t{1} << 29, 0}, {})}, {{"full_matrices", true}}, "", Code::kResourceExhausted},
  });
}

}  // namespace
}  // namespace runnel::test
