#include <algorithm>
#include <cmath>

#include "gpu/lowering/context.h"

namespace runnel::cuda {
namespace {

// A row gets one block at most, so a few long rows would leave most of the GPU idle.
constexpr int64_t kEnoughRows = 1024;
constexpr int64_t kShortestStretch = 1024;

// `x` with the axes that it keeps first, and those that it loses last.
struct Rows {
  Rows(const View& x, const Dims& axes) {
    std::vector<bool> is_lost(x.rank());
    for (const int64_t axis : axes) {
      Require(!is_lost[NormalizeAxis(axis, x.rank())], "its axes ", axes, " repeat one");
      is_lost[NormalizeAxis(axis, x.rank())] = true;
    }
    Dims order = AxesUpTo(x.rank());
    std::erase_if(order, [&](int64_t axis) { return is_lost[axis]; });
    kept = x.Permuted(order).sizes;
    std::ranges::copy_if(x.MemoryOrder(), std::back_inserter(order),
                         [&](int64_t axis) { return is_lost[axis]; });
    view = x.Permuted(order);
  }

  int64_t length() const { return view.elements() / ProductOf(kept); }
  // `results` has the kept axes.
  View Spread(View results) const {
    results.sizes.resize(view.rank(), 1);
    results.strides.resize(view.rank());
    return results;
  }

  View view;
  Dims kept;
};

// Reduces stretches of each row first, if that keeps more of the GPU busy.
Rows Shortened(const Lowering& c, Rows rows, Op op) {
  const int64_t count = ProductOf(rows.kept);
  const int axis = static_cast<int>(rows.kept.size());
  int64_t stretches = std::min(kEnoughRows * 8 / count, rows.length() / kShortestStretch);
  if (count >= kEnoughRows || stretches < 4) return rows;
  Dims sizes = rows.kept;
  sizes.push_back(rows.length());
  rows.view = rows.view.Reshaped(sizes).value_or(rows.view);
  while (rows.view.sizes[axis] % stretches != 0) --stretches;
  sizes = rows.view.sizes;
  sizes[axis] /= stretches;
  sizes.insert(sizes.begin() + axis, stretches);
  Dims lost = AxesUpTo(static_cast<int>(sizes.size()));
  lost.erase(lost.begin(), lost.begin() + axis + 1);
  const Rows parts(*rows.view.Reshaped(sizes), lost);
  const View partial = c.net.AddBuffer(Widened(c.OutType()), parts.kept);
  MapBuilder map(c.net, parts.view.sizes, parts.length());
  map.Store(parts.Spread(partial), map.Apply(op, {map.Load(parts.view)}));
  c.Add(map.Finish());
  return {partial, {axis}};
}

void Reduce(const Lowering& c, Op op) {
  Require(c.Known(1).rank() <= 1, "its axes must be a scalar or a vector");
  const Rows whole(c.In(0), c.Ints(1));
  const Rows rows = Shortened(c, whole, op);
  const View out = c.New(rows.kept);
  MapBuilder map(c.net, rows.view.sizes, rows.length());
  int result = map.Apply(op, {map.Load(rows.view)});
  if (c.node.op == "Mean")
    result = map.Apply(Op::kDiv, {result, map.NumberLike(result, static_cast<double>(whole.length()))});
  map.Store(rows.Spread(out), result);
  c.Add(map.Finish());
  c.Set(c.Reshape(out, c.OutSizes()));
}

// The first place of the best number. As on the host, a NaN never wins.
void FindBest(const Lowering& c) {
  const Rows rows(c.In(0), {c.Axis(1, c.InShape(0).rank())});
  const View out = c.New(rows.kept);
  const bool wants_most = c.node.op == "ArgMax";
  MapBuilder map(c.net, rows.view.sizes, rows.length());
  int x = map.Load(rows.view);
  if (map.TypeOf(x) == Type::kFloat)
    x = map.Apply(Op::kSelect,
                  {map.Apply(Op::kEqual, {x, x}), x, map.NumberLike(x, wants_most ? -INFINITY : INFINITY)});
  const int is_best = map.Apply(Op::kEqual, {x, map.Apply(wants_most ? Op::kRowMax : Op::kRowMin, {x})});
  const int place = map.Position(View::Dense(-1, {rows.length()}));
  const int past = map.NumberLike(place, static_cast<double>(rows.length()));
  map.Store(rows.Spread(out),
            map.Cast(map.Apply(Op::kRowMin, {map.Apply(Op::kSelect, {is_best, place, past})}), c.OutType()));
  c.Add(map.Finish());
  c.Set(out);
}

void Softmax(const Lowering& c) {
  const View logits = c.In(0);
  Require(logits.rank() > 0, "its input must not be a scalar");
  const View out = c.New(logits.sizes);
  MapBuilder map(c.net, logits.sizes, logits.sizes.back());
  const int x = map.Load(logits);
  if (c.node.op == "Softmax") {
    map.Store(out, map.Softmax(x));
  } else {
    const int shifted = map.Apply(Op::kSub, {x, map.Apply(Op::kRowMax, {x})});
    const int total = map.Apply(Op::kRowSum, {map.Apply(Op::kExp, {shifted})});
    map.Store(out, map.Apply(Op::kSub, {shifted, map.Apply(Op::kLog, {total})}));
  }
  c.Add(map.Finish());
  c.Set(out);
}

}  // namespace

void AddReductionRules(LoweringRules& rules) {
  const auto add = [&](std::string_view ops, Takes takes, Op op) {
    rules.Add(ops, {takes, [op](const Lowering& c) { Reduce(c, op); }, {1}});
  };
  add("Sum", Takes::kNumbers, Op::kRowSum);
  add("Mean", Takes::kFloats, Op::kRowSum);
  add("Prod", Takes::kNumbers, Op::kRowProduct);
  add("Min All", Takes::kAnything, Op::kRowMin);
  add("Max Any", Takes::kAnything, Op::kRowMax);
  rules.Add("ArgMax ArgMin", {Takes::kNumbers, FindBest, {1}});
  rules.Add("Softmax LogSoftmax", {Takes::kFloats, Softmax});
}

}  // namespace runnel::cuda
