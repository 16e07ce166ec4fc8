#include "compiler/channel_affine.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/nn/image_attrs.h"

namespace runnel {

bool LookTrained(std::span<const float> weights) {
  constexpr size_t kSample = 1024;
  int64_t lead = 0;
  const size_t step = weights.size() / kSample + 1;
  for (size_t at = 1; at < weights.size(); at += step) {
    if (weights[at] == 0) continue;
    const bool is_long = (std::bit_cast<uint32_t>(weights[at]) & 0xFF) != 0;
    lead += is_long && std::abs(weights[at]) != std::abs(weights[at - 1]) ? 1 : -1;
  }
  return lead > 0;
}

bool HasChannelsLast(const Node& node) {
  if (!node.attrs.Has("data_format")) return true;
  const std::string& format = node.attrs.String("data_format");
  return format == "NHWC" || format == "NDHWC";
}

std::optional<ChannelAffine> ChannelAffine::After(const Node& product) {
  const Tensor* weights = ConstantValue(product.inputs[1]);
  if (weights == nullptr || weights->elements() == 0 || product.op == "Einsum") return {};
  if (weights->dtype() != DType::kFloat || !HasChannelsLast(product)) return {};
  const int rank = product.op.ends_with("3D") ? 5 : product.op.find("Conv") != std::string::npos ? 4 : 2;
  if (weights->rank() != rank) return {};
  const bool transposed = rank == 2 && product.attrs.Bool(product.op == "MatMul" ? "transpose_b" : "adj_y");
  ChannelAffine identity(product.attrs.Has(kAlongSequence) ? 3 : rank,
                         product.op == "DepthwiseConv2dNative" ? weights->shape().Product(2, 4)
                                                               : weights->dim(transposed ? 0 : rank - 1));
  identity.may_be_exact_ = !LookTrained(weights->span<float>());
  return identity;
}

std::optional<Tensor> ChannelAffine::Unless(double neutral, const Values& values) {
  if (std::all_of(values.begin(), values.end(), [&](double value) { return value == neutral; })) return {};
  return Tensor::Vector(std::vector<float>(values.begin(), values.end()));
}

std::optional<ChannelAffine::Values> ChannelAffine::Read(Endpoint constant, bool may_broadcast) const {
  const Tensor* value = ConstantValue(constant);
  if (value == nullptr || value->dtype() != DType::kFloat) return {};
  if (may_broadcast ? value->rank() > rank_ : value->rank() != 1) return {};
  if (may_broadcast && value->elements() == 1) return Values(scale_.size(), value->scalar<float>());
  if (value->elements() != scale_.size() || value->shape().back() != scale_.size()) return {};
  return Values(value->span<float>().begin(), value->span<float>().end());
}

bool ChannelAffine::Append(const Node& node, int input) {
  if (!HasChannelsLast(node)) return false;
  const bool is_batch_norm = IsOneOf(node.op, {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"});
  return is_batch_norm ? input == 0 && AppendBatchNorm(node) : AppendArithmetic(node, input);
}

bool ChannelAffine::AppendArithmetic(const Node& node, int input) {
  if (node.inputs.size() != 2) return false;
  const bool is_bias_add = input == 0 && (node.op == "BiasAdd" || node.op == "BiasAddV1");
  std::optional<Values> other = Read(node.inputs[1 - input], !is_bias_add);
  if (!other) return false;
  // One addend rounds as its own op would. Longer runs are composed, and round otherwise.
  if (may_be_exact_ && (offset() || scale() || node.op == "Mul" || (node.op == "Sub" && input == 1)))
    return false;
  const auto all = [&](double value) { return Values(scale_.size(), value); };
  if (is_bias_add || node.op == "Add" || node.op == "AddV2") return Compose(all(1), *other);
  if (node.op == "Mul") return Compose(*other, all(0));
  if (node.op != "Sub") return false;
  if (input == 1) return Compose(all(-1), *other);
  for (double& value : *other) value = -value;
  return Compose(all(1), *other);
}

bool ChannelAffine::AppendBatchNorm(const Node& node) {
  if (node.inputs.size() != 5 || node.attrs.Bool("is_training")) return false;
  if (rank_ != std::ssize(node.attrs.String("data_format"))) return false;
  std::optional<Values> scale = Read(node.inputs[1], false);
  std::optional<Values> offset = Read(node.inputs[2], false);
  const std::optional<Values> mean = Read(node.inputs[3], false);
  const std::optional<Values> variance = Read(node.inputs[4], false);
  if (!scale || !offset || !mean || !variance) return false;
  const float epsilon = node.attrs.Float("epsilon");
  for (size_t i = 0; i < scale->size(); ++i) {
    (*scale)[i] /= std::sqrt((*variance)[i] + epsilon);
    (*offset)[i] -= (*mean)[i] * (*scale)[i];
  }
  return Compose(*scale, *offset);
}

bool ChannelAffine::Compose(const Values& scale, const Values& offset) {
  ChannelAffine result = *this;
  for (size_t i = 0; i < scale_.size(); ++i) {
    result.scale_[i] *= scale[i];
    result.offset_[i] = offset_[i] * scale[i] + offset[i];
    // Scaled weights must not overflow, nor infinities of both signs meet in a sum.
    constexpr double kLargestScale = 1e12;
    if (!(std::abs(result.scale_[i]) < kLargestScale) ||
        !std::isfinite(static_cast<float>(result.offset_[i]))) {
      return false;
    }
  }
  *this = std::move(result);
  return true;
}

}  // namespace runnel
