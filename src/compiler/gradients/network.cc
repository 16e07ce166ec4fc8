// The gradients of activations, losses and the layers of networks.

#include "compiler/gradients/rules.h"

namespace runnel::gradients {
namespace {

Endpoints Twin(const Step& s, const std::string& op, Endpoints inputs) {
  return s.emit.Ops(op, std::move(inputs), s.SharedAttrs(op));
}
Endpoint RowSums(const Step& s, Endpoint x) {
  return s.emit.Op("Sum", {x, s.Int(-1)}, {{"keep_dims", true}});
}
Endpoint ThroughSoftmax(const Step& s, Endpoint softmax, Endpoint above) {
  return s.Mul(s.Op("Sub", above, RowSums(s, s.Mul(above, softmax))), softmax);
}

// The second output is the loss's gradient already.
Endpoints CrossEntropy(const Step& s) {
  const Endpoint weights = s.Op("ExpandDims", s.dy(), s.Int(-1));
  Endpoint logits = s.Mul(weights, s.y(1));
  if (s.above[1].node != nullptr)
    logits = s.Op("AddV2", logits, ThroughSoftmax(s, s.Op("Softmax", s.x(0)), s.dy(1)));
  if (s.node.op.starts_with("Sparse")) return {logits};
  return {s.SumTo(logits, s.x(0)), s.SumTo(s.Op("Neg", s.Mul(weights, s.Op("LogSoftmax", s.x(0)))), s.x(1))};
}

Endpoints Convolution(const Step& s) {
  const std::string version = s.node.op == "Conv3D" ? "V2" : "";
  return {Twin(s, s.node.op + "BackpropInput" + version, {s.Shape(s.x(0)), s.x(1), s.dy()})[0],
          Twin(s, s.node.op + "BackpropFilter" + version, {s.x(0), s.Shape(s.x(1)), s.dy()})[0]};
}

Endpoints BatchNorm(const Step& s) {
  const bool is_training = s.node.attrs.Bool("is_training");
  Endpoints inputs = {s.dy(), s.x(0), s.x(1), is_training ? s.y(3) : s.x(3), is_training ? s.y(4) : s.x(4)};
  if (s.node.op.ends_with("V3")) inputs.push_back(s.y(5));
  Endpoints below =
      Twin(s, "FusedBatchNormGrad" + s.node.op.substr(std::string_view("FusedBatchNorm").size()), inputs);
  below.resize(3);
  return below;
}

}  // namespace

void AddNetworkRules(Rules& rules) {
  for (const char* op : {"Relu", "Relu6", "LeakyRelu", "Softplus", "Softsign"})
    rules[op] = [](const Step& s) { return Twin(s, s.node.op + "Grad", {s.dy(), s.x(0)}); };
  for (const char* op : {"Elu", "Selu"})
    rules[op] = [](const Step& s) { return Twin(s, s.node.op + "Grad", {s.dy(), s.y()}); };
  rules["Softmax"] = [](const Step& s) { return Endpoints{ThroughSoftmax(s, s.y(), s.dy())}; };
  rules["LogSoftmax"] = [](const Step& s) {
    return Endpoints{s.Op("Sub", s.dy(), s.Mul(RowSums(s, s.dy()), s.Op("Exp", s.y())))};
  };
  rules["SoftmaxCrossEntropyWithLogits"] = rules["SparseSoftmaxCrossEntropyWithLogits"] = CrossEntropy;
  rules["L2Loss"] = [](const Step& s) { return Endpoints{s.Mul(s.x(0), s.dy())}; };
  rules["BiasAdd"] = [](const Step& s) { return Endpoints{s.dy(), Twin(s, "BiasAddGrad", {s.dy()})[0]}; };
  for (const char* op : {"Conv2D", "Conv3D", "DepthwiseConv2dNative"}) rules[op] = Convolution;
  rules["Conv2DBackpropInput"] = [](const Step& s) {
    return Endpoints{{},
                     Twin(s, "Conv2DBackpropFilter", {s.dy(), s.Shape(s.x(1)), s.x(2)})[0],
                     Twin(s, "Conv2D", {s.dy(), s.x(1)})[0]};
  };
  for (const char* op : {"MaxPool", "MaxPool3D"})
    rules[op] = [](const Step& s) { return Twin(s, s.node.op + "Grad", {s.x(0), s.y(), s.dy()}); };
  for (const char* op : {"AvgPool", "AvgPool3D"})
    rules[op] = [](const Step& s) { return Twin(s, s.node.op + "Grad", {s.Shape(s.x(0)), s.dy()}); };
  rules["LRN"] = [](const Step& s) { return Twin(s, "LRNGrad", {s.dy(), s.x(0), s.y()}); };
  for (const char* op : {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}) rules[op] = BatchNorm;
}

}  // namespace runnel::gradients
