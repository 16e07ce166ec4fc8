// The ops that compiler/composites/ and compiler/gradients/ define by others.

#include "runtime/registry.h"

namespace runnel {
namespace {

// The attributes of one uniformly quantised tensor.
std::string GridAttrs(std::string_view prefix) {
  return Cat(", ", prefix, "quantization_axis: int = -1, ", prefix, "quantization_min_val: int, ", prefix,
             "quantization_max_val: int");
}

void DeclareUniform(OpRegistry& ops) {
  const auto grid = [](std::string_view prefix) {
    return Cat(", ", prefix, "scales: float, ", prefix, "zero_points: int32");
  };
  constexpr std::string_view kConverts = ") -> (output: Tout) where Tin: type, Tout: type";
  for (const char* op : {"UniformQuantize", "UniformDequantize"})
    ops.Declare(Cat(op, "(input: Tin", grid(""), kConverts, GridAttrs(""), " => {a}"));
  ops.Declare(Cat("UniformRequantize(input: Tin", grid("input_"), grid("output_"), kConverts,
                  GridAttrs("input_"), GridAttrs("output_"), " => {a}"));
  ops.Declare(Cat("UniformQuantizedClipByValue(operand: T, min: T, max: T", grid(""),
                  ") -> (output: T) where T: type", GridAttrs(""), " => {a}"));
  const std::string grids = Cat(grid("lhs_"), grid("rhs_"), grid("output_"));
  const std::string attrs = Cat(GridAttrs("lhs_"), GridAttrs("rhs_"), GridAttrs("output_"));
  ops.Declare(
      Cat("UniformQuantizedAdd(lhs: T, rhs: T", grids, ") -> (output: T) where T: type", attrs, " => {a|b}"));
  constexpr std::string_view kWindow =
      ", window_strides: list(int) = [], padding: string, explicit_padding: list(int) = [], lhs_dilation: "
      "list(int) = [], rhs_dilation: list(int) = [], batch_group_count: int = 1, feature_group_count: int = "
      "1, dimension_numbers: string = ''";
  for (const auto& [product, window] : {std::pair("Dot", std::string_view()), {"Convolution", kWindow}}) {
    ops.Declare(
        Cat("UniformQuantized", product, "(lhs: Tin, rhs: Tin", grids, kConverts, window, attrs, " => {?a}"));
    ops.Declare(Cat("UniformQuantized", product, "Hybrid(lhs: Tlhs, rhs: Trhs", grid("rhs_"),
                    ") -> (output: Tout) where Tlhs: type, Trhs: type, Tout: type", window, GridAttrs("rhs_"),
                    " => {?a}"));
  }
}

constexpr std::string_view kFrozenRange = ", min_freezed_output: float, max_freezed_output: float";

// The name says which inputs it has.
void DeclareFusedConvolution(OpRegistry& ops, std::string_view name, std::string_view dtype,
                             bool takes_padding = true) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  const bool requantizes = has("Requantize");
  const char* bias = !has("WithBias") ? "" : requantizes ? ", bias: Tbias" : ", bias: float";
  const char* summand = !has("Sum")   ? ""
                        : requantizes ? ", summand: Tsummand, min_summand: float, max_summand: float"
                                      : ", summand: float";
  ops.Declare(
      Cat("Quantized", name, "(input: Tinput, filter: Tfilter", bias,
          ", min_input: float, max_input: float, min_filter: float, max_filter: float",
          requantizes ? kFrozenRange : "", summand,
          ") -> (output: out_type, min_output: float, max_output: float) where Tinput: type, Tfilter: type",
          requantizes && has("WithBias") ? ", Tbias: type" : "",
          requantizes && has("Sum") ? ", Tsummand: type" : "", ", out_type: type = ", dtype,
          ", strides: list(int), padding: string, dilations: list(int) = [1, 1, 1, 1]",
          takes_padding ? ", padding_list: list(int) = []" : "", " => {?a} {...}"));
}

void DeclareFusedProducts(OpRegistry& ops) {
  for (const char* name : {"Conv2DPerChannel", "DepthwiseConv2D", "DepthwiseConv2DWithBias"})
    DeclareFusedConvolution(ops, name, "qint32", false);
  for (const char* name : {"Conv2DAndRelu", "Conv2DWithBias", "Conv2DWithBiasAndRelu",
                           "Conv2DWithBiasSumAndRelu", "DepthwiseConv2DWithBiasAndRelu"})
    DeclareFusedConvolution(ops, name, "qint32");
  for (const char* name : {"Conv2DAndRequantize", "Conv2DWithBiasAndRequantize"})
    DeclareFusedConvolution(ops, name, "qint8");
  for (const char* name : {"Conv2DAnd", "Conv2DWithBiasAnd", "Conv2DWithBiasSumAnd",
                           "Conv2DWithBiasSignedSumAnd", "DepthwiseConv2DWithBiasAnd"})
    DeclareFusedConvolution(ops, Cat(name, "ReluAndRequantize"), "quint8");
  const auto matmul = [&](std::string_view tail, std::string_view dtype) {
    const bool has_float_bias = tail == "AndRelu";
    ops.Declare(
        Cat("QuantizedMatMulWithBias", tail, "(a: T1, b: T2, bias: ", has_float_bias ? "float" : "Tbias",
            ", min_a: float, max_a: float, min_b: float, max_b: float",
            tail.ends_with("quantize") ? kFrozenRange : "", ") -> (out: Toutput",
            dtype.empty() ? "" : ", min_out: float, max_out: float", ") where T1: type, T2: type",
            has_float_bias ? "" : ", Tbias: type", ", Toutput: type", dtype.empty() ? "" : " = ", dtype,
            ", transpose_a: bool = false, transpose_b: bool = false, input_quant_mode: string = 'MIN_FIRST' "
            "=> {? ?} {}"));
  };
  for (const char* tail : {"", "AndRelu"}) matmul(tail, "qint32");
  for (const char* tail : {"AndRequantize", "AndReluAndRequantize"}) matmul(tail, "quint8");
  matmul("AndDequantize", "");
}

}  // namespace

