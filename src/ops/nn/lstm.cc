// The LSTM cell as one op, for one step or a whole sequence.

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cast.h"
#include "kernels/dnn/matmul.h"
#include "kernels/plain_loops.h"
#include "kernels/reduce.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

template <class Plain>
UnaryLoop FloatLoop(VectorUnary function, Plain /*plain*/) {
  const UnaryLoop loop = FindVectorLoop(function, DType::kFloat);
  return loop != nullptr ? loop : &PlainUnaryLoop<float, Plain>;
}

enum Output { kInputGate, kState, kForgetGate, kOutputGate, kCandidate, kSquashedState, kHidden, kOutputs };
enum Input {
  kX,
  kFirstState,
  kFirstHidden,
  kWeights,
  kInputPeephole,
  kForgetPeephole,
  kOutputPeephole,
  kBias,
  kInputs
};

class Lstm : public Kernel {
 public:
  explicit Lstm(const KernelSetup& setup)
      : is_sequence_(setup.op != "LSTMBlockCell"),
        forget_gate_second_(setup.op == "BlockLSTMV2"),
        forget_bias_(forget_gate_second_ ? 0 : setup.attrs.Float("forget_bias")),
        clip_(setup.attrs.Float("cell_clip")),
        use_peephole_(setup.attrs.Bool("use_peephole")) {
    const DType dtype = setup.output_types[0].dtype;
    if (WidenedDType(dtype) != DType::kFloat) ThrowUnsupportedDType(dtype);
  }

  void Run(KernelContext& c) const override {
    Inputs in;
    for (int i = 0; i < kInputs; ++i) in[i] = CastTo(DType::kFloat, c.input(is_sequence_ ? i + 1 : i));
    CheckShapes(in);
    Shape shape = in[kFirstState].shape();
    const int64_t length = is_sequence_ ? in[kX].dim(0) : 1;
    const int64_t steps = is_sequence_ ? c.input(0).ToInt() : 1;
    Require(steps >= 0 && steps <= length, "seq_len_max is ", steps, " but x has ", length, " steps");
    if (is_sequence_) shape.Insert(0, length);

    Outputs out;
    for (Tensor& output : out) output = Tensor::Zeros(DType::kFloat, shape);
    for (int64_t step = 0; step < steps && shape.elements() != 0; ++step) RunStep(in, step, out);
    for (int i = 0; i < kOutputs; ++i) c.SetOutput(i, CastTo(c.output_dtype(i), out[i]));
  }

 private:
  using Inputs = std::array<Tensor, kInputs>;
  using Outputs = std::array<Tensor, kOutputs>;

  void CheckShapes(const Inputs& in) const {
    const int rank = is_sequence_ ? 3 : 2;
    Require(in[kX].rank() == rank && in[kFirstState].rank() == 2, "x must have ", rank,
            " axes and cs_prev 2, but they are ", in[kX], " and ", in[kFirstState]);
    const int64_t batch = in[kX].dim(rank - 2);
    const int64_t cells = in[kFirstState].dim(1);
    const auto expect = [&](Input input, std::string_view name, const Shape& shape) {
      Require(in[input].shape() == shape, name, " must have shape ", shape, ", but it is ", in[input]);
    };
    expect(kFirstState, "cs_prev", {batch, cells});
    expect(kFirstHidden, "h_prev", {batch, cells});
    expect(kWeights, "w", {in[kX].shape().back() + cells, 4 * cells});
    expect(kBias, "b", {4 * cells});
    if (!use_peephole_) return;
    expect(kInputPeephole, "wci", {cells});
    expect(kForgetPeephole, "wcf", {cells});
    expect(kOutputPeephole, "wco", {cells});
  }

