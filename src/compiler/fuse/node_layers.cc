#include "compiler/fuse/node_layers.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/channel_affine.h"
#include "compiler/fuse/fusions.h"
#include "ops/linalg/fused_tail.h"

namespace runnel {
namespace {

// A window of more pixels would make a padded copy of a small image very large.
constexpr int64_t kMostWindowPixels = 1 << 16;

const Tensor* PerChannel(Endpoint value, int64_t channels, int rank) {
  const Tensor* const constant = ConstantValue(value);
  const bool fits = constant != nullptr && constant->rank() >= 1 && constant->rank() <= rank &&
                    constant->elements() == channels && constant->shape().back() == channels;
  return fits ? constant : nullptr;
}

// Whether broadcasting with it leaves the rank and the channels as they are.
bool FitsAsOperand(const Editor& editor, Endpoint value, int64_t channels, int rank) {
  const std::optional<int> own = RankOf(editor, value);
  return own && *own <= rank &&
         (*own == 0 || ChannelsOf(editor, value) == channels || ChannelsOf(editor, value) == 1);
}

// Every window must reach into the image, so that an empty image gives an empty result.
bool ReadSlide(const Node& node, std::vector<int64_t> sizes, Layer& layer) {
  const auto read = [&] {
    const ImageLayout layout(node.attrs);
    const std::vector<int64_t> strides =
        SpatialSteps(layout.AxisValues(node.attrs.Ints("strides"), "strides"), "strides");
    layer.slide = {WindowAttrs(node.attrs, layout), std::move(sizes), strides};
    const Window window =
        layer.slide->attrs.Place({1, kMostWindowPixels, kMostWindowPixels, 1}, layer.slide->sizes, {{1, 1}});
    const auto& [d, h, w] = window.axes;
    Require(h.output <= h.input && w.output <= w.input && h.Extent() * w.Extent() <= kMostWindowPixels,
            "a large window");
    layer.slide->is_dilated = h.dilation != 1 || w.dilation != 1;
    if (layer.kind == Layer::Kind::kProduct && window.Taps() == 1 && strides == std::vector<int64_t>{1, 1})
      layer.slide.reset();
  };
  return Capture(read).ok();
}

bool ReadTail(const Editor& editor, const Node& node, int rank, Layer& layer) {
  if (!node.op.starts_with("_Runnel")) return true;
  if (node.attrs.TensorValue("scale").elements() != 0) layer.scale = node.attrs.TensorValue("scale");
  layer.activation = FusedTail::ActivationOf(node.attrs);
  for (int input = 2; input < std::ssize(node.inputs); ++input) {
    const bool is_bias_add = std::ranges::count(node.attrs.Ints("bias_adds"), input - 2) > 0;
    const Tensor* const bias = PerChannel(node.inputs[input], layer.outputs, is_bias_add ? 1 : rank);
    if (bias != nullptr && !layer.bias.has_value()) {
      layer.bias = *bias;
    } else if (layer.residual == Layer::kNone && (bias != nullptr || !is_bias_add) &&
               FitsAsOperand(editor, node.inputs[input], layer.outputs, rank)) {
      layer.residual = input;
    } else {
      return false;
    }
  }
  return true;
}

bool ReadProduct(const Editor& editor, const Node& node, std::string_view op, int rank, Layer& layer) {
  const Tensor* const weights = ConstantValue(node.inputs[1]);
  if (weights == nullptr || weights->elements() == 0) return false;
  layer.weights = *weights;
  layer.was_bfloat16 = node.attrs.Has(kWasBFloat16);
  layer.kind = Layer::Kind::kProduct;
  if (op.find("MatMul") != std::string::npos) {
    const bool is_plain = op == "MatMul";
    layer.is_transposed = node.attrs.Bool(is_plain ? "transpose_b" : "adj_y");
    if (weights->rank() != 2 || (is_plain && rank != 2) ||
        node.attrs.Bool(is_plain ? "transpose_a" : "adj_x") ||
        weights->dim(layer.is_transposed ? 1 : 0) != layer.inputs) {
      return false;
    }
    layer.outputs = weights->dim(layer.is_transposed ? 0 : 1);
    return ReadTail(editor, node, rank, layer);
  }
  if (weights->rank() != 4 || rank != (node.attrs.Has(kAlongSequence) ? 3 : 4)) return false;
  const bool is_plain = op == "Conv2D" && weights->dim(2) == layer.inputs;
  if (!is_plain) {
    layer.kind = Layer::Kind::kDepthwise;
    if (weights->shape().Sub(2, 4) != (op == "Conv2D" ? Shape{1, layer.inputs} : Shape{layer.inputs, 1}))
      return false;
  }
  layer.outputs = is_plain ? weights->dim(3) : layer.inputs;
  return ReadSlide(node, {weights->dim(0), weights->dim(1)}, layer) && ReadTail(editor, node, rank, layer);
}

bool ReadPool(const Node& node, int rank, Layer& layer) {
  const std::vector<int64_t>& sizes = node.attrs.Ints("ksize");
  layer.kind = node.op == "MaxPool" ? Layer::Kind::kMaxPool : Layer::Kind::kAveragePool;
  return rank == 4 && sizes.size() == 4 && sizes[0] == 1 && sizes[3] == 1 &&
         ReadSlide(node, {sizes[1], sizes[2]}, layer);
}

bool ReadBatchNorm(const Editor& editor, const Node& node, int rank, Layer& layer) {
  ChannelAffine affine(rank, layer.inputs);
  if (!editor.OnlyFirstOutputIsRead(node) || !affine.Append(node, 0)) return false;
  layer.scale = affine.scale().value_or(Tensor());
  layer.bias = affine.offset().value_or(Tensor());
  return true;
}

// The attributes of a row program that does the work of this node, if there is one.
std::optional<Attrs> ProgramOf(const Node& node) {
  if (node.op == "_RunnelRows") return node.attrs;
  const std::optional<RowStep> step = RowStep::For(node.op);
  if (!step || node.attrs.Type("T") != DType::kFloat ||
      std::ssize(node.inputs) != (step->is_binary() ? 2 : 1))
    return std::nullopt;
  return Attrs{{"ops", AttrList{.strings = {node.op}}},
               {"names", AttrList{.strings = {node.name}}},
               {"operands", AttrList{.ints = {0, std::ssize(node.inputs) - 1, 0}}},
               {"results", AttrList{.ints = {0}}}};
}

std::optional<NodeLayer> MapOf(const Editor& editor, Node& node, const Attrs& attrs) {
  const std::vector<int64_t>& dims = editor.ShapeOf({&node}).dims;
  const int rank = static_cast<int>(dims.size());
  if (rank < 2 || dims.back() < 1 || dims.back() > RowProgram::kMostWidth ||
      attrs.Ints("results") != std::vector<int64_t>{std::ssize(attrs.Strings("ops")) - 1}) {
    return std::nullopt;
  }
  NodeLayer found = {
      {.kind = Layer::Kind::kMap, .label = ToString(node), .inputs = dims.back(), .outputs = dims.back()}};
  found.layer.program = std::make_shared<RowProgram>(attrs, node.inputs.size());
  for (const RowProgram::Line& line : found.layer.program->lines()) {
    if (line.step.kind == RowStep::Kind::kSplit || line.step.kind == RowStep::Kind::kGradient)
      return std::nullopt;
  }
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (!FitsAsOperand(editor, node.inputs[input], dims.back(), rank)) return std::nullopt;
    found.layer.operands.push_back(input);
    const auto is_whole = [](int64_t own, int64_t size) { return own != 1 || size == 1; };
    if (std::ranges::equal(editor.ShapeOf(node.inputs[input]).dims, dims, is_whole) &&
        ConstantValue(node.inputs[input]) == nullptr)
      found.main_inputs.push_back(input);
  }
  return found.main_inputs.empty() ? std::nullopt : std::optional(found);
}

// Reads a map's steps from the first on, each of which must take the value before it.
class StepReader {
 public:
  StepReader(const Layer& map, const Node& node)
      : node_(node),
        lines_(map.program->lines()),
        ops_(ProgramOf(node).value_or(Attrs()).Strings("ops")),
        channels_(map.outputs),
        value_(static_cast<int>(std::ranges::find(map.operands, Layer::kNone) - map.operands.begin())) {}

