// Converts images between the NCHW and NHWC layouts. Each op that depends on the layout is put between two
// transposes, and the second is pushed through elementwise ops until it cancels the first of the next pair.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;

// What each input is: an image, the sizes of an image, or something else.
struct ImageOp {
  std::string_view op;
  std::string_view inputs;
  bool gives_image = true;
};
constexpr ImageOp kImageOps[] = {{"Conv2D", "i-"},
                                 {"DepthwiseConv2dNative", "i-"},
                                 {"BiasAdd", "i-"},
                                 {"MaxPool", "i"},
                                 {"AvgPool", "i"},
                                 {"FusedBatchNorm", "i----"},
                                 {"FusedBatchNormV2", "i----"},
                                 {"FusedBatchNormV3", "i----"},
                                 {"Conv2DBackpropInput", "s-i"},
                                 {"Conv2DBackpropFilter", "i-i", false},
                                 {"DepthwiseConv2dNativeBackpropInput", "s-i"},
                                 {"DepthwiseConv2dNativeBackpropFilter", "i-i", false},
                                 {"BiasAddGrad", "i", false},
                                 {"MaxPoolGrad", "iii"},
                                 {"AvgPoolGrad", "si"},
                                 {"FusedBatchNormGrad", "ii---"},
                                 {"FusedBatchNormGradV2", "ii---"},
                                 {"FusedBatchNormGradV3", "ii----"}};

class Converter {
 public:
  Converter(Editor& editor, bool to_channels_last)
      : editor_(editor),
        from_(to_channels_last ? "NCHW" : "NHWC"),
        to_(to_channels_last ? "NHWC" : "NCHW"),
        there_(to_channels_last ? Ints{0, 2, 3, 1} : Ints{0, 3, 1, 2}),
        back_(to_channels_last ? Ints{0, 3, 1, 2} : Ints{0, 2, 3, 1}) {}

  void Visit(Node& node) {
    if (!editor_.traits(node).is_pure || node.inputs.empty()) return;
    const auto* image_op = std::ranges::find(kImageOps, node.op, &ImageOp::op);
    if (image_op != std::end(kImageOps)) return ConvertImageOp(node, *image_op);
    if (!has_converted_) return;
    if (editor_.traits(node).op.elementwise) {
      PushThrough(node, node.inputs.size());
    } else if (node.op == "ConcatV2" || node.op == "Pad") {
      PushThrough(node, node.inputs.size() - 1);
    }
  }

 private:
  // What a value was before it was transposed back, if it was.
  std::optional<Endpoint> Converted(const Node& reader, size_t input) const {
    const Node* transpose = editor_.Producer(reader, static_cast<int>(input), {"Transpose"});
    if (transpose == nullptr || editor_.Ints(transpose->inputs[1]) != back_) return std::nullopt;
    return transpose->inputs[0];
  }

  static Endpoint Order(Patch& patch, const Ints& order) {
    return patch.Constant(IntTensor(DType::kInt32, {4}, order));
  }

  // Permutes `values`, which has `width` entries for each axis, to the new layout.
  Ints Reordered(const Ints& values, int64_t width) const {
    Ints result;
    for (const int64_t axis : there_)
      result.insert(result.end(), values.begin() + axis * width, values.begin() + (axis + 1) * width);
    return result;
  }

