// Factors and solvers: StableHLO's own, and the LAPACK routines that JAX calls on a CPU. The last result of
// most routines is a status for each matrix, by which JAX turns a failure into NaN.

#include "compiler/passes/values.h"
#include "compiler/stablehlo/importer.h"

namespace runnel::stablehlo {
namespace {

// One operation on stacks of matrices.
class Matrices {
 public:
  explicit Matrices(Site& site)
      : site_(site), emit_(site.emit), rank_(site.operand(0).rank()), a_(site.Whole(0)) {}

  Values Cholesky() { return site_.Results({CholeskyFactor(site_.Int("lower") != 0)}); }

  Values TriangularSolve() {
    constexpr std::array kForms = {'N', 'N', 'T', 'C'};
    return Solve(site_.Int("left_side") != 0, site_.Int("lower") != 0, site_.Int("unit_diagonal") != 0,
                 kForms.at(site_.Int("transpose_a")), site_.Whole(1));
  }

  Values Trsm() {
    // Older exports pass the factor by which the right side is scaled.
    const bool scales = site_.operands.size() > 2 && site_.operand(2).rank() == 0;
    return Solve(Letter("side") == 'L', Letter("uplo") == 'L', Letter("diag") == 'U', Letter("trans_x"),
                 scales ? emit_.Op("Mul", {site_.Whole(1), site_.Whole(2)}) : site_.Whole(1));
  }

  Values Potrf() {
    const Endpoint factor = CholeskyFactor(Letter("uplo") == 'L');
    return site_.Results({factor, StatusOf(factor)});
  }

  Values Getrf() {
    const Endpoints parts = emit_.Ops("_RunnelPivotedLu", {a_});
    const Endpoint is_singular =
        emit_.Op("Any", {emit_.With("Equal", emit_.Op("MatrixDiagPart", {parts[0]}), 0), emit_.Ints({-1})});
    return site_.Results({parts[0], parts[1], emit_.Cast(is_singular, DType::kInt32)});
  }

  Values Geqrf() { return site_.Results(emit_.Ops("_RunnelHouseholderQr", {a_})); }
  Values Orgqr() {
    return site_.Results(
        {emit_.Op("_RunnelHouseholderProduct", {a_, Expanded(emit_, site_.Whole(1), {rank_ - 2})})});
  }

  Values Syevd() {
    const Endpoints parts =
        emit_.Ops("XlaSelfAdjointEig", {a_},
                  {{"lower", Letter("uplo") == 'L'}, {"max_iter", int64_t{0}}, {"epsilon", 0.0F}});
    return site_.Results({parts[1], emit_.Cast(parts[0], PartType(DTypeOf(a_))), StatusOf(parts[1])});
  }

  Values Gesdd() {
    const Endpoints parts = emit_.Ops(
        "Svd", {Finite()}, {{"full_matrices", Letter("mode") == 'A'}, {"compute_uv", Letter("mode") != 'N'}});
    const Endpoint vt = Letter("mode") == 'N' ? parts[2] : Adjoint(parts[2]);
    return site_.Results({a_, emit_.Cast(parts[0], PartType(DTypeOf(a_))), parts[1], vt, StatusOf(a_)});
  }

  // The left eigenvectors are the columns of the adjoint of the right ones' inverse.
  Values Geev() {
    const DType dtype = site_.types.at(site_.types.size() - 2).dtype;
    const Endpoints parts = emit_.Ops("Eig", {Finite()}, {{"Tout", dtype}});
    Endpoint left = parts[1];
    if (Letter("compute_left") == 'V') {
      left = Adjoint(emit_.Op("MatrixInverse", {left}));
      const Endpoint squares =
          emit_.Op("Sum", {emit_.Op("Mul", {left, emit_.Op("Conj", {left})}), emit_.Ints({-2})},
                   {{"keep_dims", true}});
      left = emit_.Op("Mul", {left, emit_.Op("Rsqrt", {squares})});
    }
    if (IsComplex(DTypeOf(a_))) return site_.Results({parts[0], left, parts[1], StatusOf(a_)});
    const auto part = [&](const char* op) { return emit_.Op(op, {parts[0]}, {{"Tout", DTypeOf(a_)}}); };
    return site_.Results({part("Real"), part("Imag"), left, parts[1], StatusOf(a_)});
  }

