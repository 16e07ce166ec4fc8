#include "compiler/onednn_names.h"

#include <algorithm>

#include "base/error.h"
#include "graph/graph.h"

namespace runnel {
namespace {

constexpr std::string_view kNativePrefix = "_MklNative";

std::vector<std::string>::iterator EndOfData(NodeSpec& node) {
  return std::ranges::find_if(node.inputs, [](const std::string& input) { return input.starts_with('^'); });
}

std::string TakeLastInput(NodeSpec& node) {
  const auto end = EndOfData(node);
  Require(end - node.inputs.begin() >= 3, "node '", node.name, "' (op ", node.op, ") has too few inputs");
  std::string last = *(end - 1);
  node.inputs.erase(end - 1);
  return last;
}

class Renamer {
 public:
  explicit Renamer(FunctionSpec& function) : function_(function) {}

  void Run() {
    for (NodeSpec& node : function_.nodes) {
      // Some have this default, which the ordinary ops lack.
      if (node.op.starts_with("_Mkl") && !node.attrs.Has("T")) node.attrs.Set("T", DType::kFloat);
      if (node.op.starts_with(kNativePrefix)) {
        node.op.erase(0, kNativePrefix.size());
        Unmerge(node);
      } else if (IsOneOf(node.op,
                         {"_MklMatMul", "_MklBatchMatMul", "_MklBatchMatMulV2", "_MklEinsum", "_MklSoftmax",
                          "_MklTranspose", "_MklConjugateTranspose", "_MklQuantizeV2", "_MklDequantize"})) {
        node.op.erase(0, std::string_view("_Mkl").size());
      }
    }
    function_.nodes.insert(function_.nodes.end(), added_.begin(), added_.end());
    const auto redirect = [&](std::string& tensor) {
      if (const auto found = moved_.find(tensor); found != moved_.end()) tensor = found->second;
    };
    for (NodeSpec& node : function_.nodes) std::ranges::for_each(node.inputs, redirect);
    for (auto& result : function_.returns) redirect(result.second);
  }

 private:
  // Returns the name of its output.
  std::string Add(const NodeSpec& beside, const std::string& op, std::vector<std::string> inputs,
                  const char* attr) {
    NodeSpec& node = added_.emplace_back(
        NodeSpec{Cat(beside.name, "/unmerged_", op), op, std::move(inputs), {}, beside.device});
    for (const char* name : {"T", attr}) {
      if (const Attr* value = beside.attrs.Find(name)) node.attrs.Set(name, *value);
    }
    return node.name + ":output:0";
  }

  void Unmerge(NodeSpec& node) {
    if (node.op.starts_with("PadWith")) {
      std::string paddings = TakeLastInput(node);
      node.inputs[0] = Add(node, "Pad", {node.inputs[0], std::move(paddings)}, "Tpaddings");
      node.op.erase(0, std::string_view("PadWith").size());
    }
    if (node.op == "Conv2DWithBias") {
      node.op = "FusedConv2D";
      node.attrs.Set("num_args", int64_t{1});
      node.attrs.Set("fused_ops", AttrList{.strings = {"BiasAdd"}});
    }
    if (node.op == "FusedConv2D" && !node.attrs.Has("TArgs")) {
      const int64_t count = std::max<int64_t>(0, EndOfData(node) - node.inputs.begin() - 2);
      node.attrs.Set("TArgs", AttrList{.types = std::vector(count, node.attrs.Type("T"))});
    }
    if (node.op == "Conv2DBackpropFilterWithBias" && EndOfData(node) - node.inputs.begin() == 3) {
      node.op = "Conv2DBackpropFilter";
      moved_[node.name + ":bias_grad:0"] = Add(node, "BiasAddGrad", {node.inputs[2]}, "data_format");
    }
    // Only its gradient reads a pool's workspace.
    if (IsOneOf(node.op, {"MaxPoolGrad", "MaxPool3DGrad"})) TakeLastInput(node);
    if (IsOneOf(node.op, {"FusedMatMul", "FusedConv2D", "FusedConv3D", "FusedDepthwiseConv2dNative",
                          "FusedBatchNormEx"}))
      node.op.insert(0, "_");
  }

  FunctionSpec& function_;
  std::vector<NodeSpec> added_;
  std::map<std::string, std::string> moved_;
};

}  // namespace

void UndoOneDnnNames(FunctionSpec& function) { Renamer(function).Run(); }

}  // namespace runnel
