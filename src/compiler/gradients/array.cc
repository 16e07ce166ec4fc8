// The gradients of calls, and of the ops that move elements.

#include "base/error.h"
#include "compiler/gradients/rules.h"

namespace runnel::gradients {
namespace {

Endpoints AllAbove(const Step& s) {
  Endpoints all;
  for (int port = 0; port < std::ssize(s.above); ++port) all.push_back(s.dy(port));
  return all;
}

Endpoints Call(const Step& s) {
  Endpoints inputs = s.node.inputs;
  AttrList dtypes{.types = DTypesOf(inputs)};
  // As in TensorFlow, a variable's gradient is taken to be of floats.
  std::ranges::replace(dtypes.types, DType::kResource, DType::kFloat);
  std::ranges::copy(AllAbove(s), std::back_inserter(inputs));
  return s.emit.Ops("SymbolicGradient", inputs, {{"f", s.node.attrs.Function("f")}, {"Tout", dtypes}});
}

Endpoints Concatenation(const Step& s) {
  const bool has_axis_first = s.node.op == "Concat";
  const Endpoints parts(s.node.inputs.begin() + (has_axis_first ? 1 : 0),
                        s.node.inputs.end() - (has_axis_first ? 0 : 1));
  const Endpoint axis =
      s.Op("FloorMod", s.Int32(has_axis_first ? s.x(0) : s.node.inputs.back()), s.Op("Rank", s.y()));
  Endpoints sizes;
  for (const Endpoint part : parts) sizes.push_back(s.Op("GatherV2", s.Shape(part), axis, s.Int(0)));
  Endpoints below =
      s.emit.Ops("SplitV", {s.dy(), s.emit.Op("Pack", sizes), axis}, {{"num_split", std::ssize(parts)}});
  if (has_axis_first) below.insert(below.begin(), Endpoint());
  return below;
}

Endpoint Joined(const Step& s, Endpoint axis) {
  Endpoints inputs = AllAbove(s);
  if (inputs.size() == 1) return inputs[0];
  inputs.push_back(axis);
  return s.emit.Op("ConcatV2", inputs);
}

Endpoints Slice(const Step& s) {
  const Endpoint before = s.Int32(s.x(1));
  const Endpoint after = s.Op("Sub", s.Op("Sub", s.Shape(s.x(0)), s.Shape(s.y())), before);
  return {s.Op("Pad", s.dy(), s.emit.Op("Pack", {before, after}, {{"axis", int64_t{1}}}))};
}

Endpoints Padding(const Step& s) {
  const Endpoint before = s.emit.Op("Unpack", {s.Int32(s.x(1))}, {{"num", int64_t{2}}, {"axis", int64_t{1}}});
  return {s.Op("Slice", s.dy(), before, s.Shape(s.x(0)))};
}

// Each axis is cut in two, the copy and the place within it, and the copies are summed.
Endpoints Tiling(const Step& s) {
  const Endpoint pairs = s.emit.Op("Pack", {s.Int32(s.x(1)), s.Shape(s.x(0))}, {{"axis", int64_t{1}}});
  const Endpoint copies = s.Op("Range", s.Int(0), s.Op("Size", pairs), s.Int(2));
  return {s.Op("Sum", s.Op("Reshape", s.dy(), s.Op("Reshape", pairs, s.emit.Ints({-1}))), copies)};
}

// The positions of the elements are gathered as the elements were, which serves every axis and batch_dims.
Endpoints Gathering(const Step& s) {
  const bool is_variable = s.node.op == "ResourceGather";
  const Endpoint shape =
      s.emit.Op(is_variable ? "VariableShape" : "Shape", {s.x(0)}, {{"out_type", DType::kInt64}});
  const Endpoint count = s.Op("Prod", shape, s.Int(0));
  Endpoints inputs = s.node.inputs;
  inputs[0] =
      s.Op("Reshape", s.Op("Range", s.emit.Number(0, DType::kInt64), count, s.emit.Number(1, DType::kInt64)),
           shape);
  Attrs attrs;
  if (s.node.attrs.Has("batch_dims")) attrs.Set("batch_dims", s.node.attrs.Int("batch_dims"));
  if (is_variable) inputs.push_back(s.Int(static_cast<int>(attrs.Int("batch_dims"))));
  const Endpoint positions = s.emit.Op(is_variable ? "GatherV2" : s.node.op, inputs, attrs);
  return {s.Op("Reshape", s.Op("UnsortedSegmentSum", s.dy(), positions, count), shape)};
}

}  // namespace

void AddArrayRules(Rules& rules) {
  const auto add = [&](std::initializer_list<const char*> ops, const Rule& rule) {
    for (const char* op : ops) rules[op] = rule;
  };
  add({"PartitionedCall", "StatefulPartitionedCall"}, Call);
  add({"Identity", "IdentityN", "RefIdentity", "Snapshot", "ReadVariableOp", "CheckNumerics", "EnsureShape",
       "Print", "PlaceholderWithDefault"},
      [](const Step& s) { return s.above; });
  add({"StopGradient", "ZerosLike", "OnesLike", "FloorDiv"}, [](const Step& /*s*/) { return Endpoints(); });
  add({"Reshape", "Squeeze", "ExpandDims"},
      [](const Step& s) { return Endpoints{s.Op("Reshape", s.dy(), s.Shape(s.x(0)))}; });
  add({"BroadcastTo"}, [](const Step& s) { return Endpoints{s.SumTo(s.dy(), s.x(0))}; });
  add({"Fill"}, [](const Step& s) { return Endpoints{{}, s.SumTo(s.dy(), s.x(1))}; });
  add({"Transpose", "ConjugateTranspose"},
      [](const Step& s) { return Endpoints{s.Op(s.node.op, s.dy(), s.Op("InvertPermutation", s.x(1)))}; });
  add({"Reverse", "ReverseV2"}, [](const Step& s) { return Endpoints{s.Op(s.node.op, s.dy(), s.x(1))}; });
  add({"Concat", "ConcatV2"}, Concatenation);
  add({"Split"}, [](const Step& s) { return Endpoints{{}, Joined(s, s.x(0))}; });
  add({"SplitV"}, [](const Step& s) { return Endpoints{Joined(s, s.x(2))}; });
  add({"Pack"}, [](const Step& s) {
    return s.emit.Ops("Unpack", {s.dy()},
                      {{"num", s.node.attrs.Int("N")}, {"axis", s.node.attrs.Int("axis")}});
  });
  add({"Unpack"}, [](const Step& s) {
    return s.emit.Ops("Pack", AllAbove(s), {{"axis", s.node.attrs.Int("axis")}});
  });
  add({"Slice"}, Slice);
  add({"StridedSlice"}, [](const Step& s) {
    const Endpoint shape = s.emit.Cast(s.Shape(s.x(0)), DTypeOf(s.x(1)));
    return s.emit.Ops("StridedSliceGrad", {shape, s.x(1), s.x(2), s.x(3), s.dy()},
                      s.SharedAttrs("StridedSliceGrad"));
  });
  add({"Pad", "PadV2"}, Padding);
  add({"MirrorPad"}, [](const Step& s) {
    return s.emit.Ops("MirrorPadGrad", {s.dy(), s.x(1)}, s.SharedAttrs("MirrorPadGrad"));
  });
  add({"Tile"}, Tiling);
  add({"Gather", "GatherV2", "GatherNd", "ResourceGather"}, Gathering);
  add({"ScatterNd"}, [](const Step& s) { return Endpoints{{}, s.Op("GatherNd", s.dy(), s.x(0))}; });
  for (const auto& [op, inverse] : {std::pair("Diag", "DiagPart"),
                                    {"DiagPart", "Diag"},
                                    {"MatrixDiag", "MatrixDiagPart"},
                                    {"SpaceToDepth", "DepthToSpace"},
                                    {"DepthToSpace", "SpaceToDepth"}})
    rules[op] = [inverse = inverse](const Step& s) {
      return s.emit.Ops(inverse, {s.dy()}, s.SharedAttrs(inverse));
    };
  add({"MatrixBandPart"},
      [](const Step& s) { return Endpoints{s.Op("MatrixBandPart", s.dy(), s.x(1), s.x(2))}; });
}

}  // namespace runnel::gradients
