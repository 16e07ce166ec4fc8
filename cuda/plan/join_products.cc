#include <algorithm>
#include <map>

#include "cuda/net/map_builder.h"
#include "cuda/plan/passes.h"

namespace runnel::cuda {
namespace {

// The same elements, once rows of `width` have become the columns from `first` of rows of `pitch`.
std::optional<View> Spread(View view, int64_t width, int64_t first, int64_t pitch) {
  int64_t last_column = view.offset % width;
  for (int axis = 0; axis < view.rank(); ++axis) {
    int64_t& stride = view.strides[axis];
    if (stride < 0) return std::nullopt;
    if (stride % width != 0) last_column += stride * (view.sizes[axis] - 1);
    if (stride % width == 0) stride = stride / width * pitch;
  }
  view.offset = view.offset / width * pitch + view.offset % width + first;
  return last_column < width ? std::optional(view) : std::nullopt;
}

// Whether the step can read a buffer whose rows of `width` have gaps between them.
bool AllowsGaps(Work& work, int buffer, int64_t width) {
  if (std::holds_alternative<Convolution>(work) || std::holds_alternative<Pool>(work)) return false;
  if (const auto* product = std::get_if<Product>(&work)) {
    for (const std::optional<View>& addend : {product->epilogue.bias, product->epilogue.residual}) {
      if (addend && addend->buffer == buffer) return false;
    }
  }
  if (const auto* map = std::get_if<Map>(&work)) {
    for (const Instruction& instruction : map->code) {
      if (instruction.op == Op::kGather && instruction.view.buffer == buffer) return false;
    }
  }
  bool allows = true;
  ForEachView(work, [&](const View& view, bool /*is_written*/) {
    if (view.buffer == buffer) allows &= Spread(view, width, 0, width).has_value();
  });
  return allows;
}

bool MayJoin(Net& net, const Traffic& traffic, const Product& product) {
  const auto is_weight = [&](const View& view) { return net.buffers[view.buffer].constant != nullptr; };
  const int64_t width = product.out.sizes.back();
  return product.out.rank() == 2 && width % kAlignment == 0 && net.IsWhole(product.out) &&
         is_weight(product.b) && !product.epilogue.residual &&
         (!product.epilogue.bias || is_weight(*product.epilogue.bias)) &&
         std::ranges::all_of(traffic.readers[product.out.buffer], [&](int reader) {
           return reader != Traffic::kCaller && AllowsGaps(net.steps[reader].work, product.out.buffer, width);
         });
}

// The first of `group` becomes the wide product. The copies that make its weights go to `setup`.
void Join(Net& net, const Traffic& traffic, const std::vector<int>& group, std::vector<Step>& setup) {
  const auto product_at = [&](int index) -> Product& { return std::get<Product>(net.steps[index].work); };
  int64_t pitch = 0;
  for (const int index : group) pitch += product_at(index).out.sizes[1];
  Product wide = product_at(group[0]);
  const Type type = net.TypeOf(wide.out);
  wide.b = net.AddBuffer(type, {wide.b.sizes[0], pitch});
  wide.out = net.AddBuffer(type, {wide.out.sizes[0], pitch});
  if (wide.epilogue.bias) wide.epilogue.bias = net.AddBuffer(type, {pitch});
  int64_t first = 0;
  for (const int index : group) {
    const Product& part = product_at(index);
    const int64_t width = part.out.sizes[1];
    const std::string& name = net.steps[index].name;
    setup.push_back({name, "Copy", CopyMap(net, part.b, wide.b.Sliced(1, first, width))});
    if (wide.epilogue.bias)
      setup.push_back(
          {name, "Copy", CopyMap(net, *part.epilogue.bias, wide.epilogue.bias->Sliced(0, first, width))});
    for (const int reader : traffic.readers[part.out.buffer]) {
      ForEachView(net.steps[reader].work, [&](View& view, bool /*is_written*/) {
        if (view.buffer != part.out.buffer) return;
        view = *Spread(view, width, first, pitch);
        view.buffer = wide.out.buffer;
      });
    }
    first += width;
  }
  product_at(group[0]) = wide;
}

}  // namespace

void JoinProducts(Net& net) {
  const Traffic traffic(net);
  using Key = std::tuple<int, int64_t, Dims, Dims, bool, Activation>;
  std::map<Key, std::vector<int>> groups;
  for (int index = 0; index < std::ssize(net.steps); ++index) {
    const auto* product = std::get_if<Product>(&net.steps[index].work);
    if (product == nullptr || !MayJoin(net, traffic, *product)) continue;
    const View& a = product->a;
    groups[{a.buffer, a.offset, a.sizes, a.strides, product->epilogue.bias.has_value(),
            product->epilogue.activation}]
        .push_back(index);
  }
  std::vector<Step> setup;
  for (const auto& [key, group] : groups) {
    if (group.size() > 1) Join(net, traffic, group, setup);
  }
  net.steps.insert(net.steps.begin(), setup.begin(), setup.end());
  Prune(net);
}

}  // namespace runnel::cuda