  bool Suits(const Node& node, const ImageOp& kind) const {
    if (node.attrs.String("data_format") != from_) return false;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const PartialShape& shape = editor_.ShapeOf(node.inputs[index]);
      // A bias is added at any rank. The other ops fail unless it is 4.
      const bool has_four_axes = shape.known_rank ? shape.dims.size() == 4 : !node.op.starts_with("BiasAdd");
      if (editor_.Type(node.inputs[index]) == DType::kInvalid ||
          (kind.inputs[index] == 'i' && !has_four_axes) ||
          (kind.inputs[index] == 's' && shape.dims != Ints{4})) {
        return false;
      }
    }
    return true;
  }

  void ConvertImageOp(Node& node, const ImageOp& kind) {
    if (!Suits(node, kind)) return;
    Attrs attrs = node.attrs;
    attrs.Erase("_output_shapes");
    attrs.Set("data_format", to_);
    for (const std::string_view name : {"strides", "dilations", "ksize", "explicit_paddings"}) {
      if (!attrs.Has(name) || attrs.Ints(name).empty()) continue;
      const int64_t width = name == "explicit_paddings" ? 2 : 1;
      if (std::ssize(attrs.Ints(name)) != 4 * width) return;
      attrs.Set(name, AttrList{.ints = Reordered(attrs.Ints(name), width)});
    }
    Patch patch(editor_, node, "convert the layout");
    std::vector<Endpoint> inputs = node.inputs;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (kind.inputs[index] == '-') continue;
      const std::optional<Endpoint> converted =
          kind.inputs[index] == 'i' ? Converted(node, index) : std::nullopt;
      inputs[index] = converted ? *converted
                                : patch.Add(kind.inputs[index] == 'i' ? "Transpose" : "Gather",
                                            {inputs[index], Order(patch, there_)});
    }
    has_converted_ = true;
    if (!kind.gives_image) return void(patch.Become(node.op, std::move(inputs), std::move(attrs)));
    Node* converted = patch.Add(node.op, std::move(inputs), std::move(attrs)).node;
    if (editor_.OnlyFirstOutputIsRead(node))
      return void(patch.Become("Transpose", {{converted, 0}, Order(patch, back_)}));
    std::vector<Endpoint> outputs{patch.Add("Transpose", {{converted, 0}, Order(patch, back_)})};
    while (outputs.size() < editor_.traits(node).types.outputs.size())
      outputs.push_back({converted, static_cast<int>(outputs.size())});
    patch.Forward(std::move(outputs));
  }

  // The first `images` inputs must be converted already, or be scalars or constants.
  void PushThrough(Node& node, size_t images) {
    bool has_converted_input = false;
    for (size_t index = 0; index < images; ++index) {
      const PartialShape& shape = editor_.ShapeOf(node.inputs[index]);
      const bool broadcasts = editor_.traits(node).op.broadcasts && shape.known_rank;
      const bool is_constant_image = editor_.Value(node.inputs[index]) != nullptr && shape.dims.size() == 4;
      if (Converted(node, index)) {
        has_converted_input = true;
      } else if (!is_constant_image && !(broadcasts && shape.dims.empty())) {
        return;
      }
    }
    if (!has_converted_input) return;
    Patch patch(editor_, node, "push a transpose on");
    std::vector<Endpoint> inputs = node.inputs;
    if (images < inputs.size()) {
      const std::optional<Tensor> axes = ReorderedAxes(node);
      if (!axes) return;
      inputs.back() = patch.Constant(*axes);
    }
    for (size_t index = 0; index < images; ++index) {
      if (const std::optional<Endpoint> converted = Converted(node, index)) {
        inputs[index] = *converted;
      } else if (!editor_.ShapeOf(inputs[index]).dims.empty()) {
        inputs[index] = patch.Add("Transpose", {inputs[index], Order(patch, there_)});
      }
    }
    Attrs attrs = node.attrs;
    attrs.Erase("_output_shapes");
    patch.Become("Transpose", {patch.Add(node.op, std::move(inputs), std::move(attrs)), Order(patch, back_)});
  }

  // The axis of a ConcatV2, or the paddings of a Pad, in the new layout.
  std::optional<Tensor> ReorderedAxes(const Node& node) const {
    const std::optional<Ints> values = editor_.Ints(node.inputs.back());
    const DType dtype = editor_.Type(node.inputs.back());
    if (!values) return std::nullopt;
    if (node.op == "Pad") {
      return editor_.ShapeOf(node.inputs.back()).dims == Ints{4, 2}
                 ? std::optional(IntTensor(dtype, {4, 2}, Reordered(*values, 2)))
                 : std::nullopt;
    }
    if (values->size() != 1 || values->at(0) < -4 || values->at(0) >= 4) return std::nullopt;
    return IntTensor(dtype, {}, {back_[(values->at(0) + 4) % 4]});
  }

  Editor& editor_;
  const std::string from_;
  const std::string to_;
  const Ints there_;
  const Ints back_;
  bool has_converted_ = false;
};

}  // namespace

void ConvertLayout(Editor& editor, const PassOptions& options) {
  using enum RewriteConfig::Layout;
  // Runnel's kernels work with the channels last, and would each transpose for themselves.
  const auto layout =
      options.run.config.layout == kKeep && options.run.runs_here ? kChannelsLast : options.run.config.layout;
  if (layout == kKeep) return;
  Converter converter(editor, layout == kChannelsLast);
  editor.Sweep([&](Node& node) { converter.Visit(node); });
}

}  // namespace runnel
