#include "backends/hexagon/op_table.h"

#include <algorithm>
#include <array>

#include "backends/hexagon/rules/rules.h"
#include "base/error.h"

namespace runnel {
namespace {

using device::Binary, device::Fold, device::Sampling, device::Scale, device::Unary;

template <auto kRule, auto kVariant>
void With(RuleCall& c) {
  kRule(c, kVariant);
}

struct Op {
  int32_t id;
  std::array<std::string_view, 5> types;
  // Null for an op that has only a number.
  void (*rule)(RuleCall& c) = nullptr;

  bool IsNamed(std::string_view type) const { return !type.empty() && std::ranges::count(types, type) > 0; }
  // The next id is then that of its reference implementation.
  bool HasReference() const { return (id >= 15 && id <= 49) || id == 75 || id == 77 || id == 1030; }
};

// Stored files hold these numbers, so none may change. Those from 1000 on are Runnel's own.
constexpr Op kOps[] = {
    {kInputOp, {"INPUT", "RemoteFusedGraphExecute"}},
    {kOutputOp, {"OUTPUT"}, [](RuleCall&) {}},
    {2, {"Nop", "Identity", "IdentityN", "Placeholder", "NoOp"}, rules::Nop},
    {3, {"Const"}},
    {64, {"Reshape"}, rules::Reshape},
    {14, {"Flatten", "Reshape"}, rules::Flatten},
    {15, {"QuantizedConv2D"}, rules::QuantizedConvolution},
    {17, {"QuantizedMatMul"}, rules::QuantizedMatMul},
    {19, {"QuantizeDownAndShrinkRange"}, rules::ShrinkRange},
    {21, {"QuantizedRelu"}, rules::QuantizedRelu},
    {23, {"QuantizedReluX", "QuantizedRelu6"}, rules::QuantizedReluX},
    {25, {"QuantizedSigmoid"}},
    {27, {"QuantizedTanh"}},
    {29, {"QuantizedMaxPool"}, With<rules::QuantizedPool, Fold::kMax>},
    {31, {"QuantizedAvgPool"}, With<rules::QuantizedPool, Fold::kMean>},
    {33, {"QuantizedConcat"}, rules::QuantizedConcat},
    {35, {"QuantizedBiasAdd"}, rules::QuantizedBiasAdd},
    {37, {"QuantizedSoftmax"}},
    {39, {"QuantizedLRN"}},
    {41, {"Min"}, With<rules::Reduce, Fold::kMin>},
    {43, {"Max"}, With<rules::Reduce, Fold::kMax>},
    {45, {"QuantizeV2", "Quantize"}, rules::Quantize},
    {47, {"Dequantize"}, rules::Dequantize},
    {49, {"Supernode"}},
    {51, {"QuantizedFlatten"}},
    {52, {"Softmax"}, With<rules::Softmax, Scale::kLinear>},
    {53, {"Conv2D"}, With<rules::Convolution, false>},
    {54, {"MatMul"}, rules::MatMul},
    {55, {"Relu"}, With<rules::Unary, Unary::kRelu>},
    {56, {"ReluX", "Relu6"}, rules::ReluX},
    {57, {"AvgPool"}, With<rules::Pool, Fold::kMean>},
    {58, {"MaxPool"}, With<rules::Pool, Fold::kMax>},
    {59, {"Concat"}, rules::Concat},
    {60, {"BiasAdd"}, rules::BiasAdd},
    {61, {"LRN"}, rules::LocalResponse},
    {62, {"Variable"}},
    {63, {"Assign"}},
    {65, {"QuantizedReshape"}, rules::QuantizedReshape},
    {66, {"Tanh"}, With<rules::Unary, Unary::kTanh>},
    {67, {"Sigmoid"}, With<rules::Unary, Unary::kSigmoid>},
    {69, {"Slice"}, rules::Slice},
    {70, {"QuantizedSlice"}},
    {71, {"Add", "AddV2"}, With<rules::Binary, Binary::kAdd>},
    {72, {"Mul"}, With<rules::Binary, Binary::kMul>},
    {73, {"Minimum"}, With<rules::Binary, Binary::kMinimum>},
    {74, {"Maximum"}, With<rules::Binary, Binary::kMaximum>},
    {75, {"Requantize"}, rules::Requantize},
    {77, {"RequantizationRange"}, rules::RequantizationRange},
    {79, {"Neg"}, With<rules::Unary, Unary::kNeg>},
    {80, {"Sub"}, With<rules::Binary, Binary::kSub>},
    {81, {"AddN"}},
    {82, {"Range"}},
    {83, {"Rank"}},
    {85, {"Transpose"}, rules::Transpose},
    {84, {"Transpose"}, rules::Transpose},
    {86, {"InstanceNorm"}},
    {89, {"Sub"}},
    {90, {"Add", "AddV2"}},
    {91, {"Split"}},
    {93, {"PRelu"}, With<rules::Binary, Binary::kPRelu>},
    {95, {"Sum"}, With<rules::Reduce, Fold::kSum>},
    {96, {"Prod"}, With<rules::Reduce, Fold::kProduct>},
    {97, {"Mul"}},
    {101, {"Shape"}},
    {102, {"Pack"}},
    {103, {"MirrorPad"}, rules::MirrorPad},
    {104, {"ResizeNearestNeighbor"}, With<rules::Resize, Sampling::kNearest>},
    {106, {"StridedSlice"}, rules::StridedSlice},
    {105, {"StridedSlice"}, rules::StridedSlice},
    {108, {"ExpandDims"}, rules::ExpandDims},
    {107, {"ExpandDims"}, rules::ExpandDims},
    {109, {"LogSoftmax"}, With<rules::Softmax, Scale::kLog>},
    {110, {"Split"}},
    {111, {"QuantizedSplit"}},
    {112, {"Conv2DBackpropInput", "Deconv"}, rules::Deconvolution},

    {1000, {"DepthwiseConv2dNative"}, rules::Depthwise},
    {1001, {"DilatedConv2D"}, With<rules::Convolution, true>},
    {1002, {"BatchMatMulV2"}, rules::MatMul},
    {1003, {"RealDiv"}, With<rules::Binary, Binary::kDiv>},
    {1004, {"SquaredDifference"}, With<rules::Binary, Binary::kSquaredDifference>},
    {1005, {"Mean"}, With<rules::Reduce, Fold::kMean>},
    {1006, {"ArgMax"}, With<rules::FindBest, Fold::kMax>},
    {1007, {"ArgMin"}, With<rules::FindBest, Fold::kMin>},
    {1008, {"Pad", "PadV2"}, rules::Pad},
    {1009, {"ResizeBilinear"}, With<rules::Resize, Sampling::kBilinear>},
    {1010, {"GatherV2"}, rules::Gather},
    {1011, {"Cast"}, rules::Cast},
    {1012, {"Elu"}, With<rules::Unary, Unary::kElu>},
    {1013, {"Selu"}, With<rules::Unary, Unary::kSelu>},
    {1014, {"Softplus"}, With<rules::Unary, Unary::kSoftplus>},
    {1015, {"Softsign"}, With<rules::Unary, Unary::kSoftsign>},
    {1016, {"Abs"}, With<rules::Unary, Unary::kAbs>},
    {1017, {"Floor"}, With<rules::Unary, Unary::kFloor>},
    {1018, {"Sqrt"}, With<rules::Unary, Unary::kSqrt>},
    {1019, {"Rsqrt"}, With<rules::Unary, Unary::kRsqrt>},
    {1020, {"Exp"}, With<rules::Unary, Unary::kExp>},
    {1021, {"Log"}, With<rules::Unary, Unary::kLog>},
    {1022, {"Erf"}, With<rules::Unary, Unary::kErf>},
    {1023, {"Erfc"}, With<rules::Unary, Unary::kErfc>},
    {1030, {"QuantizedDepthwiseConv2D"}, rules::QuantizedDepthwise},
    {1032, {"RequantizeChannels"}, rules::RequantizeChannels},
};

const Op* FindNamed(std::string_view type) {
  const Op* found = std::ranges::find_if(kOps, [&](const Op& op) { return op.IsNamed(type); });
  return found != std::end(kOps) ? found : nullptr;
}

const Op& FindOp(const Tables::Node& node) {
  const Op* found = std::ranges::find_if(
      kOps, [&](const Op& op) { return node.op == op.id || (op.HasReference() && node.op == op.id + 1); });
  const Op* named = FindNamed(node.type);
  // TensorFlow gave the input node whatever type stood in that place.
  const bool is_input = node.op == kInputOp && (named == nullptr || named->rule == rules::Nop);
  if (is_input || (found != std::end(kOps) && found->IsNamed(node.type))) return *found;
  throw InvalidArgument("its soc_op_id, ", node.op, ", stands for ",
                        found != std::end(kOps) ? found->types[0] : "no op",
                        " in the default numbering, but its type_name is '", node.type, "'",
                        named != nullptr ? Cat(", whose id is ", named->id) : "");
}

}  // namespace

int32_t OpIdOf(std::string_view type) {
  const Op* op = FindNamed(type);
  if (op == nullptr) throw Unimplemented("the device has no op ", type);
  return op->id;
}

void CheckOpId(const Tables::Node& node) { FindOp(node); }

Resolution Resolve(const Tables::Node& node, std::vector<TableValue> inputs) {
  const Op& op = FindOp(node);
  if (op.rule == nullptr)
    throw Unimplemented("the device does not run ", node.type, " with soc_op_id ", node.op);
  RuleCall call(node, std::move(inputs), node.op != op.id);
  op.rule(call);
  return std::move(call.result());
}

}  // namespace runnel