  bool is_done() const { return next_ == ops_.size(); }

  // The constant for each channel of such a step, or no value if the next is none.
  Tensor TakeChannels(std::initializer_list<std::string_view> ops) {
    const Endpoint* const other = OtherInput(ops);
    const Tensor* const constant =
        other != nullptr ? PerChannel(*other, channels_, Shape::kMaxRank) : nullptr;
    return constant != nullptr && Advance() ? *constant : Tensor();
  }

  // If the steps turn out to be none, they are left half read.
  std::optional<Activation> TakeActivation() {
    if (is_done()) return Activation();
    const int x = value_;
    const auto with_loop = [](VectorUnary function) {
      return Activation{Activation::kLoop, 0, FindVectorLoop(function, DType::kFloat)};
    };
    if (Take("Relu")) return Activation{Activation::kRelu};
    if (Take("Relu6")) return Activation{Activation::kRelu6};
    if (Take("Sigmoid")) return with_loop(TakeFactor(x) ? VectorUnary::kSwish : VectorUnary::kSigmoid);
    if (const UnaryLoop loop = lines_[next_].step.unary; loop != nullptr && Take(ops_[next_]))
      return Activation{Activation::kLoop, 0, loop};
    const auto take_sixth = [&] { return TakeScalar({"Mul"}, 1.0F / 6) || TakeScalar({"RealDiv"}, 6); };
    if (!TakeScalar({"AddV2", "Add"}, 3) || !Take("Relu6") ||
        !(take_sixth() ? TakeFactor(x) : TakeFactor(x) && take_sixth()))
      return std::nullopt;
    return with_loop(VectorUnary::kHardSwish);
  }

