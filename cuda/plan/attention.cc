#include <algorithm>

#include "cuda/net/map_builder.h"
#include "cuda/plan/passes.h"

namespace runnel::cuda {
namespace {

constexpr int64_t kDeepestHead = 128;

bool IsSoftmax(const Net& net, const Map& map) {
  if (map.code[0].op != Op::kLoad || !net.IsWhole(map.code.back().view)) return false;
  MapBuilder builder(net, map.sizes, map.row_length);
  builder.Store(map.code.back().view, builder.Softmax(builder.Load(map.code[0].view)));
  return std::ranges::equal(builder.Finish().code, map.code, [](const Instruction& a, const Instruction& b) {
    return a.op == b.op && a.operands == b.operands && a.number == b.number;
  });
}

// A map that multiplies or divides what it loads by a positive number.
struct Scaling {
  View input;
  float factor = 1;
};
std::optional<Scaling> AsScaling(const Net& net, const Map& map) {
  if (map.code.size() != 4 || !net.IsWhole(map.code[3].view) || map.code[2].operands != std::vector{0, 1})
    return std::nullopt;
  const int loaded = map.code[0].op == Op::kLoad ? 0 : 1;
  const Instruction& number = map.code[1 - loaded];
  const bool divides = map.code[2].op == Op::kDiv && loaded == 0;
  if (map.code[loaded].op != Op::kLoad || number.op != Op::kNumber || !(number.number > 0) ||
      (!divides && map.code[2].op != Op::kMul))
    return std::nullopt;
  return Scaling{map.code[loaded].view, static_cast<float>(divides ? 1 / number.number : number.number)};
}

// As cuDNN's kernels need it: four axes, with dense and aligned rows.
bool Suit(View& view) {
  if (view.rank() > 4 || view.sizes.back() > kDeepestHead || view.sizes.back() % kAlignment != 0)
    return false;
  view.sizes.insert(view.sizes.begin(), 4 - view.sizes.size(), 1);
  view.strides.insert(view.strides.begin(), 4 - view.strides.size(), 0);
  bool suits = view.strides[3] == 1 && view.offset % kAlignment == 0;
  for (int axis = 0; axis < 3; ++axis)
    suits &= view.sizes[axis] == 1 || (view.strides[axis] > 0 && view.strides[axis] % kAlignment == 0);
  return suits;
}

std::optional<Attention> Find(const Net& net, const Traffic& traffic, int last) {
  int step = last;
  const auto source_of = [&](const View& view) -> const Work* {
    const std::optional<int> source = traffic.SoleSource(net, view, step);
    return source ? &net.steps[step = *source].work : nullptr;
  };
  const auto* mixing = std::get_if<Product>(&net.steps[last].work);
  const auto* softmax = mixing != nullptr ? std::get_if<Map>(source_of(mixing->a)) : nullptr;
  if (softmax == nullptr || softmax->row_length != mixing->a.sizes.back() || !IsSoftmax(net, *softmax))
    return std::nullopt;
  const Work* before = source_of(softmax->code[0].view);
  std::optional<Scaling> scaling;
  if (const auto* map = std::get_if<Map>(before)) scaling = AsScaling(net, *map);
  if (scaling) before = source_of(scaling->input);
  const auto* scoring = std::get_if<Product>(before);
  if (scoring == nullptr || !net.IsWhole(scoring->out) || scoring->out.sizes != mixing->a.sizes ||
      !scoring->epilogue.empty() || !mixing->epilogue.empty())
    return std::nullopt;
  Attention attention{scoring->a, scoring->b, mixing->b, mixing->out, scaling ? scaling->factor : 1};
  for (Dims* dims : {&attention.key.sizes, &attention.key.strides}) std::swap(dims->back(), dims->end()[-2]);
  const bool suits =
      Suit(attention.query) && Suit(attention.key) && Suit(attention.value) && Suit(attention.out);
  return suits && attention.key.sizes[2] > 1 ? std::optional(attention) : std::nullopt;
}

}  // namespace

void FuseAttention(Net& net, Precision precision) {
  const Traffic traffic(net);
  for (int index = 0; index < std::ssize(net.steps); ++index) {
    const std::optional<Attention> attention = Find(net, traffic, index);
    if (!attention) continue;
    const Type type = net.TypeOf(attention->out);
    if (net.TypeOf(attention->query) != type || (type != Type::kHalf && precision != Precision::kHalf))
      continue;
    net.steps[index].op = "Attention";
    net.steps[index].work = *attention;
  }
  Prune(net);
}

}  // namespace runnel::cuda
