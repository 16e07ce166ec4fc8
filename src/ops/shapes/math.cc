#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>
#include <map>

#include "graph/shapes/rule.h"
#include "ops/shapes/rules.h"

namespace runnel::shapes {
namespace {

bool Flag(const ShapeContext& c, std::string_view name) {
  return c.attrs().Has(name) && c.attrs().Bool(name);
}

bool SurelyBroadcast(const Sizes& a, const Sizes& b) {
  for (auto x = a.rbegin(), y = b.rbegin(); x != a.rend() && y != b.rend(); ++x, ++y) {
    if (*x != 1 && *y != 1 && (*x != *y || *x == kUnknown)) return false;
  }
  return true;
}

}  // namespace

void Cast(ShapeContext& c) {
  c.outputs[0].shape = c.input(0).shape;
  const DType to = c.attrs().Type("DstT");
  if (!c.input(0).elements || (to != DType::kInt64 && to != DType::kInt32)) return;
  for (std::optional<int64_t>& element : c.outputs[0].elements.emplace(*c.input(0).elements)) {
    if (element && !IsSymbol(*element) && to == DType::kInt32) element = static_cast<int32_t>(*element);
  }
}

void Reduce(ShapeContext& c) {
  const bool keeps = Flag(c, "keep_dims");
  if (keeps) ApplyFormula("{?a}", c);
  const Sizes input = c.Dims(0);
  Sizes axes = c.Ints(1);
  for (int64_t& axis : axes) axis = NormalizeAxis(axis, std::ssize(input));
  Sizes output;
  for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
    const bool is_reduced = std::find(axes.begin(), axes.end(), axis) != axes.end();
    if (!is_reduced || keeps) output.push_back(is_reduced ? 1 : input[axis]);
  }
  c.Set(0, output);
}

void Compare(ShapeContext& c) {
  // With incompatible_shape_error off, shapes that do not broadcast give a scalar.
  if (Flag(c, "incompatible_shape_error") || SurelyBroadcast(c.Dims(0), c.Dims(1))) ApplyFormula("{a|b}", c);
}

void MatMul(ShapeContext& c) {
  const bool flips_a = Flag(c, "transpose_a") || Flag(c, "adj_x");
  const bool flips_b = Flag(c, "transpose_b") || Flag(c, "adj_y");
  const bool is_batched = c.attrs().Has("adj_x");
  ApplyFormula(Cat(is_batched ? "{a[:-2]|b[:-2] " : "{", flips_a ? "a[-1] " : "a[-2] ",
                   flips_b ? "b[-2]} {}" : "b[-1]} {}"),
               c);
}

void Einsum(ShapeContext& c) {
  const std::string equation =
      absl::StrReplaceAll(c.attrs().String("equation"), {{"...", "."}, {"->", ","}, {" ", ""}});
  const std::vector<std::string> subscripts = absl::StrSplit(equation, ',');
  std::map<char, Sizes> sizes;
  for (int index = 0; index < std::ssize(c.inputs); ++index) {
    Sizes left = c.Dims(index);
    const int64_t dotted = std::ssize(left) + 1 - std::ssize(subscripts.at(index));
    for (const char label : subscripts[index]) {
      const int64_t count = label == '.' ? dotted : 1;
      sizes[label] = Broadcast(sizes[label], Part(left, 0, count));
      left = Part(left, count);
    }
  }
  Sizes output;
  for (const char label : subscripts.back()) output = output + sizes[label];
  c.Set(0, output);
}

void Range(ShapeContext& c) {
  c.Set(0, {kUnknown});
  const int64_t span = (c.Int(1) - c.Int(0)) * (c.Int(2) > 0 ? 1 : -1);
  if (c.Int(2) != INT64_MIN) c.Set(0, {span == 0 ? 0 : Plus(Over(span - 1, std::abs(c.Int(2))), 1)});
}

void UnsortedSegments(ShapeContext& c) { c.Set(0, c.Spelled(2) + Part(c.Dims(0), std::ssize(c.Dims(1)))); }

void RealFourier(ShapeContext& c) {
  const Sizes input = c.Dims(0);
  Sizes lengths = c.Spelled(1);
  if (c.node.op.starts_with('R') && lengths.at(lengths.size() - 1) != 0)
    lengths.back() = Plus(Over(lengths.back(), 2), 1);
  c.Set(0, Part(input, 0, -std::ssize(lengths)) + lengths);
}

// Both Qr and Svd. A factor that is not computed is left unknown.
void Factors(ShapeContext& c) {
  const Sizes batch = Part(c.Dims(0), 0, -2);
  const int64_t rows = Part(c.Dims(0), -2).at(0);
  const int64_t columns = Part(c.Dims(0), -2).at(1);
  const int64_t least = Shorter(rows, columns);
  const bool is_full = Flag(c, "full_matrices");
  if (c.node.op == "Qr") {
    c.Set(0, batch + Sizes{rows, is_full ? rows : least});
    return c.Set(1, batch + Sizes{is_full ? rows : least, columns});
  }
  c.Set(0, batch + Sizes{least});
  if (!Flag(c, "compute_uv")) return;
  c.Set(1, batch + Sizes{rows, is_full ? rows : least});
  c.Set(2, batch + Sizes{columns, is_full ? columns : least});
}

void Eigenvalues(ShapeContext& c) {
  ApplyFormula(Flag(c, "compute_v") ? "{a[:-1]} {a}" : "{a[:-1]} {...}", c);
}

void BroadcastAll(ShapeContext& c) {
  Sizes joint;
  for (int index = 0; index < std::ssize(c.inputs); ++index) joint = Broadcast(joint, c.Dims(index));
  c.Set(0, joint);
}

void SparseMatMul(ShapeContext& c) {
  ApplyFormula(Cat(Flag(c, "adjoint_a") ? "{*c[1] " : "{*c[0] ", Flag(c, "adjoint_b") ? "d[0]}" : "d[1]}"),
               c);
}

void Spectrogram(ShapeContext& c) {
  const int64_t window = c.attrs().Int("window_size");
  Require(window > 1 && window <= INT32_MAX, "bad window");
  const int64_t samples = c.Dims(0).at(0);
  const int64_t frames =
      samples >= 0 && samples < window ? 0 : Plus(Over(Plus(samples, -window), c.attrs().Int("stride")), 1);
  c.Set(0, {c.Dims(0).at(1), frames, static_cast<int64_t>(std::bit_ceil<uint64_t>(window) / 2 + 1)});
}

}  // namespace runnel::shapes
