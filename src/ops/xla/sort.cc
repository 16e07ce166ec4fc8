// Sorting along an axis, by keys or by any comparator.

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/parallel.h"
#include "graph/attr_key.h"
#include "kernels/cast.h"
#include "ops/xla/axes.h"
#include "ops/xla/element_function.h"
#include "runtime/registry.h"

namespace runnel::xla {
namespace {

// Integers in the order of the elements. Floats are in IEEE 754's total order, with NaN at the ends.
Axes OrderedKeys(const Tensor& keys) {
  const bool is_float = WidenedDType(keys.dtype()) == DType::kFloat || keys.dtype() == DType::kDouble;
  const Tensor wide = CastTo(is_float ? DType::kDouble : DType::kInt64, keys);
  Axes ordered = wide.Bitcast(DType::kInt64, wide.shape()).ToInts();
  for (int64_t& key : ordered)
    key ^= keys.dtype() == DType::kUInt64 ? INT64_MIN : is_float && key < 0 ? INT64_MAX : 0;
  return ordered;
}

// Sorts the positions of each run of `length`. Equal keys keep their order.
void SortByKeys(const Tensor& keys, bool descends, int64_t length, Axes& positions) {
  const Axes ordered = OrderedKeys(keys);
  const double row_ns = 4 * static_cast<double>(length * std::bit_width<uint64_t>(length));
  ParallelFor(keys.elements() / length, row_ns, [&](int64_t begin, int64_t end) {
    std::vector<std::pair<int64_t, int64_t>> row(length);
    for (int64_t first = begin * length; first < end * length; first += length) {
      for (int64_t i = 0; i < length; ++i)
        row[i] = {descends ? ~ordered[first + i] : ordered[first + i], first + i};
      std::ranges::sort(row);
      for (int64_t i = 0; i < length; ++i) positions[first + i] = row[i].second;
    }
  });
}

// Calls sort(operands, length, positions) with `axis` made the last, and sets the outputs in that order.
template <class Sort>
void SortAlong(KernelContext& c, int64_t given_axis, const Sort& sort) {
  Tensors values = AlikeInputs(c, 0, c.num_outputs());
  const int axis = NormalizeAxis(given_axis, values[0].rank());
  const Axes order = Joined(OtherAxes(values[0].rank(), {axis}), {axis});
  for (Tensor& value : values) value = Permuted(value, order);
  const Shape shape = values[0].shape();
  Axes positions(shape.elements());
  std::iota(positions.begin(), positions.end(), 0);
  if (!positions.empty()) sort(values, shape.back(), positions);
  for (int index = 0; index < c.num_outputs(); ++index)
    c.SetOutput(index, Permuted(ElementsAt(values[index], positions).Reshaped(shape), Inverse(order)));
}

void SortByFirst(KernelContext& c) {
  SortAlong(c, -1, [](const Tensors& values, int64_t length, Axes& positions) {
    SortByKeys(values[0], false, length, positions);
  });
}

// Whether `right` computes from the odd arguments just what `left` does from the even ones.
bool Mirrors(Endpoint left, Endpoint right, absl::flat_hash_set<std::pair<Node*, Node*>>& seen) {
  constexpr size_t kMostNodes = 256;
  left = SourceOf(left);
  right = SourceOf(right);
  const Node& a = *left.node;
  const Node& b = *right.node;
  if (a.op != b.op || left.port != right.port || seen.size() > kMostNodes) return false;
  if (a.op == "_Arg")
    return a.attrs.Int("index") % 2 == 0 && b.attrs.Int("index") == a.attrs.Int("index") + 1;
  if (!seen.emplace(left.node, right.node).second) return true;
  const auto key = [](const Node& node) {
    return AttrKey(FunctionAttr{"", std::make_shared<Attrs>(node.attrs)});
  };
  return key(a) == key(b) &&
         std::ranges::equal(a.inputs, b.inputs, [&](Endpoint x, Endpoint y) { return Mirrors(x, y, seen); });
}

class SortWithComparator : public Kernel {
 public:
  // JAX's comparators are key(a) < key(b) for an integer key, which can be computed once for each element.
  explicit SortWithComparator(const KernelSetup& setup) {
    Graph graph = ElementFunction::Import(setup, "comparator");
    Require(graph.targets.size() == 1 && graph.targets[0]->op == "_Retval",
            "the comparator must return one value");
    Node& result = *graph.targets[0];
    const Node& test = *SourceOf(result.inputs[0]).node;
    absl::flat_hash_set<std::pair<Node*, Node*>> seen;
    descends_ = test.op == "Greater";
    if (descends_ || test.op == "Less") {
      const DType dtype = test.attrs.Type("T");
      has_key_ = WidenedDType(dtype) != DType::kFloat && dtype != DType::kDouble &&
                 Mirrors(test.inputs[0], test.inputs[1], seen);
    }
    if (has_key_) {
      result.attrs.Set("T", test.attrs.Type("T"));
      result.inputs[0] = test.inputs[0];
      Prune(graph);
    }
    function_ = std::make_unique<ElementFunction>(std::move(graph));
  }

