// The gradients of the LSTM ops. A name with d_ is the gradient of that value.

#include <array>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/nn/cell_matrices.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// A single cell is a sequence of one step, and stops before the products with the weights.
class Backward {
 public:
  Backward(const KernelContext& c, bool is_sequence, bool use_peephole, bool forget_gate_second)
      : use_peephole_(use_peephole), forget_gate_second_(forget_gate_second) {
    int next = is_sequence ? 1 : 0;
    const Shape& x_shape = WithRank(c.input(next), is_sequence ? 3 : 2, "x").shape();
    length_ = is_sequence ? x_shape[0] : 1;
    batch_ = x_shape[x_shape.rank() - 2];
    cells_ = WithRank(c.input(next + 1), 2, "cs_prev").dim(1);
    const Shape state{batch_, cells_};
    const Shape states = is_sequence ? JoinShapes({length_}, state, 0) : state;
    const auto take = [&](std::string_view name, const Shape& shape) {
      return CellInput(c, next++, name, shape);
    };
    x_ = take("x", x_shape);
    first_state_ = take("cs_prev", state);
    first_hidden_ = take("h_prev", state);
    weights_ = take("w", {x_shape.back() + cells_, 4 * cells_});
    for (int i = 0; i < 3; ++i) {
      peepholes_[i] = take("each of wci, wcf and wco", use_peephole ? Shape{cells_} : c.input(next).shape());
      d_peepholes_[i] = Tensor::Zeros(DType::kFloat, peepholes_[i].shape());
    }
    take("b", {4 * cells_});
    input_gate_ = take("i", states);
    state_ = take("cs", states);
    forget_gate_ = take("f", states);
    output_gate_ = take("o", states);
    candidate_ = take("ci", states);
    squashed_ = take("co", states);
    if (is_sequence) hidden_ = take("h", states);
    given_d_state_ = take("cs_grad", states);
    given_d_hidden_ = take("h_grad", states);
    d_state_ = Tensor::Zeros(DType::kFloat, state);
    d_hidden_ = Tensor::Zeros(DType::kFloat, state);
  }

  std::vector<Tensor> OneCell() {
    const Tensor d_gates = Step(0);
    return {d_state_, d_gates, d_peepholes_[0], d_peepholes_[1], d_peepholes_[2]};
  }

  std::vector<Tensor> Sequence(int64_t steps) {
    Require(steps >= 0 && steps <= length_, "seq_len_max is ", steps, " but x has ", length_, " steps");
    const int64_t features = x_.dim(2);
    const int64_t count = batch_ * cells_;
    if (count == 0) steps = 0;
    Tensor d_x = Tensor::Zeros(DType::kFloat, x_.shape());
    Tensor all_d_gates(DType::kFloat, {steps * batch_, 4 * cells_});
    Tensor last_hidden(DType::kFloat, {steps * batch_, cells_});
    for (int64_t step = steps - 1; step >= 0; --step) {
      const Tensor d_gates = Step(step);
      const Tensor d_joined = Product(d_gates, weights_, Flip::kRight);
      CopyRows(batch_, features, d_joined, 0, features + cells_, d_x, step * batch_ * features, features);
      d_hidden_ = Columns(d_joined, features, cells_);
      CopyElements(d_gates, 0, all_d_gates, step * 4 * count, 4 * count);
      CopyElements(step == 0 ? first_hidden_ : hidden_, step == 0 ? 0 : (step - 1) * count, last_hidden,
                   step * count, count);
    }
    const Tensor joined = JoinColumns(x_.View(0, {steps * batch_, features}), last_hidden);
    const Tensor d_weights = Product(joined, all_d_gates, Flip::kLeft);
    Tensor ones(DType::kFloat, {1, steps * batch_});
    FillWith(Tensor::Scalar(1.0F), ones);
    const Tensor d_bias = Product(ones, all_d_gates).Reshaped({4 * cells_});
    return {d_x, d_state_, d_hidden_, d_weights, d_peepholes_[0], d_peepholes_[1], d_peepholes_[2], d_bias};
  }

