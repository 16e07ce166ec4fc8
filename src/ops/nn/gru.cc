// The GRU cell as one op.

#include <cmath>

#include "ops/arguments.h"
#include "ops/nn/cell_matrices.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct GruInputs {
  explicit GruInputs(const KernelContext& c)
      : batch(WithRank(c.input(0), 2, "x").dim(0)),
        features(c.input(0).dim(1)),
        cells(WithRank(c.input(1), 2, "h_prev").dim(1)),
        x(c.input(0)),
        last(CellInput(c, 1, "h_prev", {batch, cells})),
        gate_weights(CellInput(c, 2, "w_ru", {features + cells, 2 * cells})),
        candidate_weights(CellInput(c, 3, "w_c", {features + cells, cells})),
        gate_bias(CellInput(c, 4, "b_ru", {2 * cells})),
        candidate_bias(CellInput(c, 5, "b_c", {cells})) {
    if (x.dtype() != DType::kFloat) throw Unimplemented("the GRU cell takes only float, not ", x.dtype());
  }

  int64_t batch, features, cells;
  Tensor x, last, gate_weights, candidate_weights, gate_bias, candidate_bias;
};

float At(const Tensor& matrix, int64_t i) { return matrix.data<float>()[i]; }

void GruCell(KernelContext& c) {
  const GruInputs in(c);
  const Tensor gates = Product(JoinColumns(in.x, in.last), in.gate_weights);
  for (int gate = 0; gate < 2; ++gate) {
    c.SetOutput(gate, Tabulate(in.last.shape(), [&](int64_t i) {
                  const int64_t column = gate * in.cells + i % in.cells;
                  return 1 / (1 + std::exp(-At(gates, i / in.cells * 2 * in.cells + column) -
                                           At(in.gate_bias, column)));
                }));
  }
  const Tensor kept =
      Tabulate(in.last.shape(), [&](int64_t i) { return At(in.last, i) * At(c.output(0), i); });
  const Tensor sums = Product(JoinColumns(in.x, kept), in.candidate_weights);
  const Tensor& candidate = c.SetOutput(2, Tabulate(in.last.shape(), [&](int64_t i) {
                                          return std::tanh(At(sums, i) + At(in.candidate_bias, i % in.cells));
                                        }));
  c.SetOutput(3, Tabulate(in.last.shape(), [&](int64_t i) {
                return At(c.output(1), i) * (At(in.last, i) - At(candidate, i)) + At(candidate, i);
              }));
}

// A name with d_ is the gradient of that value, and for a gate of its sum before the squashing.
void GruCellGrad(KernelContext& c) {
  const GruInputs in(c);
  const Tensor reset = CellInput(c, 6, "r", in.last.shape());
  const Tensor update = CellInput(c, 7, "u", in.last.shape());
  const Tensor candidate = CellInput(c, 8, "c", in.last.shape());
  const Tensor d_state = CellInput(c, 9, "d_h", in.last.shape());
  const auto slope = [](float gate) { return gate * (1 - gate); };

  const Tensor& d_candidate =
      c.SetOutput(2, Tabulate(in.last.shape(), [&](int64_t i) {
                    return At(d_state, i) * (1 - At(update, i)) * (1 - At(candidate, i) * At(candidate, i));
                  }));
  const Tensor through_candidate = Product(d_candidate, in.candidate_weights, Flip::kRight);
  const Tensor d_kept = Columns(through_candidate, in.features, in.cells);
  const Tensor d_reset = Tabulate(
      in.last.shape(), [&](int64_t i) { return At(d_kept, i) * At(in.last, i) * slope(At(reset, i)); });
  const Tensor d_update = Tabulate(in.last.shape(), [&](int64_t i) {
    return At(d_state, i) * (At(in.last, i) - At(candidate, i)) * slope(At(update, i));
  });
  const Tensor through_gates =
      Product(c.SetOutput(3, JoinColumns(d_reset, d_update)), in.gate_weights, Flip::kRight);

  const std::span<float> d_x = c.Allocate(0, in.x.shape()).mutable_span<float>();
  for (int64_t i = 0; i < std::ssize(d_x); ++i) {
    const int64_t at = i + i / in.features * in.cells;
    d_x[i] = At(through_gates, at) + At(through_candidate, at);
  }
  const Tensor d_last = Columns(through_gates, in.features, in.cells);
  c.SetOutput(1, Tabulate(in.last.shape(), [&](int64_t i) {
                return At(d_last, i) + At(d_kept, i) * At(reset, i) + At(d_state, i) * At(update, i);
              }));
}

}  // namespace

#define GRU_INPUTS "(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T"

void AddGruOps(OpRegistry& ops) {
  ops.Add("GRUBlockCell" GRU_INPUTS ") -> (r: T, u: T, c: T, h: T) where T: type => {b}", GruCell);
  ops.Add("GRUBlockCellGrad" GRU_INPUTS
          ", r: T, u: T, c: T, d_h: T) -> "
          "(d_x: T, d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T) where T: type => {a} {b} {b} {b[0] c[1]}",
          GruCellGrad);
}

}  // namespace runnel
