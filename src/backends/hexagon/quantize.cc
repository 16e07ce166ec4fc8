// A tensor may come in three forms: as floats, as 8-bit codes with a range, and as a product's 32-bit sums
// that still owe a scale, a bias and an activation. Each form is made from another when something first reads
// it.
#include "backends/hexagon/quantize.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/hexagon/table_builder.h"
#include "base/error.h"
#include "graph/graph.h"

namespace runnel {
namespace {

using Edge = Tables::Edge;

// The code of a weight of zero.
constexpr int kWeightZero = 128;

struct Sums {
  // The node that gives them, and their range.
  int32_t id;
  Tensor scales;
  Tensor biases;
  std::optional<float> ceiling;
  bool is_rectified = false;
};

struct Forms {
  std::string name;
  std::optional<Edge> floats;
  // The node that gives the codes and their range.
  std::optional<int32_t> codes;
  std::optional<Sums> sums;
};

// These work as well on codes, and keep the range.
bool KeepsCodes(const Tables::Node& node) {
  return IsOneOf(node.type, {"MaxPool", "AvgPool", "Reshape", "Relu"});
}

class Quantizer {
 public:
  Quantizer(const CheckedTables& floats, const std::vector<Sample>& samples)
      : floats_(floats), ranges_(Calibrate(floats, samples)), builder_(floats.tables.inputs) {}

  Tables Run() && {
    const Tables& tables = floats_.tables;
    for (const Tables::Constant& constant : tables.constants) constants_[constant.id] = &constant;
    FindWhatWantsCodes();
    Require(!wants_codes_.empty(),
            "there is nothing to quantise: no convolution or matmul has constant float weights; leave "
            "--quantize out");
    for (const Tables::Node& node : tables.nodes) {
      // The builder has made the first nodes, in the same way.
      if (node.id > std::ssize(tables.inputs)) {
        Visit(node);
      } else if (node.id > 0) {
        forms_[{node.id, 0}] = {node.name, builder_.Input(node.id - 1)};
      }
    }
    std::vector<TableBuilder::Output> outputs;
    outputs.reserve(tables.outputs.size());
    for (size_t index = 0; index < tables.outputs.size(); ++index)
      outputs.push_back({tables.outputs[index].name, Floats(floats_.output_edges[index])});
    Tables result = std::move(builder_).Finish(outputs);
    result.destination = tables.destination;
    return result;
  }

 private:
  const Tensor* FloatConstant(Edge edge) const {
    const auto found = constants_.find(edge.id);
    return found != constants_.end() && found->second->value.dtype() == DType::kFloat ? &found->second->value
                                                                                      : nullptr;
  }

  bool IsProduct(const Tables::Node& node, const Resolution& resolution) const {
    if (!IsOneOf(node.type, {"MatMul", "Conv2D", "DepthwiseConv2dNative"}) || node.inputs.size() > 3)
      return false;
    const Tensor* weights = FloatConstant(node.inputs[1]);
    if (weights == nullptr || weights->elements() == 0 || !ranges_.contains(node.inputs[0])) return false;
    const bool is_grouped = node.type == "Conv2D" && weights->dim(2) != resolution.operands[0].shape[3];
    return !is_grouped && weights->elements() / resolution.outputs[0].shape[3] <= kMostCodeTerms &&
           std::ranges::all_of(weights->span<float>(), [](float weight) { return std::isfinite(weight); });
  }

  void FindWhatWantsCodes() {
    for (size_t index = floats_.resolutions.size(); index-- > 0;) {
      const Tables::Node& node = floats_.tables.nodes[index];
      if (IsProduct(node, floats_.resolutions[index])) {
        channels_[node.id] = floats_.resolutions[index].outputs[0].shape[3];
      } else if (!KeepsCodes(node) || !wants_codes_.contains({node.id, 0})) {
        continue;
      }
      wants_codes_.insert(node.inputs[0]);
    }
  }

  Edge Number(const std::string& name, float value) { return builder_.Constant(name, Tensor::Scalar(value)); }

  Edge Floats(Edge edge) {
    Forms& forms = forms_[edge];
    if (forms.floats) return *forms.floats;
    if (const auto found = constants_.find(edge.id); found != constants_.end()) {
      const Tables::Constant& constant = *found->second;
      forms.floats = !constant.value.has_value() ? builder_.ShapeOnly(constant.shape)
                     : constant.states_dtype     ? builder_.Constant(constant.name, constant.value)
                                                 : builder_.TrueRank(constant.value.ToInt(), 2);
      return *forms.floats;
    }
    const int32_t id = forms.sums ? forms.sums->id : *forms.codes;
    Edge value = builder_.Add(forms.name + "/floats", "Dequantize", {{id, 0}, {id, 1}, {id, 2}});
    if (const std::optional<Sums>& sums = forms.sums) {
      value = builder_.Add(forms.name + "/scaled", "Mul",
                           {value, builder_.Constant(forms.name + "/scales", sums->scales)});
      if (sums->biases.has_value())
        value = builder_.Add(forms.name, "BiasAdd",
                             {value, builder_.Constant(forms.name + "/biases", sums->biases)});
      if (sums->ceiling) {
        value = builder_.Add(forms.name, "ReluX", {value, Number(forms.name + "/limit", *sums->ceiling)});
      } else if (sums->is_rectified) {
        value = builder_.Add(forms.name, "Relu", {value});
      }
    }
    return *(forms.floats = value);
  }

