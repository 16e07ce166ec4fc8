// Ops of old graphs and old tools, and others that a few plain ones spell.

#include <cmath>

#include "base/error.h"
#include "compiler/composites/composites.h"
#include "ops/quantized/codes.h"

namespace runnel::composites {
namespace {

// From optimize_for_inference.
Endpoints ResizePadConvolve(const Site& s) {
  const Endpoint resized = s.emit.Op("ResizeBilinear", {s.input(0), s.input(1)},
                                     {{"align_corners", s.attrs.Bool("resize_align_corners")}});
  return s.emit.Ops("FusedPadConv2D", {s.emit.Cast(resized, s.output_types[0]), s.input(2), s.input(3)},
                    {{"mode", s.attrs.String("mode")},
                     {"strides", s.attrs.List("strides")},
                     {"padding", s.attrs.String("padding")}});
}

// A value above every boundary falls in the last bucket.
Endpoints BucketizeForTrees(const Site& s) {
  Endpoints buckets;
  const auto as_row = [&](Endpoint x) { return s.Op("Reshape", x, s.emit.Ints({1, -1})); };
  for (size_t feature = 0; feature < s.output_types.size(); ++feature) {
    const Endpoint boundaries = s.input(s.output_types.size() + feature);
    const Endpoint last = s.emit.With("Maximum", s.emit.With("Sub", s.Op("Size", boundaries), 1), 0);
    const Endpoint found =
        s.Op("Minimum", s.Op("LowerBound", as_row(boundaries), as_row(s.input(feature))), last);
    buckets.push_back(s.Op("Reshape", found, s.emit.Ints({-1})));
  }
  return buckets;
}

Endpoints SumOfTiles(const Site& s) {
  const Endpoint pairs = s.emit.Op(
      "Pack", {s.input(1), s.Op("FloorDiv", s.Op("Shape", s.input(0)), s.input(1))}, {{"axis", int64_t{1}}});
  const Endpoint copies = s.Op("Range", s.Int(0), s.Op("Size", pairs), s.Int(2));
  return {s.Op("Sum", s.Op("Reshape", s.input(0), s.Op("Reshape", pairs, s.emit.Ints({-1}))), copies)};
}

Endpoints CropAtRandom(const Site& s) {
  const Endpoint shape = s.emit.Op("Shape", {s.input(0)}, {{"out_type", DType::kInt64}});
  const Endpoint sizes =
      s.emit.Concat({s.input(1), s.Op("Slice", shape, s.emit.Ints({2}), s.emit.Ints({1}))}, 0);
  const Endpoint draws =
      s.emit.Op("RandomUniform", {s.emit.Ints({3})},
                {{"dtype", DType::kDouble}, {"seed", s.attrs.Int("seed")}, {"seed2", s.attrs.Int("seed2")}});
  const Endpoint places = s.Double(s.emit.With("AddV2", s.Op("Sub", shape, sizes), 1));
  return {s.Op("Slice", s.input(0), s.emit.Cast(s.Op("Mul", draws, places), DType::kInt64), sizes)};
}

// Of squared distances.
Endpoints NearestCenters(const Site& s) {
  const auto lengths = [&](Endpoint x) { return s.Op("Sum", s.Op("Square", x), s.Int(1)); };
  const Endpoint products = s.emit.Op("MatMul", {s.input(0), s.input(1)}, {{"transpose_b", true}});
  const Endpoint squares =
      s.Op("AddV2", s.Op("ExpandDims", lengths(s.input(0)), s.Int(1)), lengths(s.input(1)));
  const Endpoint count =
      s.Op("Minimum", s.emit.Cast(s.input(2), DType::kInt32), s.emit.Element(s.Op("Shape", s.input(1)), 0));
  const Endpoints nearest =
      s.emit.Ops("TopKV2", {s.Op("Sub", s.emit.With("Mul", products, 2), squares), count});
  return {s.emit.Cast(nearest[1], DType::kInt64), s.Op("Neg", nearest[0])};
}

// A number is rounded away from zero with a chance of its fraction.
Endpoints RoundAtRandom(const Site& s) {
  const Endpoint x = s.Double(s.input(0));
  const Endpoint draws =
      s.emit.Op("StatelessRandomUniformV2", {s.Op("Shape", x), s.input(1), s.input(2), s.input(3)},
                {{"dtype", DType::kDouble}});
  const Endpoint rounded = s.Op("Mul", s.Op("Sign", x), s.Op("Floor", s.Op("AddV2", s.Op("Abs", x), draws)));
  const double limit = std::ldexp(1.0, 8 * static_cast<int>(PlainSize(s.output_types[0])) - 1);
  return {s.emit.Cast(s.emit.Select(s.Op("IsNan", x), s.emit.Number(0, DType::kDouble),
                                    s.Clamped(rounded, -limit, limit - 1)),
                      s.output_types[0])};
}

}  // namespace

Endpoint Site::Codes(Endpoint x, DType dtype) const {
  const CodeType type(dtype);
  return emit.Cast(
      Clamped(Op("Rint", Double(x)), static_cast<double>(type.lowest), static_cast<double>(type.highest)),
      dtype);
}

void AddGeneralRules(Rules& rules) {
  rules["FusedResizeAndPadConv2D"] = ResizePadConvolve;
  rules["BoostedTreesBucketize"] = BucketizeForTrees;
  rules["TileGrad"] = SumOfTiles;
  rules["RandomCrop"] = CropAtRandom;
  rules["NearestNeighbors"] = NearestCenters;
  rules["StochasticCastToInt"] = RoundAtRandom;
  rules["AdjustContrast"] = [](const Site& s) {
    return Endpoints{s.Op("ClipByValue", s.Op("AdjustContrastv2", s.Float(s.input(0)), s.input(1)),
                          s.input(2), s.input(3))};
  };
  rules["StatefulStandardNormal"] = [](const Site& s) {
    constexpr double kPhilox = 1;
    return OutputsOf(s.emit.Effect("StatefulStandardNormalV2",
                                   {s.input(0), s.emit.Number(kPhilox, DType::kInt64), s.input(1)},
                                   {{"dtype", s.output_types[0]}}));
  };
}

}  // namespace runnel::composites
