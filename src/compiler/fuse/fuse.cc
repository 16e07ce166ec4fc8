#include "compiler/fuse/fuse.h"

#include <algorithm>

#include "base/log.h"
#include "compiler/fuse/fusions.h"
#include "compiler/fuse/narrowing.h"
#include "compiler/fuse/packing.h"
#include "compiler/passes/optimizer.h"
#include "kernels/dnn/panel.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

// Patterns look for constant operands, which a loop reads through an Enter.
void BringConstantsIntoLoops(Editor& editor) {
  absl::flat_hash_map<const Node*, Node*> copies;
  editor.Sweep([&](Node& node) {
    Patch patch(editor, node, "bring a constant into a loop");
    std::vector<Endpoint> inputs = node.inputs;
    for (Endpoint& input : inputs) {
      Node* const enter = input.node;
      const Tensor* value = enter->op == "Enter" && enter->attrs.Bool("is_constant")
                                ? ConstantValue(enter->inputs[0])
                                : nullptr;
      if (value == nullptr) continue;
      Node*& copy = copies[enter];
      if (copy == nullptr)
        copy = patch.AddAfter({enter}, "Const", {}, {{"dtype", value->dtype()}, {"value", *value}}).node;
      input = {copy};
    }
    patch.Discarding().Rewire(std::move(inputs), node.controls);
  });
}

// Sizes may count from the end, and a mask leaves an end open.
std::optional<ChannelSlice> StridedChannelSlice(const Editor& editor, const Node& node, int rank,
                                                int64_t channels) {
  const auto begin = editor.Ints(node.inputs[1]);
  const auto end = editor.Ints(node.inputs[2]);
  const auto strides = editor.Ints(node.inputs[3]);
  if (!begin || !end || !strides || begin->empty() || begin->size() > 8 || end->size() != begin->size() ||
      *strides != std::vector<int64_t>(begin->size(), 1) || node.attrs.Int("new_axis_mask") != 0 ||
      node.attrs.Int("shrink_axis_mask") != 0) {
    return std::nullopt;
  }
  const int64_t last = int64_t{1} << (begin->size() - 1);
  const int64_t begin_mask = node.attrs.Int("begin_mask");
  const int64_t end_mask = node.attrs.Int("end_mask");
  const bool keeps_the_rest =
      node.attrs.Int("ellipsis_mask") == 0
          ? std::ssize(*begin) == rank && (begin_mask & end_mask & (last - 1)) == last - 1
          : node.attrs.Int("ellipsis_mask") == 1 && begin->size() == 2;
  const auto place = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + channels : at, 0, channels);
  };
  const int64_t first = (begin_mask & last) != 0 ? 0 : place(begin->back());
  const int64_t count = ((end_mask & last) != 0 ? channels : place(end->back())) - first;
  return keeps_the_rest && count > 0 ? std::optional(ChannelSlice{first, count}) : std::nullopt;
}

}  // namespace

std::optional<int> RankOf(const Editor& editor, Endpoint value) {
  const PartialShape& shape = editor.ShapeOf(value);
  return shape.known_rank ? std::optional(static_cast<int>(shape.dims.size())) : std::nullopt;
}

std::optional<int64_t> ChannelsOf(const Editor& editor, Endpoint value) {
  const std::vector<int64_t>& dims = editor.ShapeOf(value).dims;
  return !dims.empty() && dims.back() >= 0 ? std::optional(dims.back()) : std::nullopt;
}

std::optional<ChannelSlice> ChannelSliceOf(const Editor& editor, const Node& node) {
  if (node.op != "StridedSlice" && node.op != "Slice") return std::nullopt;
  const std::optional<int64_t> channels = ChannelsOf(editor, node.inputs[0]);
  if (!channels) return std::nullopt;
  const std::vector<int64_t>& dims = editor.ShapeOf(node.inputs[0]).dims;
  if (node.op == "StridedSlice")
    return StridedChannelSlice(editor, node, static_cast<int>(dims.size()), *channels);
  const auto begin = editor.Ints(node.inputs[1]);
  const auto sizes = editor.Ints(node.inputs[2]);
  if (!begin || !sizes || begin->size() != dims.size() || sizes->size() != dims.size()) return std::nullopt;
  for (size_t axis = 0; axis + 1 < dims.size(); ++axis) {
    if ((*begin)[axis] != 0 || ((*sizes)[axis] != -1 && ((*sizes)[axis] != dims[axis] || dims[axis] < 0)))
      return std::nullopt;
  }
  const int64_t first = begin->back();
  const int64_t count = sizes->back() == -1 ? *channels - first : sizes->back();
  return first >= 0 && count > 0 && count <= *channels - first ? std::optional(ChannelSlice{first, count})
                                                               : std::nullopt;
}

std::optional<int64_t> ConstantInt(Endpoint value) {
  const Tensor* tensor = ConstantValue(value);
  if (tensor == nullptr || tensor->elements() != 1 || tensor->rank() > 1 ||
      (tensor->dtype() != DType::kInt32 && tensor->dtype() != DType::kInt64)) {
    return std::nullopt;
  }
  return tensor->ToInt();
}

Node* PartFor(const Editor& editor, const Node& reader, int input,
              std::initializer_list<std::string_view> ops, int uses) {
  Node* node = reader.inputs[input].node;
  const bool fits = IsOneOf(node->op, ops) && node->device == reader.device &&
                    editor.DataUses(*node) == uses && editor.ControlUses(*node) == 0 &&
                    !editor.IsTarget(*node);
  return fits ? node : nullptr;
}

PrecisionReport FuseKernels(Graph& graph, std::vector<PartialShape> argument_shapes,
                            const FuseOptions& options) {
  Precision precision = options.precision;
  if (!NativePanelFormat().Has(precision)) {
    LogWarningOnce(
        Cat("this processor has no instructions for ", ToString(precision), ", so products run in float32"));
    precision = Precision::kFloat32;
  }
  const FixedPass fusions[] = {{"recurrences", HoistFromRecurrences},
                               {"loop_constants", BringConstantsIntoLoops},
                               {"half_precision", WidenHalfPrecision},
                               {"strides", MoveStridesEarlier},
                               {"views", SeeThroughViews},
                               {"attention", FuseAttention},
                               {"transposes", AbsorbTransposes},
                               {"gathers", FuseGathers},
                               {"padding", AbsorbPads},
                               {"products", FuseProducts},
                               {"rows", FuseRows},
                               {"layers", precision == Precision::kFloat32 ? FuseLayers : FuseEveryLayer}};
  RunFixedPasses(graph, AllOps(), {.fed_shapes = std::move(argument_shapes), .feeds_are_checked = true},
                 fusions);
  PrecisionReport report = NarrowLayers(graph, precision, options.calibrate);
  PackFilters(graph);
  return report;
}

}  // namespace runnel