  // [x, h_prev] * w + b.
  Tensor Gates(const Inputs& in, int64_t step, const float* last_hidden) const {
    const int64_t batch = in[kFirstState].dim(0);
    const int64_t cells = in[kFirstState].dim(1);
    const int64_t features = in[kX].shape().back();
    const int64_t depth = features + cells;
    Tensor joined(DType::kFloat, {batch, depth});
    for (int64_t row = 0; row < batch; ++row) {
      float* to = joined.mutable_data<float>() + row * depth;
      std::copy_n(in[kX].data<float>() + (step * batch + row) * features, features, to);
      std::copy_n(last_hidden + row * cells, cells, to + features);
    }
    Tensor gates(DType::kFloat, {batch, 4 * cells});
    matmul_.Run({batch, depth, 4 * cells, {depth, 1}, {4 * cells, 1}, 4 * cells}, joined, in[kWeights],
                {.bias = in[kBias].data<float>()}, gates);
    return gates;
  }

  void RunStep(const Inputs& in, int64_t step, Outputs& out) const {
    const int64_t cells = in[kFirstState].dim(1);
    const int64_t count = in[kFirstState].elements();
    const auto now = [&](Output output) { return out[output].mutable_data<float>() + step * count; };
    const float* last_state = step == 0 ? in[kFirstState].data<float>() : now(kState) - count;
    const Tensor gates = Gates(in, step, step == 0 ? in[kFirstHidden].data<float>() : now(kHidden) - count);

    // Takes the gate in this quarter of the columns, adds its peephole's view of `state`, and squashes it.
    const auto open = [&](Output gate, int quarter, float bias, Input peephole, const float* state) {
      const float* weights = use_peephole_ && state != nullptr ? in[peephole].data<float>() : nullptr;
      float* to = now(gate);
      for (int64_t first = 0; first < count; first += cells) {
        const float* from = gates.data<float>() + 4 * first + quarter * cells;
        for (int64_t i = 0; i < cells; ++i) {
          to[first + i] = from[i] + bias + (weights != nullptr ? weights[i] * state[first + i] : 0);
        }
      }
      (gate == kCandidate ? tanh_ : sigmoid_)(to, to, count);
      return to;
    };
    const float* input_gate = open(kInputGate, 0, 0, kInputPeephole, last_state);
    const float* candidate = open(kCandidate, forget_gate_second_ ? 2 : 1, 0, kInputs, nullptr);
    const float* forget_gate =
        open(kForgetGate, forget_gate_second_ ? 1 : 2, forget_bias_, kForgetPeephole, last_state);
    float* state = now(kState);
    for (int64_t i = 0; i < count; ++i) {
      state[i] = input_gate[i] * candidate[i] + forget_gate[i] * last_state[i];
      if (clip_ > 0) state[i] = std::clamp(state[i], -clip_, clip_);
    }
    tanh_(state, now(kSquashedState), count);
    multiply_(open(kOutputGate, 3, 0, kOutputPeephole, state), now(kSquashedState), now(kHidden), count,
              Repeat::kNeither);
  }

  bool is_sequence_;
  bool forget_gate_second_;
  float forget_bias_;
  float clip_;
  bool use_peephole_;
  UnaryLoop sigmoid_ = FloatLoop(VectorUnary::kSigmoid, [](float x) { return 1 / (1 + std::exp(-x)); });
  UnaryLoop tanh_ = FloatLoop(VectorUnary::kTanh, [](float x) { return std::tanh(x); });
  BinaryLoop multiply_ = FindReducer(Reduction::kProduct, DType::kFloat).combine;
  MatMul matmul_;
};

}  // namespace

#define LSTM_PORTS                                                                                        \
  "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) -> (i: T, cs: T, f: T, o: T, ci: T, " \
  "co: T, h: T) where T: type, use_peephole: bool = false, "

void AddLstmOps(OpRegistry& ops) {
  ops.Add<Lstm>("LSTMBlockCell(" LSTM_PORTS "forget_bias: float = 1, cell_clip: float = 3 => {b}");
  ops.Add<Lstm>("BlockLSTM(seq_len_max: int64, " LSTM_PORTS
                "forget_bias: float = 1, cell_clip: float = 3 => {b[0] c}");
  ops.Add<Lstm>("BlockLSTMV2(seq_len_max: int64, " LSTM_PORTS "cell_clip: float = 0 => {b[0] c}");
}

}  // namespace runnel
