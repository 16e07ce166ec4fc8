#include "ops/linalg/fused_tail.h"

#include <algorithm>

#include "kernels/broadcast.h"
#include "kernels/dnn/channels.h"
#include "kernels/reduce.h"

namespace runnel {
namespace {

constexpr int kFirstAddend = 2;

bool IsFused(const KernelSetup& setup) { return setup.op.starts_with("_Runnel"); }

bool IsPerColumn(const Tensor& addend, const Shape& shape, int64_t columns) {
  if (addend.elements() != columns || addend.rank() > shape.rank()) return false;
  const int64_t* first =
      std::find_if(addend.shape().begin(), addend.shape().end(), [](int64_t size) { return size != 1; });
  return std::equal(first, addend.shape().end(), shape.end() - (addend.shape().end() - first));
}

}  // namespace

void CheckBias(const Shape& shape, int axis, const Tensor& bias) {
  Require(shape.rank() >= 2, "the input must have at least 2 axes, but its shape is ", shape);
  Require(bias.rank() == 1 && bias.elements() == shape[axis], "an input of shape ", shape,
          " needs a vector of ", shape[axis], " biases, but got ", bias);
}

FusedTail::FusedTail(const KernelSetup& setup) {
  if (!IsFused(setup)) return;
  if (setup.attrs.TensorValue("scale").elements() != 0) scale_ = setup.attrs.TensorValue("scale");
  addends_ = static_cast<int>(setup.input_types.size()) - kFirstAddend;
  for (const int64_t position : setup.attrs.Ints("bias_adds")) is_bias_add_[position == 0 ? 0 : 1] = true;
  activation_ = ActivationOf(setup.attrs);
  Require(setup.output_types[0].dtype == DType::kFloat && addends_ <= 2 &&
              addends_ == setup.attrs.Int("num_addends"),
          "a fused node takes floats and at most 2 addends");
}

Activation FusedTail::ActivationOf(const Attrs& attrs) {
  return {static_cast<Activation::Kind>(attrs.Choice("activation", {"", "Relu", "Relu6", "LeakyRelu"})),
          attrs.Float("slope")};
}

WeightTraits FusedTail::Weights(const KernelSetup& setup) {
  const Tensor* constant = setup.constant_inputs.size() > 1 ? setup.constant_inputs[1] : nullptr;
  return {.is_constant = constant != nullptr,
          .allows_any_algorithm = setup.attrs.Has("_any_algorithm"),
          .is_packed = setup.op == "_RunnelConv2D" && setup.attrs.Has("_is_packed")};
}

void FusedTail::Produce(KernelContext& c, const Shape& shape, int64_t columns, Product product) const {
  Require(!scale_.has_value() || scale_.elements() == columns, "the scale must have ", columns, " values");
  const float* const scale = scale_.has_value() ? scale_.data<float>() : nullptr;
  int bias = -1;
  int residual = -1;
  for (int index = kFirstAddend; index < kFirstAddend + addends_; ++index) {
    const Tensor& addend = c.input(index);
    if (is_bias_add_[index - kFirstAddend]) CheckBias(shape, shape.rank() - 1, addend);
    if (residual < 0 && addend.shape() == shape) {
      residual = index;
    } else if (bias < 0 && IsPerColumn(addend, shape, columns)) {
      bias = index;
    } else {
      Tensor plain(DType::kFloat, shape);
      if (shape.elements() != 0) product({.scale = scale}, plain);
      return Finish(c, std::move(plain));
    }
  }

  const auto is_also_operand = [&](int index) {
    return c.input(index).raw() == c.input(0).raw() || c.input(index).raw() == c.input(1).raw();
  };
  Tensor& result = residual >= 0 && !is_also_operand(residual) ? c.AllocateInPlace(0, shape, {residual})
                                                               : c.Allocate(0, shape);
  if (shape.elements() == 0) return;
  product({.scale = scale,
           .bias = bias >= 0 ? c.input(bias).data<float>() : nullptr,
           .residual = residual >= 0 ? c.input(residual).data<float>() : nullptr,
           .activation = activation_},
          result);
}

void FusedTail::Finish(KernelContext& c, Tensor product) const {
  const BinaryLoop add = FindReducer(Reduction::kSum, DType::kFloat).combine;
  for (int index = kFirstAddend; index < kFirstAddend + addends_; ++index) {
    if (is_bias_add_[index - kFirstAddend]) CheckBias(product.shape(), product.rank() - 1, c.input(index));
    const Shape sum_shape = BroadcastShapes(product.shape(), c.input(index).shape());
    Tensor sum = sum_shape == product.shape() ? product : Tensor(DType::kFloat, sum_shape);
    ApplyBinary(add, kVectorElementNs, product, c.input(index), sum);
    product = std::move(sum);
  }
  if (activation_.kind != Activation::kNone) {
    MapChannels(product.data<float>(), 1, product.elements(), {.epilogue = {.activation = activation_}},
                product.mutable_data<float>());
  }
  c.SetOutput(0, std::move(product));
}

}  // namespace runnel
