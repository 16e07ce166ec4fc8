#include <algorithm>

#include "graph/shapes/rule.h"
#include "ops/shapes/rules.h"

namespace runnel::shapes {
namespace {

using Elements = std::vector<std::optional<int64_t>>;

int64_t AxisOf(const Sizes& sizes, int64_t axis) { return NormalizeAxis(axis, std::ssize(sizes)); }

Sizes With(Sizes sizes, int64_t axis, int64_t size) {
  sizes[AxisOf(sizes, axis)] = size;
  return sizes;
}

Sizes WithNewAxis(Sizes sizes, int64_t axis, int64_t size) {
  sizes.insert(sizes.begin() + NormalizeAxis(axis, std::ssize(sizes) + 1), size);
  return sizes;
}

Elements KnownSizes(const Sizes& sizes) {
  Elements elements;
  for (const int64_t size : sizes) elements.push_back(size != kUnknown ? std::optional(size) : std::nullopt);
  return elements;
}

// Gives the output the elements of the inputs from `first` to `end`, if it is a short vector.
void JoinElements(ShapeContext& c, int first, int end) {
  constexpr int64_t kMostElements = 64;
  const Sizes& shape = c.outputs[0].shape.dims;
  if (shape.size() != 1 || shape[0] < 0 || shape[0] > kMostElements) return;
  Elements joined;
  for (int index = first; index < end; ++index) {
    const Elements part = c.input(index).elements.value_or(Elements(Product(c.Dims(index))));
    joined.insert(joined.end(), part.begin(), part.end());
  }
  c.outputs[0].elements = joined;
}

// The size that a Reshape's -1 stands for: the product of `whole` over that of `known`. A symbol may be 0, so
// symbols cancel only when that leaves a number.
int64_t Quotient(Sizes whole, Sizes known) {
  const size_t cancelled = std::erase_if(known, [&](int64_t size) {
    const auto match = std::find(whole.begin(), whole.end(), size);
    if (!IsSymbol(size) || match == whole.end()) return false;
    whole.erase(match);
    return true;
  });
  const auto symbol = std::find_if(whole.begin(), whole.end(), IsSymbol);
  if (symbol == whole.end()) return Over(Product(whole), Product(known));
  const int64_t size = std::exchange(*symbol, 1);
  return cancelled == 0 && Product(whole) > 0 && Product(whole) == Product(known) ? size : kUnknown;
}

struct Run {
  int64_t first = 0;
  int64_t count = kUnknown;
};

// As Python slices a list. An end with no value is open.
Run Sliced(int64_t size, std::optional<int64_t> begin, std::optional<int64_t> end, int64_t stride) {
  Require(stride != 0 && stride != INT64_MIN, "bad stride");
  const int64_t low = stride > 0 ? 0 : -1;
  const auto place = [&](int64_t at) { return std::clamp(at < 0 ? at + size : at, low, size + low); };
  const int64_t first = begin ? place(*begin) : stride > 0 ? 0 : size - 1;
  const int64_t span = ((end ? place(*end) : stride > 0 ? size : -1) - first) * (stride > 0 ? 1 : -1);
  return {first, span > 0 ? (span - 1) / std::abs(stride) + 1 : 0};
}

// The shape of an input, or of the variable that it is the handle of.
const PartialShape& ValueShape(const ShapeContext& c, int index) {
  return c.signature.inputs[0].type == DType::kResource ? c.input(index).contents : c.input(index).shape;
}

}  // namespace

void ShapeOf(ShapeContext& c) {
  for (int index = 0; index < std::ssize(c.outputs); ++index) {
    const PartialShape& shape = ValueShape(c, index);
    c.Set(index, {shape.known_rank ? std::ssize(shape.dims) : kUnknown});
    if (shape.known_rank) c.outputs[index].elements = KnownSizes(shape.dims);
  }
}

void CountOf(ShapeContext& c) {
  c.Set(0, {});
  c.outputs[0].elements = KnownSizes({c.node.op == "Rank" ? std::ssize(c.Dims(0)) : Product(c.Dims(0))});
}

void Reshape(ShapeContext& c) {
  ApplyFormula("{*b} {}", c);
  if (!c.input(1).elements || !c.input(0).shape.known_rank) return;
  const Elements& wanted = *c.input(1).elements;
  const auto open = std::find(wanted.begin(), wanted.end(), -1) - wanted.begin();
  if (open == std::ssize(wanted)) return;
  c.Set(0, With(c.Spelled(1), open, Quotient(c.Dims(0), With(c.Spelled(1), open, 1))));
}

void Squeeze(ShapeContext& c) {
  const Sizes input = c.Dims(0);
  Sizes axes = c.attrs().Ints("squeeze_dims");
  for (int64_t& axis : axes) axis = AxisOf(input, axis);
  Sizes output;
  for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
    if (axes.empty() && input[axis] < 0) throw NotKnown();
    if (axes.empty() ? input[axis] != 1 : std::count(axes.begin(), axes.end(), axis) == 0)
      output.push_back(input[axis]);
  }
  c.Set(0, output);
}

