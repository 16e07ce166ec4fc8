#include <algorithm>

#include "gpu/lowering/context.h"
#include "ops/array/slice.h"

namespace runnel::cuda {
namespace {

void Forward(const Lowering& c) {
  for (int port = 0; port < c.InputCount(); ++port) c.Set(c.In(port), port);
}

// The shape rules, which give the sizes, take any negative number for "the rest".
void RequireSizes(const Lowering& c, int input) {
  Require(c.Known(input).rank() == 1 &&
              std::ranges::all_of(c.Ints(input), [](int64_t size) { return size >= -1; }),
          "its input ", input, " is no list of sizes");
}

void Reshape(const Lowering& c) {
  if (c.node.op == "Reshape") RequireSizes(c, 1);
  c.Set(c.Reshape(c.In(0), c.OutSizes()));
}

void BroadcastTo(const Lowering& c) {
  RequireSizes(c, 1);
  c.Set(c.Broadcast(c.In(0), c.Ints(1)));
}

void ExpandDims(const Lowering& c) {
  Shape shape = c.InShape(0);
  shape.Insert(NormalizeAxis(c.Known(1).ToInt(), shape.rank() + 1), 1);
  c.Set(c.Reshape(c.In(0), SizesOf(shape)));
}

void Transpose(const Lowering& c) {
  const Dims order = c.Ints(1);
  Require(c.Known(1).rank() == 1 && std::ranges::is_permutation(order, AxesUpTo(c.InShape(0).rank())), order,
          " is no order of its axes");
  c.Set(c.In(0).Permuted(order));
}

void Reverse(const Lowering& c) {
  View view = c.In(0);
  std::vector<bool> is_reversed(view.rank());
  Require(c.Known(1).rank() == 1, "its axes must be a vector");
  for (const int64_t given : c.Ints(1)) {
    const int axis = NormalizeAxis(given, view.rank());
    Require(!is_reversed[axis], "it names an axis twice");
    is_reversed[axis] = true;
    view = view.Sliced(axis, view.sizes[axis] - 1, view.sizes[axis], -1);
  }
  c.Set(view);
}

View Within(const View& view, int axis, int64_t first, int64_t count) {
  Require(first >= 0 && first <= view.sizes[axis] - count, "it reaches outside ", view.sizes);
  return view.Sliced(axis, first, count);
}

void Slice(const Lowering& c) {
  View view = c.In(0);
  const Dims sizes = c.OutSizes();
  RequireSizes(c, 2);
  const Shape vector{view.rank()};
  Require(c.Known(1).shape() == vector && c.Known(2).shape() == vector, "it needs a bound for each axis");
  for (int axis = 0; axis < view.rank(); ++axis) view = Within(view, axis, c.Ints(1)[axis], sizes.at(axis));
  c.Set(view);
}

void StridedSlice(const Lowering& c) {
  const Region region = StridedSliceMasks(c.attrs).Resolve(c.InShape(0), c.Known(1), c.Known(2), c.Known(3));
  const View whole = c.In(0).IsDense() ? c.In(0) : c.Dense(c.In(0));
  c.Set({whole.buffer,
         whole.offset + region.layout.offset,
         SizesOf(region.shape),
         {region.layout.strides.begin(), region.layout.strides.end()}});
}

void Split(const Lowering& c) {
  const bool unpacks = c.node.op == "Unpack";
  const View whole = c.In(c.node.op == "Split" ? 1 : 0);
  const int axis = unpacks ? NormalizeAxis(c.attrs.Int("axis"), whole.rank())
                           : c.Axis(c.node.op == "Split" ? 0 : 2, whole.rank());
  if (c.node.op == "SplitV") RequireSizes(c, 1);
  int64_t first = 0;
  for (int port = 0; port < c.OutputCount(); ++port) {
    const int64_t count = unpacks ? 1 : c.OutSizes(port).at(axis);
    c.Set(c.Reshape(Within(whole, axis, first, count), c.OutSizes(port)), port);
    first += count;
  }
  Require(first == whole.sizes[axis], "its parts do not add up to ", whole.sizes);
}

void Concat(const Lowering& c) {
  const bool packs = c.node.op == "Pack";
  const Dims sizes = c.OutSizes();
  const int rank = static_cast<int>(sizes.size());
  const int axis_input = packs ? -1 : c.node.op == "Concat" ? 0 : c.InputCount() - 1;
  const int axis = packs ? NormalizeAxis(c.attrs.Int("axis"), rank) : c.Axis(axis_input, rank);
  std::vector<View> parts;
  for (int index = 0; index < c.InputCount(); ++index) {
    if (index == axis_input) continue;
    View& part = parts.emplace_back(c.In(index));
    Require(part.rank() == rank - (packs ? 1 : 0), "its inputs' ranks differ");
    if (packs) part.sizes.insert(part.sizes.begin() + axis, 1);
    if (packs) part.strides.insert(part.strides.begin() + axis, 0);
  }
  const View out = c.New(sizes, parts[0].MemoryOrder());
  for (int64_t first = 0; const View& part : parts) {
    const View place = Within(out, axis, first, part.sizes[axis]);
    Require(place.sizes == part.sizes, "its inputs' shapes differ");
    c.Copy(part, place);
    first += part.sizes[axis];
  }
  c.Set(out);
}

void Tile(const Lowering& c) {
  const View x = c.In(0);
  const Dims counts = c.Ints(1);
  Require(c.Known(1).shape() == Shape{x.rank()}, "it needs a multiple for each axis");
  View repeated{x.buffer, x.offset};
  for (int axis = 0; axis < x.rank(); ++axis) {
    repeated.sizes.insert(repeated.sizes.end(), {counts[axis], x.sizes[axis]});
    repeated.strides.insert(repeated.strides.end(), {0, x.strides[axis]});
  }
  c.Set(c.Reshape(repeated, c.OutSizes()));
}

// Each axis in turn has its two margins filled, and cut off.
void Pad(const Lowering& c) {
  const View x = c.In(0);
  const Dims amounts = c.Ints(1);
  Require(c.Known(1).shape() == Shape{x.rank(), 2} &&
              std::ranges::all_of(amounts, [](int64_t amount) { return amount >= 0; }),
          "cannot pad by ", amounts);
  Require(c.node.op == "Pad" || c.InShape(2).rank() == 0, "it must pad with a scalar");
  const View out = c.New(c.OutSizes(), x.MemoryOrder());
  const auto fill = [&](const View& margin) {
    if (margin.elements() == 0) return;
    if (c.node.op != "Pad") return c.Copy(c.In(2), margin);
    MapBuilder map(c.net, margin.sizes);
    map.Store(margin, map.Number(c.OutType(), 0));
    c.Add(map.Finish());
  };
  View rest = out;
  for (int axis = 0; axis < x.rank(); ++axis) {
    fill(Within(rest, axis, 0, amounts[2 * axis]));
    fill(Within(rest, axis, amounts[2 * axis] + x.sizes[axis], amounts[2 * axis + 1]));
    rest = Within(rest, axis, amounts[2 * axis], x.sizes[axis]);
  }
  c.Copy(x, rest);
  c.Set(out);
}

// The result has the table's axes before the gathered one, the indices' after the batch, and the table's
// last.
void Gather(const Lowering& c) {
  View table = c.In(0);
  View indices = c.In(1);
  const bool is_v2 = c.node.op == "GatherV2";
  const int axis = is_v2 ? c.Axis(2, table.rank()) : NormalizeAxis(0, table.rank());
  int64_t batch = is_v2 ? c.attrs.Int("batch_dims") : 0;
  if (batch < 0) batch += indices.rank();
  Require(batch >= 0 && batch <= std::min(axis, indices.rank()) &&
              std::equal(table.sizes.begin(), table.sizes.begin() + batch, indices.sizes.begin()),
          "its batch_dims do not fit its inputs");
  const int64_t limit = table.sizes[axis];
  const int64_t pitch = table.strides[axis];
  const int rank = table.rank();
  const int64_t own_axes = indices.rank() - batch;
  for (const auto& [dims, filler] : {std::pair{&table.sizes, 1}, {&table.strides, 0}})
    dims->insert(dims->erase(dims->begin() + axis), own_axes, filler);
  for (const auto& [dims, filler] : {std::pair{&indices.sizes, 1}, {&indices.strides, 0}}) {
    dims->insert(dims->begin() + batch, axis - batch, filler);
    dims->insert(dims->end(), rank - axis - 1, filler);
  }
  const View out = c.New(c.OutSizes());
  MapBuilder map(c.net, out.sizes);
  map.Store(out, map.Gather(c.Broadcast(table, out.sizes), map.Load(c.Broadcast(indices, out.sizes)), limit,
                            pitch));
  c.Add(map.Finish());
  c.Set(out);
}

}  // namespace

void AddMovementRules(LoweringRules& rules) {
  const auto add = [&](std::string_view ops, void (*lower)(const Lowering&), std::vector<int> known = {}) {
    rules.Add(ops, {Takes::kAnything, lower, std::move(known)});
  };
  add("Identity IdentityN Snapshot StopGradient PreventGradient", Forward);
  add("Squeeze", Reshape);
  add("Reshape", Reshape, {1});
  add("ExpandDims", ExpandDims, {1});
  add("BroadcastTo", BroadcastTo, {1});
  add("Transpose", Transpose, {1});
  add("ReverseV2", Reverse, {1});
  add("Slice", Slice, {1, 2});
  add("StridedSlice", StridedSlice, {1, 2, 3});
  add("Split", Split, {0});
  add("SplitV", Split, {1, 2});
  add("Unpack", Split);
  add("Concat", Concat, {0});
  add("ConcatV2", Concat, {-1});
  add("Pack", Concat);
  add("Tile", Tile, {1});
  add("Pad PadV2", Pad, {1});
  add("Gather", Gather);
  add("GatherV2", Gather, {2});
}

}  // namespace runnel::cuda
