#include <algorithm>
#include <cmath>

#include "cuda/net/map_builder.h"
#include "cuda/tests/cases.h"
#include "cuda/tests/twin.h"

namespace runnel::cuda::test {
namespace {

Dims Slid(const View& image, const Window& window, int64_t channels) {
  Dims sizes{image.sizes[0], 0, 0, channels};
  for (const int axis : {0, 1}) {
    const int64_t padded = image.sizes[1 + axis] + window.padding_before[axis] + window.padding_after[axis];
    sizes[1 + axis] =
        (padded - (window.size[axis] - 1) * window.dilation[axis] - 1) / window.stride[axis] + 1;
  }
  return sizes;
}

}  // namespace

std::shared_ptr<void> Case::Draw(Type type, int64_t count, double low, double high) {
  const auto data = std::make_shared<std::vector<int64_t>>(count);
  for (int64_t index = 0; index < count; ++index) {
    const double value = low + (high - low) * static_cast<double>(random_()) * 0x1p-32;
    Set(type, data->data(), index, Widened(type) == Type::kFloat ? value : std::floor(value));
  }
  return {data, data->data()};
}

View Case::Add(Work work, View out) {
  uses_libraries |= std::holds_alternative<Product>(work) || std::holds_alternative<Convolution>(work);
  net.steps.push_back({"step" + std::to_string(net.steps.size()), "Test", std::move(work)});
  return out;
}

View Case::Input(const Dims& sizes, Type type, double low, double high) {
  inputs.push_back(Draw(type, ProductOf(sizes), low, high));
  View view = net.AddBuffer(type, sizes);
  net.inputs.push_back(view.buffer);
  return view;
}

View Case::InputOf(const std::vector<double>& values, Type type) {
  View view = Input({std::ssize(values)}, type);
  for (int64_t index = 0; index < std::ssize(values); ++index)
    Set(type, inputs.back().get(), index, values[index]);
  return view;
}

View Case::Weight(const Dims& sizes, double scale, Type type) {
  return net.AddBuffer(type, sizes, Draw(type, ProductOf(sizes), -scale, scale));
}

View Case::Apply(Op op, const std::vector<View>& operands) {
  Dims sizes;
  for (const View& operand : operands) {
    sizes.insert(sizes.begin(), std::max<int64_t>(0, operand.rank() - std::ssize(sizes)), 1);
    std::transform(operand.sizes.rbegin(), operand.sizes.rend(), sizes.rbegin(), sizes.rbegin(),
                   std::ranges::max);
  }
  MapBuilder map(net, sizes);
  std::vector<int> loads(operands.size());
  std::ranges::transform(operands, loads.begin(), [&](const View& operand) { return map.Load(operand); });
  const int value = map.Apply(op, loads);
  const View out =
      net.AddBuffer(map.TypeOf(value) == Type::kBool ? Type::kBool : net.TypeOf(operands.back()), sizes);
  map.Store(out, value);
  return Add(map.Finish(), out);
}

View Case::Scale(const View& x, double factor) {
  MapBuilder map(net, x.sizes);
  const View out = net.AddBuffer(net.TypeOf(x), x.sizes);
  const int value = map.Load(x);
  map.Store(out, map.Apply(Op::kMul, {value, map.NumberLike(value, factor)}));
  return Add(map.Finish(), out);
}

View Case::Cast(const View& x, Type type) {
  MapBuilder map(net, x.sizes);
  const View out = net.AddBuffer(type, x.sizes);
  map.Store(out, map.Cast(map.Load(x), type));
  return Add(map.Finish(), out);
}

View Case::Reduce(Op op, const View& x, int axes) {
  Dims sizes = x.sizes;
  std::fill(sizes.end() - axes, sizes.end(), 1);
  const View out = net.AddBuffer(net.TypeOf(x), sizes);
  MapBuilder map(net, x.sizes, x.elements() / out.elements());
  map.Store(out, map.Apply(op, {map.Load(x)}));
  return Add(map.Finish(), out);
}

View Case::Softmax(const View& x) {
  MapBuilder map(net, x.sizes, x.sizes.back());
  const View out = net.AddBuffer(net.TypeOf(x), x.sizes);
  map.Store(out, map.Softmax(map.Load(x)));
  return Add(map.Finish(), out);
}

View Case::Gather(const View& table, const View& indices) {
  const View out = net.AddBuffer(net.TypeOf(table), {indices.elements(), table.sizes[1]});
  MapBuilder map(net, out.sizes);
  const int index = map.Load(*indices.Reshaped({indices.elements(), 1}));
  map.Store(out, map.Gather(table.Sliced(0, 0, 1), index, table.sizes[0], table.strides[0]));
  return Add(map.Finish(), out);
}

View Case::Multiply(const View& a, const View& b, const Dims& order) {
  Dims sizes = a.sizes;
  sizes.back() = b.sizes.back();
  View out = net.AddBuffer(net.TypeOf(a), sizes);
  if (!order.empty()) out = View::Dense(out.buffer, out.Permuted(order).sizes).Permuted(Inverse(order));
  return Add(Product{a, b, out}, out);
}

View Case::Convolve(const View& image, const View& filter, Window window) {
  window.size = {filter.sizes[0], filter.sizes[1]};
  const View out = net.AddBuffer(net.TypeOf(image), Slid(image, window, filter.sizes[3]));
  return Add(Convolution{image, filter, out, window}, out);
}

View Case::PoolOf(const View& image, const Window& window, bool averages, bool counts_padding) {
  const View out = net.AddBuffer(net.TypeOf(image), Slid(image, window, image.sizes[3]));
  return Add(Pool{image, out, window, averages, counts_padding}, out);
}

Case& Case::Output(const View& x) {
  const bool is_new = net.IsWhole(x) && std::ranges::count(net.inputs, x.buffer) == 0 &&
                      std::ranges::count(net.outputs, x.buffer) == 0;
  net.outputs.push_back(is_new ? x.buffer : Cast(x, net.TypeOf(x)).buffer);
  return *this;
}

std::vector<const void*> Case::Pointers() const {
  std::vector<const void*> pointers(inputs.size());
  std::ranges::transform(inputs, pointers.begin(), &std::shared_ptr<void>::get);
  return pointers;
}

Outputs Expected(const Case& example) { return LoadTwin(example.net)->Run(example.Pointers(), nullptr); }

testing::AssertionResult Agree(const Case& example, const Outputs& got, const Outputs& expected,
                               Precision precision) {
  for (size_t output = 0; output < expected.size(); ++output) {
    const Buffer& buffer = example.net.buffers[example.net.outputs[output]];
    double largest = 1e-3;
    for (int64_t index = 0; index < buffer.elements; ++index) {
      const double value = Get(buffer.type, expected[output].get(), index);
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const double share = buffer.type == Type::kHalf || precision != Precision::kFloat ? 5e-3 : 3e-5;
    const double tolerance = Widened(buffer.type) == Type::kFloat ? share * largest : 0;
    for (int64_t index = 0; index < buffer.elements; ++index) {
      const double a = Get(buffer.type, got.at(output).get(), index);
      const double b = Get(buffer.type, expected[output].get(), index);
      if (a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b))) continue;
      return testing::AssertionFailure()
             << example.name << ", precision " << static_cast<int>(precision) << ": element " << index
             << " of output " << output << " is " << a << ", not " << b;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace runnel::cuda::test