void Concat(ShapeContext& c) {
  const int first = c.node.op == "ConcatV2" ? 0 : 1;
  const int end = first + c.attrs().Int("N");
  ApplyFormula(first == 0 ? "{?a}" : "{?b} {}", c);
  Sizes output = c.Dims(first);
  const int64_t axis = AxisOf(output, c.Int(first == 0 ? -1 : 0));
  for (int index = first + 1; index < end; ++index) {
    const Sizes part = c.Dims(index);
    for (int64_t at = 0; at < std::ssize(output); ++at) {
      output[at] = at != axis        ? std::max(output[at], part.at(at))
                   : part.at(at) < 0 ? kUnknown
                                     : Plus(output[at], part[at]);
    }
  }
  c.Set(0, output);
  JoinElements(c, first, end);
}

void Pack(ShapeContext& c) {
  c.Set(0, WithNewAxis(c.Dims(0), c.attrs().Int("axis"), std::ssize(c.inputs)));
  JoinElements(c, 0, std::ssize(c.inputs));
}

void Unpack(ShapeContext& c) {
  const int64_t axis = AxisOf(c.Dims(0), c.attrs().Int("axis"));
  for (int index = 0; index < std::ssize(c.outputs); ++index) {
    c.Set(index, Part(c.Dims(0), 0, axis) + Part(c.Dims(0), axis + 1));
    if (c.input(0).elements && c.Dims(0).size() == 1)
      c.outputs[index].elements = {c.input(0).elements->at(index)};
  }
}

void Split(ShapeContext& c) {
  ApplyFormula("{?b}", c);
  const Sizes whole = c.Dims(1);
  const Sizes part = With(whole, c.Int(0), Over(whole[AxisOf(whole, c.Int(0))], std::ssize(c.outputs)));
  for (int index = 0; index < std::ssize(c.outputs); ++index) c.Set(index, part);
}

void SplitV(ShapeContext& c) {
  ApplyFormula("{?a}", c);
  const Sizes whole = c.Dims(0);
  const Sizes sizes = c.Ints(1);
  int64_t rest = whole[AxisOf(whole, c.Int(2))];
  for (const int64_t size : sizes) rest = Plus(rest, -std::max<int64_t>(size, 0));
  for (int index = 0; index < std::ssize(c.outputs); ++index) {
    c.Set(index, With(whole, c.Int(2), sizes.at(index) >= 0 ? sizes[index] : rest));
  }
}

void Transpose(ShapeContext& c) {
  ApplyFormula("{?a}", c);
  const Sizes input = c.Dims(0);
  Sizes output;
  for (const int64_t axis : c.Ints(1)) output.push_back(input[AxisOf(input, axis)]);
  c.Set(0, output);
}

void Tile(ShapeContext& c) {
  Sizes output = c.Dims(0);
  const Sizes multiples = c.Spelled(1);
  for (size_t axis = 0; axis < output.size(); ++axis) output[axis] = Times(output[axis], multiples.at(axis));
  c.Set(0, output);
}

void Pad(ShapeContext& c) {
  ApplyFormula("{?a}", c);
  Sizes output = c.Dims(0);
  const Sizes paddings = c.Ints(1);
  const int64_t sign = c.node.op == "MirrorPadGrad" ? -1 : 1;
  for (size_t axis = 0; axis < output.size(); ++axis) {
    output[axis] = Plus(output[axis], sign * (paddings.at(2 * axis) + paddings.at(2 * axis + 1)));
  }
  c.Set(0, output);
}

