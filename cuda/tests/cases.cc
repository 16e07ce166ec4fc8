#include "cuda/tests/cases.h"

#include <algorithm>
#include <cmath>
#include <deque>

namespace runnel::cuda::test {
namespace {

using enum Op;
using enum Type;

class Cases {
 public:
  Case& New(const std::string& name, int steps = 0) {
    list.emplace_back(name + " #" + std::to_string(list.size())).steps = steps;
    return list.back();
  }

  std::deque<Case> list;
};

View LayerNorm(Case& c, const View& x) {
  const int64_t width = x.sizes.back();
  const View centred = c.Apply(kSub, {x, c.Scale(c.Reduce(kRowSum, x), 1.0 / width)});
  const View spread =
      c.Apply(kRsqrt, {c.Scale(c.Reduce(kRowSum, c.Apply(kMul, {centred, centred})), 1.0 / width)});
  return c.Apply(kAdd,
                 {c.Apply(kMul, {c.Apply(kMul, {centred, spread}), c.Weight({width})}), c.Weight({width})});
}

View Dense(Case& c, const View& x, int64_t width) {
  const Type type = c.net.TypeOf(x);
  const View weights = c.Weight({x.sizes[1], width}, 2 / std::sqrt(x.sizes[1]), type);
  return c.Apply(kAdd, {c.Multiply(x, weights), c.Weight({width}, 1, type)});
}

void AddElementwise(Cases& cases) {
  const std::vector<double> edges{NAN, INFINITY, -INFINITY, 0, -0.0, 0.5, 1.5, -2.5, 7, -1, 1e-3, 3};
  Case& floats = cases.New("each op of floats", 1);
  const View x = floats.InputOf(edges);
  for (auto op = static_cast<int>(kNeg); op <= static_cast<int>(kEqual); ++op) {
    const View column = *x.Reshaped({12, 1});
    floats.Output(op < static_cast<int>(kAdd) ? floats.Apply(Op(op), {x.Broadcast({12, 12})})
                                              : floats.Apply(Op(op), {column, x}));
  }
  for (const Type type : {kInt32, kInt64, kUInt8, kHalf}) {
    Case& c = cases.New("other types", 1);
    const View a = c.Input({5, 24}, type, -100, 100);
    const View b = c.Input({24}, type, -100, 100);
    for (const Op op : {kAdd, kSub, kMul, kMin, kMax, kLess, kLessEqual, kEqual})
      c.Output(c.Apply(op, {a, b}));
    for (const Op op : {kNeg, kAbs, kRelu, kRelu6}) c.Output(c.Apply(op, {a}));
    for (const Type to : {kFloat, kHalf, kInt32, kInt64, kUInt8, kBool}) c.Output(c.Cast(a, to));
    for (const Op op : {kRowSum, kRowMin, kRowMax}) c.Output(c.Reduce(op, a));
  }
  Case& logic = cases.New("logic", 2);
  const View p = logic.Input({3, 16}, kBool, 0, 2);
  const View q = logic.Apply(kNot, {logic.Input({16}, kBool, 0, 2)});
  logic.Output(logic.Apply(kSelect, {logic.Apply(kOr, {p, q}), logic.Input({3, 1}), logic.Input({16})}));
  logic.Output(logic.Reduce(kRowMax, logic.Apply(kAnd, {p, q}))).Output(logic.Reduce(kRowMin, p));
  Case& wrapping = cases.New("integers wrap", 1);
  const View large = wrapping.InputOf({INT32_MAX, INT32_MIN, 5}, kInt32);
  wrapping.Output(wrapping.Apply(kLess, {wrapping.Apply(kAdd, {large, large.Sliced(0, 2, 1)}), large}));
  Case& scalar = cases.New("scalars", 1);
  scalar.Output(scalar.Apply(kExp, {scalar.Apply(kAdd, {scalar.Input({}), scalar.Weight({})})}));
}

void AddRows(Cases& cases) {
  for (const Dims& sizes : {Dims{7, 2}, {3, 49}, {130, 512}, {1, 1000}, {2, 5003}, {2, 40000}, {4100, 128}}) {
    Case& norm = cases.New("layer norm", 1);
    norm.Output(LayerNorm(norm, norm.Apply(kAdd, {norm.Input(sizes), norm.Input(sizes, kFloat, 3, 5)})));
    Case& softmax = cases.New("softmax", 1);
    softmax.Output(softmax.Softmax(softmax.Input(sizes, kFloat, 90, 100)));
  }
  Case& columns = cases.New("columns");
  const View image = columns.Input({2, 7, 7, 70}).Permuted({0, 3, 1, 2});
  for (const Op op : {kRowSum, kRowMax, kRowMin}) columns.Output(columns.Reduce(op, image, 2));
  columns.Output(columns.Reduce(kRowSum, columns.Input({3000, 3}).Permuted({1, 0})));
  columns.Output(columns.Reduce(kRowProduct, columns.Input({5, 9}, kFloat, 0.5, 2)));
  columns.Output(columns.Reduce(kRowSum, columns.Input({5, 1})));
  columns.Output(columns.Reduce(kRowMax, columns.InputOf({1, NAN, 3})));
  for (const int64_t width : {1, 6, 16}) {
    Case& c = cases.New("gather", 1);
    const View ids = c.Apply(kAbs, {c.Input({9}, width == 6 ? kInt64 : kInt32, -49, 50)});
    c.Output(c.Apply(kTanh, {c.Gather(c.Weight({50, width}), ids)}));
  }
}

void AddProducts(Cases& cases) {
  for (const Dims& mkn : {Dims{1, 1, 1}, {1, 2048, 1000}, {5, 7, 3}, {49, 512, 264}, {130, 67, 101}}) {
    for (const int turned : {0, 1, 2}) {
      Case& c = cases.New("product", 1);
      const View a = turned == 1 ? c.Input({mkn[1], mkn[0]}).Permuted({1, 0}) : c.Input({mkn[0], mkn[1]});
      c.Output(c.Multiply(
          a, turned == 2 ? c.Input({mkn[2], mkn[1]}).Permuted({1, 0}) : c.Weight({mkn[1], mkn[2]})));
    }
  }
  for (const Op activation : {kRelu, kRelu6}) {
    for (const Type type : {kFloat, kHalf}) {
      Case& c = cases.New("dense layer", 1);
      c.Output(c.Apply(activation, {c.Apply(kAdd, {c.Input({64, 72}, type, -8, 8),
                                                   Dense(c, c.Input({64, 96}, type), 72)})}));
    }
  }
  Case& slices = cases.New("unaligned slices", 1);
  slices.Output(
      slices.Multiply(slices.Input({70, 81}).Sliced(1, 1, 64), slices.Input({65, 64}).Sliced(0, 1, 64)));
  Case& batch = cases.New("batch by one matrix", 1);
  batch.Output(batch.Multiply(batch.Input({3, 40, 64}), batch.Weight({64, 48}).Broadcast({3, 64, 48})));
  for (const Dims& sizes : {Dims{1, 128, 8, 64}, {3, 40, 2, 16}, {2, 5, 3, 7}}) {
    Case& c = cases.New("attention", sizes[3] == 7 ? 7 : 5);
    const View tokens = c.Input({sizes[0] * sizes[1], 32});
    std::vector<View> heads(3);
    for (View& part : heads)
      part = Dense(c, tokens, sizes[2] * sizes[3]).Reshaped(sizes)->Permuted({0, 2, 1, 3});
    const View weights = c.Softmax(c.Scale(c.Multiply(heads[0], heads[1].Permuted({0, 1, 3, 2})), 0.125));
    const View mixed = c.Multiply(weights, heads[2], {0, 2, 1, 3}).Permuted({0, 2, 1, 3});
    c.Output(Dense(c, *mixed.Reshaped({sizes[0] * sizes[1], sizes[2] * sizes[3]}), 32));
  }
}

void AddImages(Cases& cases) {
  const Window same{.padding_before = {1, 1}, .padding_after = {1, 1}};
  const Window halving{.stride = {2, 2}, .padding_after = {1, 1}};
  struct Row {
    Dims image;
    Dims filter;
    Window window;
    Op activation;
  };
  const Row rows[] = {{{2, 14, 13, 32}, {3, 3, 32, 40}, same, kRelu},
                      {{1, 9, 9, 16}, {3, 3, 16, 5}, {}, kRelu6},
                      {{2, 30, 30, 3},
                       {7, 7, 3, 16},
                       {.stride = {2, 2}, .padding_before = {3, 3}, .padding_after = {3, 3}},
                       kRelu},
                      {{1, 10, 10, 8}, {3, 3, 8, 8}, halving, kRelu6},
                      {{2, 8, 8, 24}, {1, 1, 24, 16}, {.stride = {2, 2}}, kRelu},
                      {{1, 11, 12, 1}, {2, 3, 1, 3}, {.stride = {1, 2}, .dilation = {3, 2}}, kRelu},
                      {{2, 7, 7, 16}, {3, 3, 8, 32}, same, kRelu},
                      {{2, 10, 10, 24}, {3, 3, 1, 24}, halving, kRelu6},
                      {{1, 6, 5, 3}, {3, 3, 1, 6}, same, kRelu}};
  for (const Row& row : rows) {
    Case& plain = cases.New("convolution by a changing filter", 1);
    plain.Output(plain.Convolve(plain.Input(row.image), plain.Input(row.filter), row.window));
    for (const bool has_residual : {false, true}) {
      Case& c = cases.New("convolution with an epilogue", 1);
      View x = c.Apply(kAdd, {c.Convolve(c.Input(row.image), c.Weight(row.filter), row.window),
                              c.Weight({row.filter[3]})});
      if (has_residual) x = c.Apply(kAdd, {x, c.Input(x.sizes)});
      c.Output(c.Apply(row.activation, {x}));
    }
  }
  for (const int64_t channels : {3, 16}) {
    Case& c = cases.New("pools", 5);
    const View image = c.Input({2, 9, 10, channels}, kFloat, -2, 0.5);
    for (const int kind : {0, 1, 2, 3})
      c.Output(c.PoolOf(image, {{3, 3}, {2, 2}, {1, 1}, {1, 0}, {1, 1}}, kind % 2 == 1, kind >= 2));
    c.Output(c.PoolOf(image, {{9, 10}}, true, false));
  }
}

}  // namespace

std::vector<Case> AllCases() {
  Cases cases;
  for (const auto add : {AddElementwise, AddRows, AddProducts, AddImages}) add(cases);
  return {cases.list.begin(), cases.list.end()};
}

Case DrawnCase(uint32_t seed) {
  Case c("drawn from " + std::to_string(seed), seed);
  constexpr int64_t kSizes[] = {1, 2, 3, 4, 8, 12, 40};
  const auto size = [&] { return kSizes[c.Below(std::size(kSizes))]; };
  std::vector<View> values{c.Input({size(), size(), size()})};
  const auto recent = [&] {
    return values[values.size() - 1 - c.Below(std::min<int64_t>(4, std::ssize(values)))];
  };
  for (int step = 0; step < 16; ++step) {
    const View x = recent();
    const View y = recent();
    const auto axis = static_cast<int>(c.Below(3));
    const bool broadcasts =
        std::ranges::equal(x.sizes, y.sizes, [](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; });
    Dims order{0, 1, 2};
    std::swap(order[axis], order[c.Below(3)]);
    const std::function<View()> choices[] = {
        [&] { return c.Apply(kTanh, {x}); },
        [&] {
          return c.Apply(kAdd, {x, broadcasts ? y : c.Weight({x.sizes[2]})});
        },
        [&] {
          return c.Apply(kMax, {broadcasts ? y : c.Input({x.sizes[1], 1}), x});
        },
        [&] {
          return c.Apply(kMul, {x, c.Apply(kCos, {c.Weight({x.sizes[2]})})});
        },
        [&] { return c.Reduce(kRowMax, x, 1 + axis); },
        [&] {
          return c.Apply(kSub, {x, c.Scale(c.Reduce(kRowSum, x), 0.02)});
        },
        [&] { return c.Softmax(x); },
        [&] { return x.Permuted(order); },
        [&] { return x.Reshaped(x.Permuted(order).sizes).value_or(x); },
        [&] { return x.Sliced(axis, x.sizes[axis] - 1, (x.sizes[axis] + 1) / 2, -2); }};
    values.push_back(choices[c.Below(std::size(choices))]());
    if (c.Below(6) == 0) c.Output(values.back());
  }
  return c.Output(values.back());
}

}  // namespace runnel::cuda::test