  void Run(KernelContext& c) const override {
    SortAlong(c, c.input(c.num_outputs()).ToInt(),
              [&](const Tensors& values, int64_t length, Axes& positions) {
                has_key_ ? SortByKeys(Call(values, values), descends_, length, positions)
                         : SortByNetwork(values, length, positions);
              });
  }

 private:
  Tensor Call(const Tensors& left, const Tensors& right) const {
    Tensors arguments;
    for (size_t index = 0; index < left.size(); ++index)
      arguments.insert(arguments.end(), {left[index], right[index]});
    return (*function_)(std::move(arguments))[0];
  }

  // Batcher's merge exchange. The pairs of a pass are independent, so one call compares them all.
  void SortByNetwork(const Tensors& values, int64_t length, Axes& positions) const {
    const auto top = static_cast<int64_t>(std::bit_ceil<uint64_t>(length) / 2);
    for (int64_t bit = top; bit > 0; bit /= 2) {
      for (int64_t span = top, wanted = 0, gap = bit; gap > 0; gap = span - bit, span /= 2, wanted = bit) {
        Axes slots;
        for (int64_t slot = 0; slot < std::ssize(positions); ++slot) {
          if (slot % length + gap < length && (slot % length & bit) == wanted) slots.push_back(slot);
        }
        Exchange(values, slots, gap, positions);
      }
    }
  }

  void Exchange(const Tensors& values, const Axes& slots, int64_t gap, Axes& positions) const {
    Axes near, far;
    for (const int64_t slot : slots) {
      near.push_back(positions[slot]);
      far.push_back(positions[slot + gap]);
    }
    const Tensor is_before =
        Call(ElementsAt(values, Joined(near, far)), ElementsAt(values, Joined(far, near)));
    for (size_t i = 0; i < slots.size(); ++i) {
      const bool is_reversed = is_before.data<bool>()[slots.size() + i];
      const bool is_tie = is_reversed == is_before.data<bool>()[i];
      if (is_tie ? far[i] < near[i] : is_reversed) std::swap(positions[slots[i]], positions[slots[i] + gap]);
    }
  }

  std::unique_ptr<ElementFunction> function_;
  bool has_key_ = false;
  bool descends_ = false;
};

}  // namespace

void AddSortOps(OpRegistry& ops) {
  ops.Add("XlaSort(input: T) -> (output: T) where T: type => {a}", SortByFirst);
  ops.Add(
      "XlaKeyValueSort(keys: K, values: V) -> (sorted_keys: K, sorted_values: V) where K: type, V: type => "
      "{a} {b}",
      SortByFirst);
  ops.Add<SortWithComparator>(
      "XlaVariadicSort(inputs: T, dimension: int32) -> (outputs: T) where T: list(type), "
      "comparator: func, is_stable: bool => {a}");
}

}  // namespace runnel::xla