void Slice(ShapeContext& c) {
  ApplyFormula("{*c}", c);
  Sizes output = c.Ints(2);
  for (size_t axis = 0; axis < output.size(); ++axis) {
    if (output[axis] < 0) output[axis] = Plus(c.Dims(0).at(axis), -c.Ints(1).at(axis));
  }
  c.Set(0, output);
}

void StridedSlice(ShapeContext& c) {
  const Sizes input = c.Dims(0);
  const int64_t entries = std::ssize(c.Spelled(3));
  const auto is_set = [&](const char* mask, int64_t entry) {
    return entry < 64 && (c.attrs().Int(mask) >> entry & 1) != 0;
  };
  const auto element = [&](int index, int64_t entry) {
    const auto value = c.input(index).elements ? c.input(index).elements->at(entry) : std::nullopt;
    return index > 0 && value && IsSymbol(*value) ? std::nullopt : value;
  };
  Sizes output;
  size_t axis = 0;
  Run run;
  for (int64_t entry = 0; entry < entries; ++entry) {
    if (is_set("ellipsis_mask", entry)) {
      size_t later = 0;
      for (int64_t next = entry + 1; next < entries; ++next) later += is_set("new_axis_mask", next) ? 0 : 1;
      while (axis + later < input.size()) output.push_back(input[axis++]);
    } else if (is_set("new_axis_mask", entry)) {
      output.push_back(1);
    } else {
      const int64_t size = input.at(axis++);
      const bool shrinks = is_set("shrink_axis_mask", entry);
      const bool has_begin = shrinks || !is_set("begin_mask", entry);
      const bool has_end = !shrinks && !is_set("end_mask", entry);
      const auto begin = has_begin ? element(1, entry) : std::nullopt;
      const auto end = has_end ? element(2, entry) : std::nullopt;
      const bool is_known =
          size >= 0 && element(3, entry) && has_begin == begin.has_value() && has_end == end.has_value();
      run = is_known ? Sliced(size, begin, end, shrinks ? 1 : *element(3, entry)) : Run();
      const bool is_whole = !has_end && (!has_begin || begin == 0) && element(3, entry) == 1;
      if (!shrinks) output.push_back(is_whole ? size : run.count);
    }
  }
  c.Set(0, output + Part(input, axis));
  if (!c.input(0).elements || input.size() != 1 || entries != 1 || run.count < 0) return;
  Elements picked(Product(output));
  for (int64_t index = 0; index < std::ssize(picked); ++index)
    picked[index] = element(0, run.first + index * c.Int(3));
  c.outputs[0].elements = picked;
}

void Gather(ShapeContext& c) {
  const Sizes params = DimsOf(ValueShape(c, 0));
  const Sizes indices = c.Dims(1);
  int64_t batch = c.attrs().Int("batch_dims");
  if (batch < 0) batch += std::ssize(indices);
  const int64_t axis = c.inputs.size() > 2 ? AxisOf(params, c.Int(2)) : batch;
  c.Set(0, Part(params, 0, axis) + Part(indices, batch) + Part(params, axis + 1));
  if (!c.input(0).elements || params.size() != 1 || indices.size() > 1 || batch != 0) return;
  Elements picked;
  for (const int64_t index : c.Ints(1)) picked.push_back(c.input(0).elements->at(index));
  c.outputs[0].elements = picked;
}

void GatherNd(ShapeContext& c) {
  const Sizes params = DimsOf(ValueShape(c, 0));
  const int64_t depth = Part(c.Dims(1), -1).at(0);
  if (depth >= 0) c.Set(0, Part(c.Dims(1), 0, -1) + Part(params, depth));
}

void Bitcast(ShapeContext& c) {
  const auto from = static_cast<int64_t>(PlainSize(c.attrs().Type("T")));
  const auto to = static_cast<int64_t>(PlainSize(c.attrs().Type("type")));
  c.Set(0, from == to ? c.Dims(0) : from > to ? c.Dims(0) + Sizes{Over(from, to)} : Part(c.Dims(0), 0, -1));
}