  Values Gtsv() {
    const Endpoint diagonals =
        emit_.Op("Pack", {site_.Whole(2), site_.Whole(1), a_}, {{"axis", int64_t{-2}}});
    const Endpoint x = emit_.Op("TridiagonalSolve", {diagonals, site_.Whole(3)});
    return site_.Results({a_, site_.Whole(1), site_.Whole(2), x, StatusOf(x)});
  }

 private:
  // LAPACK's options are letters.
  char Letter(std::string_view name) const {
    std::optional<Attribute> value = site_.op.At("backend_config").Find(name);
    if (!value) value = site_.op.At("mhlo.backend_config").Find(name);
    if (!value) throw InvalidArgument("its configuration has no ", name);
    return static_cast<char>(value->Int());
  }

  Endpoint Transposed(Endpoint x) {
    Require(rank_ >= 2, "its operand is no matrix");
    Axes order = AxesInOrder(rank_);
    std::swap(order[rank_ - 1], order[rank_ - 2]);
    return emit_.Op("Transpose", {x, emit_.Ints(order)});
  }
  Endpoint Adjoint(Endpoint x) {
    return IsComplex(DTypeOf(x)) ? emit_.Op("Conj", {Transposed(x)}) : Transposed(x);
  }

  // x - x is zero unless x is infinite or NaN, for complex numbers too.
  Endpoint IsFinite(Endpoint x) { return emit_.With("Equal", emit_.Op("Sub", {x, x}), 0); }
  Endpoint Finite() { return emit_.Select(IsFinite(a_), a_, emit_.Number(0, DTypeOf(a_))); }
  Endpoint StatusOf(Endpoint matrices) {
    return emit_.Cast(emit_.Op("LogicalNot", {emit_.Op("All", {IsFinite(matrices), emit_.Ints({-2, -1})})}),
                      DType::kInt32);
  }

  Endpoint CholeskyFactor(bool is_lower) {
    return is_lower ? emit_.Op("Cholesky", {a_}) : Adjoint(emit_.Op("Cholesky", {Adjoint(a_)}));
  }

  // x A = b is A' x' = b'. `form` says whether A is taken as it is, transposed, or as its adjoint.
  Values Solve(bool is_left, bool is_lower, bool has_unit_diagonal, char form, Endpoint b) {
    Endpoint a = a_;
    if (has_unit_diagonal)
      a = emit_.Op("MatrixSetDiag", {a, emit_.Op("OnesLike", {emit_.Op("MatrixDiagPart", {a})})});
    if (form == 'C' && IsComplex(DTypeOf(a))) a = emit_.Op("Conj", {a});
    const bool flips = (form != 'N') == is_left;
    const Endpoint x =
        emit_.Op("MatrixTriangularSolve", {flips ? Transposed(a) : a, is_left ? b : Transposed(b)},
                 {{"lower", is_lower != flips}});
    return site_.Results({is_left ? x : Transposed(x)});
  }

  Site& site_;
  Emitter& emit_;
  const int64_t rank_;
  const Endpoint a_;
};

}  // namespace

void AddMatrixRules(Rules& rules) {
  using Method = Values (Matrices::*)();
  const auto rule = [](Method method) {
    return Rule{[method](Site& site) { return (Matrices(site).*method)(); }};
  };
  rules["cholesky"] = rule(&Matrices::Cholesky);
  rules["triangular_solve"] = rule(&Matrices::TriangularSolve);
  // JAX's names for a TPU.
  rules["@Qr"] = rule(&Matrices::Geqrf);
  rules["@ProductOfElementaryHouseholderReflectors"] = rule(&Matrices::Orgqr);
  constexpr std::pair<const char*, Method> kRoutines[] = {
      {"potrf", &Matrices::Potrf}, {"getrf", &Matrices::Getrf}, {"geqrf", &Matrices::Geqrf},
      {"orgqr", &Matrices::Orgqr}, {"ungqr", &Matrices::Orgqr}, {"syevd", &Matrices::Syevd},
      {"heevd", &Matrices::Syevd}, {"gesdd", &Matrices::Gesdd}, {"gesvd", &Matrices::Gesdd},
      {"geev", &Matrices::Geev},   {"trsm", &Matrices::Trsm},   {"gtsv", &Matrices::Gtsv}};
  for (const auto& [routine, method] : kRoutines) {
    for (const char* dtype : {"s", "d", "c", "z"})
      rules[Cat("@lapack_", dtype, routine, "_ffi")] = rule(method);
  }
}

}  // namespace runnel::stablehlo
