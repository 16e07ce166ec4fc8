// Frameworks wrap a product in reshapes to suit TensorFlow's ops. Without those, the product stands next to
// its padding, its bias and its neighbours, where the other fusions find it.

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "compiler/channel_affine.h"
#include "compiler/fuse/fusions.h"
#include "ops/nn/image_attrs.h"

namespace runnel {
namespace {

using Sizes = std::vector<int64_t>;

const Tensor* FloatMatrix(Endpoint value) {
  const Tensor* const matrix = ConstantValue(value);
  return matrix != nullptr && matrix->dtype() == DType::kFloat && matrix->rank() == 2 ? matrix : nullptr;
}

// Reshape(MatMul(Reshape(x), weights)), as tensordot spells a dense layer.
bool SeeTensordot(Editor& editor, Node& outer) {
  const Node* const product = editor.SoleProducer(outer, 0, {"MatMul"});
  const Node* const inner = product != nullptr ? editor.Producer(*product, 0, {"Reshape"}) : nullptr;
  const Tensor* const weights = inner != nullptr ? FloatMatrix(product->inputs[1]) : nullptr;
  if (weights == nullptr || weights->elements() == 0 || product->attrs.Bool("transpose_a")) return false;
  const bool is_transposed = product->attrs.Bool("transpose_b");
  PartialShape shape = editor.ShapeOf(inner->inputs[0]);
  if (shape.dims.size() < 2 || shape.dims.back() != weights->dim(is_transposed ? 1 : 0)) return false;
  shape.dims.back() = weights->dim(is_transposed ? 0 : 1);
  return SameShape(shape, editor.ShapeOf({&outer})) &&
         Patch(editor, outer, "multiply without reshaping")
             .Become("BatchMatMulV2", {inner->inputs[0], product->inputs[1]}, {{"adj_y", is_transposed}});
}

// `x`, with its axes from `kept` on replaced by `last`.
Endpoint WithLastAxes(const Editor& editor, Patch& patch, Endpoint x, size_t kept, const Sizes& last) {
  Sizes sizes = editor.ShapeOf(x).dims;
  sizes.resize(kept);
  for (int64_t& size : sizes) size = std::max<int64_t>(size, -1);
  const auto list = [&](const Sizes& values) { return patch.Constant(Tensor::Vector(values)); };
  if (std::ranges::count_if(sizes, [](int64_t size) { return size <= 0; }) <= 1) {
    sizes.insert(sizes.end(), last.begin(), last.end());
    return list(sizes);
  }
  const Endpoint own = patch.Add("Shape", {x}, {{"out_type", DType::kInt64}});
  const Endpoint leading = patch.Add("Slice", {own, list({0}), list({static_cast<int64_t>(kept)})});
  return patch.Add("ConcatV2", {leading, list(last), patch.Constant(Tensor::Scalar(int32_t{0}))});
}

// An Einsum such as abc,cde->abde or abcd,cde->abe is a dense layer between two reshapes.
bool SeeEinsumDense(Editor& editor, Node& node) {
  const Tensor* const weights = node.inputs.size() == 2 ? ConstantValue(node.inputs[1]) : nullptr;
  if (weights == nullptr || weights->dtype() != DType::kFloat || weights->elements() == 0) return false;
  const std::vector<std::string> words =
      absl::StrSplit(node.attrs.String("equation"), absl::ByAnyChar(",->"), absl::SkipEmpty());
  const Sizes dims = editor.ShapeOf(node.inputs[0]).dims;
  if (words.size() != 3 || std::ssize(words[1]) != weights->rank()) return false;
  const size_t shared = words[1].find_first_not_of(words[0]);
  if (shared == 0 || shared == std::string::npos || shared >= dims.size() ||
      !words[0].ends_with(words[1].substr(0, shared)))
    return false;
  const std::string rows = words[0].substr(0, words[0].size() - shared);
  const std::string labels = Cat(rows == "..." ? "" : rows, words[1]);
  const size_t kept = dims.size() - shared;
  const auto is_unique = [&](char label) {
    return absl::ascii_isalpha(label) && std::ranges::count(labels, label) == 1;
  };
  const Shape depth = weights->shape().Sub(0, static_cast<int>(shared));
  if (words[2] != Cat(rows, words[1].substr(shared)) || (rows != "..." && rows.size() != kept) ||
      !std::ranges::all_of(labels, is_unique) || !std::ranges::equal(std::span(dims).last(shared), depth)) {
    return false;
  }
  Patch patch(editor, node, "multiply by a matrix");
  Endpoint x = node.inputs[0];
  if (shared > 1) x = patch.Add("Reshape", {x, WithLastAxes(editor, patch, x, kept, {depth.elements()})});
  const Shape columns = weights->shape().Sub(depth.rank(), weights->rank());
  const Endpoint matrix = patch.Constant(weights->Reshaped({depth.elements(), columns.elements()}));
  if (columns.rank() == 1) return patch.Become("BatchMatMulV2", {x, matrix});
  return patch.Become("Reshape",
                      {patch.Add("BatchMatMulV2", {x, matrix}),
                       WithLastAxes(editor, patch, node.inputs[0], kept, {columns.begin(), columns.end()})});
}

// Reshape(product) + bias, where the reshape parts the product's columns into heads.
bool SeeBias(Editor& editor, Node& sum) {
  const Node* const reshape = editor.SoleProducer(sum, 0, {"Reshape"});
  const Tensor* const bias = ConstantValue(sum.inputs[1]);
  if (reshape == nullptr || bias == nullptr || bias->dtype() != DType::kFloat || bias->elements() == 0 ||
      editor.SoleProducer(*reshape, 0, {"MatMul", "BatchMatMulV2"}) == nullptr ||
      ChannelsOf(editor, reshape->inputs[0]) != bias->elements()) {
    return false;
  }
  const Sizes& dims = editor.ShapeOf(sum.inputs[0]).dims;
  const std::span<const int64_t> own(
      std::ranges::find_if(bias->shape(), [](int64_t size) { return size != 1; }), bias->shape().end());
  if (bias->rank() > std::ssize(dims) || !std::ranges::equal(own, std::span(dims).last(own.size())))
    return false;
  Patch patch(editor, sum, "add a bias before a reshape");
  const Endpoint flat = patch.Constant(bias->Reshaped({bias->elements()}));
  return patch.Become("Reshape", {patch.Add("BiasAdd", {reshape->inputs[0], flat}), reshape->inputs[1]});
}

Node* ConvolutionFor(const Editor& editor, const Node& reader) {
  Node* const node = PartFor(editor, reader, 0, {"Conv2D", "DepthwiseConv2dNative"});
  const bool fits = node != nullptr && node->attrs.Type("T") == DType::kFloat && HasChannelsLast(*node) &&
                    node->attrs.Ints("strides").size() == 4 && node->attrs.String("padding") != "EXPLICIT";
  return fits ? node : nullptr;
}

// Squeeze(Conv2D(ExpandDims(x))), with one convolution or the two of a separable one.
bool SeeSequence(Editor& editor, Node& squeeze) {
  const Sizes& axes = squeeze.attrs.Ints("squeeze_dims");
  if (axes != Sizes{1} && axes != Sizes{-3}) return false;
  std::vector<Node*> parts;
  for (Node* node = ConvolutionFor(editor, squeeze); node != nullptr && parts.size() < 2;
       node = ConvolutionFor(editor, *node)) {
    const Sizes& filter = editor.ShapeOf(node->inputs[1]).dims;
    if (filter.empty() || filter[0] != 1 || node->attrs.Has(kAlongSequence)) return false;
    parts.push_back(node);
  }
  const Node* const expand = parts.empty() ? nullptr : editor.Producer(*parts.back(), 0, {"ExpandDims"});
  if (expand == nullptr || RankOf(editor, expand->inputs[0]) != 3 ||
      (ConstantInt(expand->inputs[1]) != 1 && ConstantInt(expand->inputs[1]) != -3)) {
    return false;
  }
  const auto attrs_of = [](const Node* node) {
    Attrs attrs = node->attrs;
    attrs.Set(kAlongSequence, true);
    return attrs;
  };
  Patch patch(editor, squeeze, "convolve along a sequence");
  Endpoint x = expand->inputs[0];
  if (parts.size() == 2) x = patch.Add(parts[1]->op, {x, parts[1]->inputs[1]}, attrs_of(parts[1]));
  return patch.Named(parts[0]->name).Fuse(parts, parts[0]->op, {x, parts[0]->inputs[1]}, attrs_of(parts[0]));
}

// BatchToSpaceND(Conv2D(SpaceToBatchND(x))) is a dilated convolution.
bool SeeDilation(Editor& editor, Node& join) {
  Node* const convolution = ConvolutionFor(editor, join);
  const Node* const part =
      convolution != nullptr ? editor.Producer(*convolution, 0, {"SpaceToBatchND"}) : nullptr;
  if (part == nullptr) return false;
  const size_t axes = convolution->attrs.Has(kAlongSequence) ? 1 : 2;
  const Sizes block = editor.Ints(part->inputs[1]).value_or(Sizes());
  const Sizes paddings = editor.Ints(part->inputs[2]).value_or(Sizes());
  const Sizes crops = editor.Ints(join.inputs[2]).value_or(Sizes());
  Attrs attrs = convolution->attrs;
  Sizes dilations(4, 1);
  if (block.size() != axes || editor.Ints(join.inputs[1]) != block || paddings.size() != 2 * axes ||
      crops.size() != 2 * axes || attrs.Ints("strides") != dilations ||
      attrs.Ints("dilations") != dilations || attrs.String("padding") != "VALID") {
    return false;
  }
  const Sizes& dims = editor.ShapeOf(part->inputs[0]).dims;
  Sizes margins(8);
  for (size_t side = 0; side < 2 * axes; ++side) {
    const size_t axis = side / 2;
    // The sizes must be known to divide, or SpaceToBatchND might have refused them.
    if (crops[side] < 0 || paddings[side] < crops[side] || paddings[side] > INT32_MAX || block[axis] < 1 ||
        block[axis] > INT32_MAX || dims.size() != axes + 2 || dims[axis + 1] < 0 ||
        (dims[axis + 1] + paddings[2 * axis] + paddings[2 * axis + 1]) % block[axis] != 0) {
      return false;
    }
    margins[6 - 2 * axes + side] = paddings[side] - crops[side];
    dilations[3 - axes + axis] = block[axis];
  }
  attrs.Set("dilations", AttrList{.ints = dilations});
  attrs.Set("padding", std::string("EXPLICIT"));
  attrs.Set("explicit_paddings", AttrList{.ints = margins});
  return Patch(editor, join, "dilate a convolution")
      .Named(convolution->name)
      .Fuse(std::array{convolution}, convolution->op, {part->inputs[0], convolution->inputs[1]},
            std::move(attrs));
}

// Keras spreads a mask over the scores by an "and" with all true, which the selection does by itself.
bool SeeMask(Editor& editor, Node& select) {
  const Node* const both = editor.Producer(select, 0, {"LogicalAnd"});
  for (int side = 0; both != nullptr && side < 2; ++side) {
    const Endpoint ones = both->inputs[side];
    const Tensor* const value = ConstantValue(ones.node->op == "Fill" ? ones.node->inputs[1] : ones);
    if (value == nullptr || std::ranges::count(value->span<bool>(), false) > 0 ||
        !BroadcastsInto(editor.ShapeOf(ones), editor.ShapeOf(select.inputs[1]))) {
      continue;
    }
    return Patch(editor, select, "select by a smaller mask")
        .Become("SelectV2", {both->inputs[1 - side], select.inputs[1], select.inputs[2]});
  }
  return false;
}

}  // namespace

void SeeThroughViews(Editor& editor) {
  editor.Sweep([&](Node& node) {
    if (node.op == "Reshape") {
      SeeTensordot(editor, node);
    } else if (node.op == "Einsum") {
      SeeEinsumDense(editor, node);
    } else if (node.op == "AddV2" || node.op == "Add") {
      SeeBias(editor, node);
    } else if (node.op == "Squeeze") {
      SeeSequence(editor, node);
    } else if (node.op == "BatchToSpaceND") {
      SeeDilation(editor, node);
    } else {
      while (node.op == "SelectV2" && SeeMask(editor, node)) {
      }
    }
  });
}

}  // namespace runnel