void MoveBlocks(ShapeContext& c) {
  const bool is_nd = c.node.op.ends_with("ND");
  const bool to_batch = c.node.op.starts_with("Space");
  ApplyFormula("{?a}", c);
  const Sizes block = is_nd ? c.Ints(1) : Sizes(2, c.attrs().Int("block_size"));
  const Sizes margins = c.Ints(-1);
  Sizes output = c.Dims(0);
  output.at(0) = to_batch ? Times(output[0], Product(block)) : Over(output[0], Product(block));
  for (size_t axis = 0; axis < block.size(); ++axis) {
    const int64_t margin = margins.at(2 * axis) + margins.at(2 * axis + 1);
    int64_t& size = output.at(axis + 1);
    size = to_batch ? Over(Plus(size, margin), block[axis]) : Plus(Times(size, block[axis]), -margin);
  }
  c.Set(0, output);
}

void MoveDepth(ShapeContext& c) {
  const int64_t block = c.attrs().Int("block_size");
  const bool to_depth = c.node.op == "SpaceToDepth";
  const int channels = c.attrs().String("data_format") == "NHWC" ? 3 : 1;
  Sizes output = c.Dims(0);
  for (int axis = 1; axis < 4; ++axis) {
    const int64_t factor = axis == channels ? Times(block, block) : block;
    output.at(axis) =
        (axis == channels) == to_depth ? Times(output.at(axis), factor) : Over(output.at(axis), factor);
  }
  c.Set(0, output);
}

void MatrixDiagPart(ShapeContext& c) {
  const Sizes input = c.Dims(0);
  const Sizes band = c.inputs.size() > 1 ? c.Ints(1) : Sizes{0};
  const Sizes matrix = Part(input, -2);
  const int64_t length = Shorter(Plus(matrix.at(0), std::min<int64_t>(band.back(), 0)),
                                 Plus(matrix.at(1), -std::max<int64_t>(band.at(0), 0)));
  c.Set(0, Part(input, 0, -2) +
               (band[0] == band.back() ? Sizes{length} : Sizes{band.back() - band[0] + 1, length}));
}

void MatrixDiag(ShapeContext& c) {
  const Sizes band = c.Ints(1);
  const Sizes batch = Part(c.Dims(0), 0, band.at(0) == band.back() ? -1 : -2);
  c.Set(0, batch + Sizes{kUnknown, kUnknown});
  const int64_t length = Part(c.Dims(0), -1).at(0);
  const int64_t rows = Plus(length, -std::min<int64_t>(band.back(), 0));
  const int64_t columns = Plus(length, std::max<int64_t>(band[0], 0));
  if (c.Int(2) < 0 && c.Int(3) < 0) return c.Set(0, batch + Sizes(2, std::max(rows, columns)));
  c.Set(0, batch + Sizes{c.Int(2) < 0 ? rows : c.Int(2), c.Int(3) < 0 ? columns : c.Int(3)});
}

void DynamicStitch(ShapeContext& c) {
  const int count = c.attrs().Int("N");
  const Sizes row = Part(c.Dims(count), std::ssize(c.Dims(0)));
  c.Set(0, Sizes{kUnknown} + row);
  int64_t rows = 0;
  for (int index = 0; index < count; ++index) {
    for (const int64_t position : c.Ints(index)) rows = std::max(rows, position + 1);
  }
  c.Set(0, Sizes{rows} + row);
}

void ExpandDims(ShapeContext& c) { c.Set(0, WithNewAxis(c.Dims(0), c.Int(1), 1)); }

void OneHot(ShapeContext& c) { c.Set(0, WithNewAxis(c.Dims(0), c.attrs().Int("axis"), c.Spelled(1).at(0))); }

void DiagPart(ShapeContext& c) { c.Set(0, Part(c.Dims(0), 0, std::ssize(c.Dims(0)) / 2)); }

void DynamicPartition(ShapeContext& c) {
  for (TensorFacts& part : c.outputs)
    part.shape = PartialShape(Sizes{kUnknown} + Part(c.Dims(0), std::ssize(c.Dims(1))));
}

void BroadcastArgs(ShapeContext& c) { c.Set(0, {std::ssize(Broadcast(c.Spelled(0), c.Spelled(1)))}); }

}  // namespace runnel::shapes