  // The ends of the range do the activation's clamping.
  int32_t Codes(Edge edge) {
    Forms& forms = forms_.at(edge);
    if (forms.codes) return *forms.codes;
    const ValueRange range = ranges_.at(edge);
    const Edge min = Number(forms.name + "/min", range.min);
    const Edge max = Number(forms.name + "/max", std::max(range.max, range.min + 1e-20F));
    if (!forms.sums)
      return *(forms.codes = builder_.Add(forms.name + "/codes", "QuantizeV2", {*forms.floats, min, max}).id);
    const Sums& sums = *forms.sums;
    const Edge scales = builder_.Constant(forms.name + "/scales", sums.scales);
    const Edge biases = builder_.Constant(
        forms.name + "/biases",
        sums.biases.has_value() ? sums.biases : Tensor::Zeros(DType::kFloat, sums.scales.shape()));
    forms.codes = builder_
                      .Add(forms.name, "RequantizeChannels",
                           {{sums.id, 0}, {sums.id, 1}, {sums.id, 2}, min, max, scales, biases})
                      .id;
    return *forms.codes;
  }

  Sums Multiply(const Tables::Node& node, int64_t channels) {
    auto [codes, scales] = QuantizeChannels(*FloatConstant(node.inputs[1]), channels);
    for (int8_t& code : codes.mutable_span<int8_t>()) code = static_cast<int8_t>(code + kWeightZero);

    const int32_t x = Codes(node.inputs[0]);
    const std::string& name = constants_.at(node.inputs[1].id)->name;
    std::vector<Edge> inputs{{x, 0},
                             builder_.Constant(name, codes.Bitcast(DType::kQUInt8, codes.shape())),
                             {x, 1},
                             {x, 2},
                             Number(name + "/min", -static_cast<float>(kWeightZero) / kWeightReach),
                             Number(name + "/max", 1)};
    if (node.type != "MatMul") inputs.push_back(Floats(node.inputs[2]));
    const std::string type =
        node.type == "DepthwiseConv2dNative" ? "QuantizedDepthwiseConv2D" : "Quantized" + node.type;
    return {builder_.Add(node.name, type, inputs, node.padding).id, scales};
  }

  // The sums of the node's input with the node's own work added to what they owe, if it fits there.
  std::optional<Sums> Absorb(const Tables::Node& node) {
    const bool adds = IsOneOf(node.type, {"BiasAdd", "Add"});
    if (!adds && !IsOneOf(node.type, {"Relu", "Relu6"})) return std::nullopt;
    const int side = adds && FloatConstant(node.inputs[0]) != nullptr ? 1 : 0;
    std::optional<Sums> sums = forms_[node.inputs[side]].sums;
    if (!sums || sums->is_rectified) return std::nullopt;
    if (adds) {
      const Tensor* bias = FloatConstant(node.inputs[1 - side]);
      if (bias == nullptr || sums->biases.has_value() || bias->shape() != PaddedToFour(sums->scales.shape()))
        return std::nullopt;
      sums->biases = *bias;
    } else {
      sums->is_rectified = true;
      if (node.type == "Relu6") sums->ceiling = 6;
    }
    return sums;
  }

  int32_t RunOnCodes(const Tables::Node& node) {
    const int32_t x = Codes(node.inputs[0]);
    std::vector<Edge> inputs{{x, 0}, {x, 1}, {x, 2}};
    for (size_t index = 1; index < node.inputs.size(); ++index)
      inputs.insert(node.type == "Reshape" ? inputs.begin() + 1 : inputs.end(), Floats(node.inputs[index]));
    return builder_.Add(node.name, "Quantized" + node.type, inputs, node.padding).id;
  }

  void Visit(const Tables::Node& node) {
    Forms& forms = forms_[{node.id, 0}] = {node.name};
    const auto product = channels_.find(node.id);
    forms.sums = product != channels_.end() ? Multiply(node, product->second) : Absorb(node);
    if (forms.sums) return;
    // From floats it is more exact to go on in floats, and to quantise last.
    if (KeepsCodes(node) && wants_codes_.contains({node.id, 0}) && !constants_.contains(node.inputs[0].id) &&
        !forms_.at(node.inputs[0]).floats) {
      forms.codes = RunOnCodes(node);
      return;
    }
    std::vector<Edge> inputs;
    inputs.reserve(node.inputs.size());
    for (const Edge input : node.inputs) inputs.push_back(Floats(input));
    const int32_t id = builder_.Add(node.name, node.type, inputs, node.padding).id;
    for (int32_t port = 0; port < std::ssize(node.output_bytes); ++port)
      forms_[{node.id, port}] = {node.name, Edge{id, port}};
  }

  const CheckedTables& floats_;
  const std::map<Edge, ValueRange> ranges_;
  TableBuilder builder_;
  std::map<int32_t, const Tables::Constant*> constants_;
  // For each product that goes to 8 bits.
  std::map<int32_t, int64_t> channels_;
  std::set<Edge> wants_codes_;
  // By the edge in the float tables.
  std::map<Edge, Forms> forms_;
};

}  // namespace

Tables Quantize(const CheckedTables& floats, const std::vector<Sample>& samples) {
  return Quantizer(floats, samples).Run();
}

}  // namespace runnel