 private:
  // Moves d_state_ one step back, and returns the gradient of the gates' sums.
  Tensor Step(int64_t step) {
    const int64_t count = batch_ * cells_;
    const float* last_state =
        step == 0 ? first_state_.data<float>() : state_.data<float>() + (step - 1) * count;
    Tensor d_gates(DType::kFloat, {batch_, 4 * cells_});
    for (int64_t i = 0; i < count; ++i) {
      const int64_t cell = i % cells_;
      const auto now = [&](const Tensor& values) { return values.data<float>()[step * count + i]; };
      const auto slope = [&](const Tensor& gate) { return now(gate) * (1 - now(gate)); };
      // Credits a peephole with what it saw, and returns what flows back through it.
      const auto peep = [&](int which, float d_gate, float seen) {
        if (!use_peephole_) return 0.0F;
        d_peepholes_[which].mutable_data<float>()[cell] += d_gate * seen;
        return d_gate * peepholes_[which].data<float>()[cell];
      };
      float& d_state = d_state_.mutable_data<float>()[i];
      const float d_hidden = d_hidden_.data<float>()[i] + now(given_d_hidden_);
      const float d_output = slope(output_gate_) * d_hidden * now(squashed_);
      d_state += now(given_d_state_) + (1 - now(squashed_) * now(squashed_)) * d_hidden * now(output_gate_) +
                 peep(2, d_output, now(state_));
      const float d_input = slope(input_gate_) * d_state * now(candidate_);
      const float d_forget = slope(forget_gate_) * d_state * last_state[i];
      float* out = d_gates.mutable_data<float>() + 4 * (i - cell) + cell;
      out[0] = d_input;
      out[(forget_gate_second_ ? 2 : 1) * cells_] =
          (1 - now(candidate_) * now(candidate_)) * d_state * now(input_gate_);
      out[(forget_gate_second_ ? 1 : 2) * cells_] = d_forget;
      out[3 * cells_] = d_output;
      d_state =
          d_state * now(forget_gate_) + peep(0, d_input, last_state[i]) + peep(1, d_forget, last_state[i]);
    }
    return d_gates;
  }

  bool use_peephole_, forget_gate_second_;
  int64_t length_, batch_, cells_;
  Tensor x_, first_state_, first_hidden_, weights_;
  Tensor input_gate_, state_, forget_gate_, output_gate_, candidate_, squashed_, hidden_;
  Tensor given_d_state_, given_d_hidden_, d_state_, d_hidden_;
  std::array<Tensor, 3> peepholes_, d_peepholes_;
};

class LstmGradient : public Kernel {
 public:
  explicit LstmGradient(const KernelSetup& setup)
      : is_sequence_(setup.op != "LSTMBlockCellGrad"),
        use_peephole_(setup.attrs.Bool("use_peephole")),
        forget_gate_second_(setup.op == "BlockLSTMGradV2") {}

  void Run(KernelContext& c) const override {
    Backward backward(c, is_sequence_, use_peephole_, forget_gate_second_);
    const std::vector<Tensor> results =
        is_sequence_ ? backward.Sequence(ReadScalarIndex(c.input(0), "seq_len_max")) : backward.OneCell();
    for (int i = 0; i < c.num_outputs(); ++i) c.SetOutput(i, CastTo(c.output_dtype(i), results[i]));
  }

 private:
  bool is_sequence_;
  bool use_peephole_;
  bool forget_gate_second_;
};

}  // namespace

#define FORWARD_VALUES \
  "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T, i: T, cs: T, f: T, o: T, ci: T, co: T, "
#define SEQUENCE                                                                                            \
  "(seq_len_max: int64, " FORWARD_VALUES                                                                    \
  "h: T, cs_grad: T, h_grad: T) -> (x_grad: T, cs_prev_grad: T, "                                           \
  "h_prev_grad: T, w_grad: T, wci_grad: T, wcf_grad: T, wco_grad: T, b_grad: T) where use_peephole: bool, " \
  "T: type"

void AddLstmGradientOps(OpRegistry& ops) {
  ops.Add<LstmGradient>("LSTMBlockCellGrad(" FORWARD_VALUES
                        "cs_grad: T, h_grad: T) -> (cs_prev_grad: T, "
                        "dicfo: T, wci_grad: T, wcf_grad: T, wco_grad: T) where use_peephole: bool, T: type "
                        "=> {b} {b[0] d[1]} {b[1]}");
  ops.Add<LstmGradient>("BlockLSTMGrad" SEQUENCE " => {b} {c} {d} {e} {f} {g} {h} {i}");
  ops.Add<LstmGradient>("BlockLSTMGradV2" SEQUENCE " => {b} {c} {d} {e} {f} {g} {h} {i}");
}

}  // namespace runnel