 private:
  bool Advance() {
    value_ = static_cast<int>(node_.inputs.size() + next_++);
    return true;
  }

  // The next step's other operand, if the step is one of `ops` and takes the value. Only a sum or a product
  // may take it second.
  int Other(std::initializer_list<std::string_view> ops) const {
    if (is_done() || !IsOneOf(ops_[next_], ops)) return RowProgram::kAbsent;
    const RowProgram::Line& line = lines_[next_];
    return line.a == value_                               ? line.b
           : line.b == value_ && ops_[next_] != "RealDiv" ? line.a
                                                          : RowProgram::kAbsent;
  }

  const Endpoint* OtherInput(std::initializer_list<std::string_view> ops) const {
    const int other = Other(ops);
    return other >= 0 && other < std::ssize(node_.inputs) ? &node_.inputs[other] : nullptr;
  }

  bool Take(std::string_view op) { return Other({op}) == value_ && Advance(); }
  bool TakeFactor(int factor) { return Other({"Mul"}) == factor && Advance(); }

  bool TakeScalar(std::initializer_list<std::string_view> ops, float wanted) {
    const Endpoint* const other = OtherInput(ops);
    const Tensor* const constant = other != nullptr ? ConstantValue(*other) : nullptr;
    return constant != nullptr && constant->elements() == 1 && constant->scalar<float>() == wanted &&
           Advance();
  }

  const Node& node_;
  const std::vector<RowProgram::Line>& lines_;
  const std::vector<std::string> ops_;
  const int64_t channels_;
  int value_;
  size_t next_ = 0;
};

}  // namespace

void SimplifyMap(Layer& map, const Node& node) {
  StepReader steps(map, node);
  Layer affine = {.label = map.label, .inputs = map.inputs, .outputs = map.outputs};
  affine.scale = steps.TakeChannels({"Mul"});
  affine.bias = steps.TakeChannels({"AddV2", "Add", "BiasAdd"});
  const std::optional<Activation> activation = steps.TakeActivation();
  // One rounding takes the place of two, which would show where the values are exact.
  if (!activation || !steps.is_done() ||
      (affine.scale.has_value() && !LookTrained(affine.scale.span<float>())))
    return;
  affine.activation = *activation;
  map = std::move(affine);
}

std::optional<NodeLayer> LayerOf(const Editor& editor, Node& node) {
  if (node.inputs.empty() || editor.Type({&node}) != DType::kFloat || editor.traits(node).reads_volatile ||
      !HasChannelsLast(node))
    return std::nullopt;
  if (const std::optional<Attrs> program = ProgramOf(node)) return MapOf(editor, node, *program);
  const int rank = RankOf(editor, node.inputs[0]).value_or(0);
  const int64_t channels = ChannelsOf(editor, node.inputs[0]).value_or(0);
  if (rank < 2 || channels == 0) return std::nullopt;
  std::string_view op = node.op;
  if (op.starts_with("_Runnel")) op.remove_prefix(std::size("_Runnel") - 1);
  Layer layer = {
      .label = Cat("node '", node.name, "' (op ", op, ")"), .inputs = channels, .outputs = channels};
  const bool is_layer = IsOneOf(op, {"MatMul", "BatchMatMulV2", "Conv2D", "DepthwiseConv2dNative"})
                            ? ReadProduct(editor, node, op, rank, layer)
                        : op == "MaxPool" || op == "AvgPool"
                            ? ReadPool(node, rank, layer)
                            : op.starts_with("FusedBatchNorm") && ReadBatchNorm(editor, node, rank, layer);
  return is_layer ? std::optional(NodeLayer{std::move(layer), {0}}) : std::nullopt;
}

}  // namespace runnel
