#include "kernels/dnn/attention.h"

#include <algorithm>
#include <array>

#include "runtime/registry.h"

namespace runnel {
namespace {

enum Operand : uint8_t { kQuery, kKey, kValue, kMask, kOutput, kOperands };

// Axes have letters for labels, as in an Einsum. The scores' last is that of the keys.
class Attention : public Kernel {
 public:
  explicit Attention(const KernelSetup& setup)
      : labels_{setup.attrs.String("query"), setup.attrs.String("key"), setup.attrs.String("value"),
                setup.attrs.String("scores"), setup.attrs.String("output")},
        batch_(labels_[kMask]),
        broadcasts_(setup.attrs.Bool("broadcasts")),
        map_{.factor = setup.attrs.Float("factor"), .fill = setup.attrs.Float("fill")} {
    if (setup.input_types.size() > kMask) {
      const DType dtype = setup.input_types[kMask].dtype;
      Require(dtype == DType::kFloat || dtype == DType::kBool, "the mask must be float or bool");
      map_.masking = dtype == DType::kBool ? ScoreMap::Masking::kSelected : ScoreMap::Masking::kAdded;
    }
    const auto is_unique = [](const std::string& labels) {
      return std::ranges::all_of(
          labels, [&](char label) { return label > 0 && std::ranges::count(labels, label) == 1; });
    };
    std::erase_if(batch_, [](char label) { return label == 'q' || label == 'k'; });
    const auto has_only = [&](Operand operand, const std::string& own) {
      const std::string& labels = labels_[operand];
      return labels.find_first_not_of(batch_ + own) == std::string::npos &&
             own.find_first_not_of(labels) == std::string::npos;
    };
    Require(std::ranges::all_of(labels_, is_unique) && batch_.find_first_of("dw") == std::string::npos &&
                has_only(kQuery, "qd") && has_only(kKey, "kd") && has_only(kValue, "kw") &&
                has_only(kMask, "qk") && has_only(kOutput, "qw") && labels_[kMask].ends_with('k') &&
                labels_[kOutput].ends_with('w') && labels_[kOutput].size() == batch_.size() + 2 &&
                setup.input_types.size() <= 4,
            "its labels do not describe attention");
  }

  void Run(KernelContext& c) const override {
    Axes axes{};
    for (const Operand operand : {kQuery, kKey, kMask, kValue}) {
      if (operand < c.num_inputs()) Bind(operand, c.input(operand).shape(), axes);
    }
    Shape shape;
    for (const char label : labels_[kOutput]) shape.Append(axes[label].size.value_or(1));
    Bind(kOutput, shape, axes);
    if (shape.elements() == 0 || axes['k'].size == 0) {
      c.SetOutput(0, Tensor::Zeros(DType::kFloat, shape));
      return;
    }
    const auto strides = [&](Operand operand, char row, char column) {
      return MatrixStrides{axes[row].strides[operand], axes[column].strides[operand]};
    };
    const auto size = [&](char label) { return axes[label].size.value_or(1); };
    float* const output = c.Allocate(0, shape).mutable_data<float>();
    ScoreMap map = map_;
    map.mask_row_stride = axes['q'].strides[kMask];
    map.mask_has_columns = axes['k'].strides[kMask] != 0;
    Attend({.heads = shape.elements() / size('q') / size('w'),
            .queries = size('q'),
            .keys = size('k'),
            .depth = size('d'),
            .width = size('w'),
            .query = strides(kQuery, 'q', 'd'),
            .key = strides(kKey, 'd', 'k'),
            .value = strides(kValue, 'k', 'w'),
            .output_row_stride = axes['q'].strides[kOutput],
            .map = map},
           [&](int64_t head) {
             std::array<int64_t, kOperands> at{};
             for (auto label = batch_.rbegin(); label != batch_.rend(); head /= size(*label++)) {
               for (int operand = 0; operand < kOperands; ++operand)
                 at[operand] += head % size(*label) * axes[*label].strides[operand];
             }
             const auto start = [&](Operand operand) { return c.input(operand).data<float>() + at[operand]; };
             const char* mask = nullptr;
             if (kMask < c.num_inputs())
               mask = static_cast<const char*>(c.input(kMask).raw()) +
                      at[kMask] * PlainSize(c.input(kMask).dtype());
             return AttentionHead{start(kQuery), start(kKey), start(kValue), mask, output + at[kOutput]};
           });
  }

 private:
  struct Axis {
    std::optional<int64_t> size;
    std::array<int64_t, kOperands> strides;
  };
  using Axes = std::array<Axis, 128>;  // By label.

  void Bind(Operand operand, const Shape& shape, Axes& axes) const {
    std::string_view labels = labels_[operand];
    Require(operand == kMask ? shape.rank() <= std::ssize(labels) : shape.rank() == std::ssize(labels),
            "input ", int{operand}, " must have rank ", labels.size(), ", but its shape is ", shape);
    labels.remove_prefix(labels.size() - shape.rank());
    const Dims strides = RowMajorStrides(shape.dims());
    for (int index = 0; index < shape.rank(); ++index) {
      Axis& axis = axes[labels[index]];
      const int64_t size = shape[index];
      const int64_t known = axis.size.value_or(size);
      const bool may_broadcast =
          operand == kMask || (broadcasts_ && batch_.find(labels[index]) != std::string::npos);
      Require(known == size || (may_broadcast && (known == 1 || size == 1)), "Incompatible shapes: axis ",
              index, " of ", shape, " must have the size ", known,
              "; check the shapes of the query, key, value and mask");
      axis.size = size == 1 ? known : size;
      axis.strides[operand] = size == 1 ? 0 : strides[index];
    }
  }

  std::array<std::string, kOperands> labels_;
  std::string batch_;
  bool broadcasts_;
  ScoreMap map_;
};

}  // namespace

// The labels q, k, d and w stand for the queries, the keys, the depth that they share and the values' width.
// A float mask is added to the scores, and a bool one puts `fill` where it is false.
void AddAttentionOps(OpRegistry& ops) {
  ops.Add<Attention>(
      "_RunnelAttention(queries: float, keys: float, values: float, masks: N * M) -> (result: float) "
      "where N: int, M: type, query: string, key: string, value: string, scores: string, output: string, "
      "broadcasts: bool, factor: float, fill: float");
}

}  // namespace runnel
