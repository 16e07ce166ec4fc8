#pragma once

#include "backends/hexagon/rules/rule.h"

namespace runnel::rules {

// layers.cc
void Unary(RuleCall& c, device::Unary function);
void Binary(RuleCall& c, device::Binary function);
void BiasAdd(RuleCall& c);
void ReluX(RuleCall& c);
void Cast(RuleCall& c);
void Reduce(RuleCall& c, device::Fold fold);
void FindBest(RuleCall& c, device::Fold fold);
void Softmax(RuleCall& c, device::Scale scale);
void LocalResponse(RuleCall& c);
void Convolution(RuleCall& c, bool is_dilated);
void Depthwise(RuleCall& c);
void Deconvolution(RuleCall& c);
void MatMul(RuleCall& c);
void Pool(RuleCall& c, device::Fold fold);
void Resize(RuleCall& c, device::Sampling sampling);
// Has the kernel read a depthwise filter, its second input, as one with a group for each channel.
void RegroupFilter(RuleCall& c);

// movement.cc
void Nop(RuleCall& c);
void Reshape(RuleCall& c);
void Flatten(RuleCall& c);
void ExpandDims(RuleCall& c);
void Transpose(RuleCall& c);
void Slice(RuleCall& c);
void StridedSlice(RuleCall& c);
void Pad(RuleCall& c);
void MirrorPad(RuleCall& c);
void Concat(RuleCall& c);
void Gather(RuleCall& c);
// Sets the axis and the first output of a kernel that joins `parts` inputs, which follow the axis.
void JoinParts(RuleCall& c, device::Kernel kernel, int parts);

// codes.cc
void Quantize(RuleCall& c);
void Dequantize(RuleCall& c);
void Requantize(RuleCall& c);
void RequantizeChannels(RuleCall& c);
void RequantizationRange(RuleCall& c);
void ShrinkRange(RuleCall& c);
void QuantizedRelu(RuleCall& c);
void QuantizedReluX(RuleCall& c);
void QuantizedBiasAdd(RuleCall& c);
void QuantizedConcat(RuleCall& c);
void QuantizedReshape(RuleCall& c);
void QuantizedPool(RuleCall& c, device::Fold fold);
void QuantizedConvolution(RuleCall& c);
void QuantizedDepthwise(RuleCall& c);
void QuantizedMatMul(RuleCall& c);

}  // namespace runnel::rules