void DeclareCompositeOps(OpRegistry& ops) {
  DeclareUniform(ops);
  DeclareFusedProducts(ops);
  ops.Declare(
      "AdjustContrast(images: T, contrast_factor: float, min_value: float, max_value: float) -> (output: "
      "float) where T: type => {a}");
  ops.Declare(
      "FusedResizeAndPadConv2D(input: T, size: int32, paddings: int32, filter: T) -> (output: T) where T: "
      "type, resize_align_corners: bool = false, mode: string, strides: list(int), padding: string => {a[0] "
      "? ? d[-1]}");
  ops.Declare(
      "BoostedTreesBucketize(float_values: num_features * float, bucket_boundaries: num_features * float) -> "
      "(buckets: num_features * int32) where num_features: int => {?}");
  ops.Declare("TileGrad(input: T, multiples: int32) -> (output: T) where T: type => {?a}");
  ops.Declare(
      "stateful RandomCrop(image: T, size: int64) -> (output: T) where T: type, seed: int = 0, seed2: int = "
      "0 => {*b a[2]}");
  ops.Declare(
      "NearestNeighbors(points: float, centers: float, k: int64) -> (nearest_center_indices: int64, "
      "nearest_center_distances: float) => {a[0] ?}");
  ops.Declare(
      "StochasticCastToInt(input: Tin, key: uint64, counter: uint64, alg: int32) -> (output: Tout) where "
      "Tin: type, Tout: type => {a}");
  ops.Declare(
      "stateful StatefulStandardNormal(resource: resource, shape: shape_dtype) -> (output: dtype) where "
      "dtype: type = float, shape_dtype: type = int64 => {*b}");
  ops.Declare(
      "QuantizedBatchNormWithGlobalNormalization(t: Tinput, t_min: float, t_max: float, m: Tinput, m_min: "
      "float, m_max: float, v: Tinput, v_min: float, v_max: float, beta: Tinput, beta_min: float, beta_max: "
      "float, gamma: Tinput, gamma_min: float, gamma_max: float) -> (result: out_type, result_min: float, "
      "result_max: float) where Tinput: type, out_type: type, variance_epsilon: float, "
      "scale_after_normalization: bool => {a} {}");
  ops.Declare(
      "QuantizedInstanceNorm(x: T, x_min: float, x_max: float) -> (y: T, y_min: float, y_max: float) where "
      "T: type, output_range_given: bool = false, given_y_min: float = 0, given_y_max: float = 0, "
      "variance_epsilon: float = 1e-05, min_separation: float = 0.001 => {a} {}");
  ops.Declare(
      "QuantizedConcatV2(values: N * T, axis: Tidx, input_mins: N * float, input_maxes: N * float) -> "
      "(output: T, output_min: float, output_max: float) where N: int, T: type, Tidx: type = int32 => {?a} "
      "{}");
  ops.Declare(
      "RequantizationRangePerChannel(input: T, input_min: float, input_max: float) -> (output_min: float, "
      "output_max: float) where T: type = qint32, clip_value_max: float => {}");
  ops.Declare(
      "RequantizePerChannel(input: T, input_min: float, input_max: float, requested_output_min: float, "
      "requested_output_max: float) -> (output: out_type, output_min: float, output_max: float) where T: "
      "type = qint32, out_type: type = quint8 => {a} {}");
  ops.Declare(
      "hides_state SymbolicGradient(input: Tin) -> (output: Tout) where Tin: list(type), Tout: list(type), "
      "f: func => {...}");
}

}  // namespace runnel
