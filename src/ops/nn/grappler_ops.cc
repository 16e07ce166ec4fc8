// The fused ops that a stock master's optimiser puts into a partition. They have no kernels, since
// ExpandFusedOps turns them into plain ops.

#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {

void DeclareGrapplerOps(OpRegistry& ops) {
  ops.Declare(
      "_FusedBatchNormEx(x: T, scale: U, offset: U, mean: U, variance: U, side_input: num_side_inputs * T) "
      "-> (y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U, "
      "reserve_space_3: U) where T: type, U: type, epsilon: float = 0.0001, "
      "exponential_avg_factor: float = 1, num_side_inputs: int = 0, activation_mode: string = 'Identity', "
      "data_format: string = 'NHWC', is_training: bool = true => {a} {b} {b} {...}");
  ops.Declare(
      "_FusedConv2D(input: T, filter: T, args: TArgs, host_args: num_host_args * float) -> (output: T) "
      "where T: type, TArgs: list(type), num_args: int, num_host_args: int = 0, strides: list(int), "
      "padding: string, explicit_paddings: list(int) = [], data_format: string = 'NHWC', "
      "filter_format: string = 'HWIO', dilations: list(int) = [1, 1, 1, 1], use_cudnn_on_gpu: bool = true, "
      "fused_ops: list(string) = [], epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2",
      shapes::Convolution);
  ops.Declare(
      "_FusedConv3D(input: T, filter: T, args: num_args * T) -> (output: T) where T: type, num_args: int, "
      "strides: list(int), padding: string, data_format: string = 'NDHWC', "
      "dilations: list(int) = [1, 1, 1, 1, 1], padding_list: list(int) = [], fused_ops: list(string) = [], "
      "epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2",
      shapes::Convolution);
  ops.Declare(
      "_FusedDepthwiseConv2dNative(input: T, filter: T, args: num_args * T) -> (output: T) where T: type, "
      "num_args: int, strides: list(int), padding: string, data_format: string = 'NHWC', "
      "dilations: list(int) = [1, 1, 1, 1], fused_ops: list(string) = [], epsilon: float = 0.0001, "
      "leakyrelu_alpha: float = 0.2",
      shapes::Convolution);
  ops.Declare(
      "_FusedMatMul(a: T, b: T, args: num_args * T) -> (product: T) where transpose_a: bool = false, "
      "transpose_b: bool = false, T: type, num_args: int, fused_ops: list(string) = [], "
      "epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2",
      shapes::MatMul);
  ops.Declare(
      "_MklFusedBatchMatMulV2(x: T, y: T, args: num_args * T) -> (output: T) where T: type, "
      "adj_x: bool = false, adj_y: bool = false, num_args: int, fused_ops: list(string) = [], "
      "epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2",
      shapes::MatMul);
  ops.Declare(
      "_MklFusedInstanceNorm(x: T, gamma: T, beta: T) -> (y: T) where T: type, fused_ops: list(string) = [], "
      "epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2, reduction_axes: list(int) => {a}");
  ops.Declare("_MklFusedMish(features: T) -> (activations: T) where T: type => {a}");
  ops.Declare(
      "_MklLayerNorm(x: T, scale: T, offset: T) -> (y: T) where T: type, epsilon: float = 0.001 => {a}");
  ops.Declare("_MklSwish(features: T) -> (activations: T) where T: type = float => {a}");
  ops.Declare("_UnaryOpsComposition(x: T) -> (y: T) where T: type, op_names: list(string) => {a}");
}

}  // namespace runnel
