// Ops that take ragged tensors apart by rows, or build them from rows.

#include <cmath>

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/reduce.h"
#include "ops/sparse/boxes.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"
#include "tensor/handles.h"

namespace runnel {
namespace {

// Each level's splits end at the number of rows of the next, and the last at that of the values.
struct Ragged {
  // From the splits, outermost first, and then the values.
  static Ragged Of(std::span<const Tensor> parts) {
    Ragged x{std::vector<Dims>(parts.size() - 1), parts.back()};
    for (int64_t level = std::ssize(x.splits) - 1; level >= 0; --level) {
      x.splits[level] = ReadSplits(parts[level], x.Rows(level + 1));
    }
    return x;
  }
  static Ragged OfInputs(const KernelContext& c, int count) {
    std::vector<Tensor> parts(count);
    for (int i = 0; i < count; ++i) parts[i] = c.input(i);
    return Of(parts);
  }

  int64_t Rows(size_t level) const {
    return level < splits.size() ? std::ssize(splits[level]) - 1
                                 : WithRankAtLeast(values, 1, "the values").dim(0);
  }

  // Adds a level of splits for each axis of `shape` but the first.
  void AddUniformLevels(const Shape& shape) {
    for (int axis = 1; axis < shape.rank(); ++axis) {
      // The tensor refuses a count that memory cannot hold.
      Dims& level = splits.emplace_back(Tensor(DType::kInt64, shape.Sub(0, axis)).elements() + 1);
      for (int64_t i = 0; i < std::ssize(level); ++i) level[i] = i * shape[axis];
    }
  }

  void SetOutputs(KernelContext& c) const {
    Require(std::ssize(splits) + 1 == c.num_outputs(), "the result has ragged rank ", splits.size(),
            ", but the attributes ask for ", c.num_outputs() - 1);
    for (int i = 0; i + 1 < c.num_outputs(); ++i) SetIndexVector(c, i, splits[i]);
    c.SetOutput(c.num_outputs() - 1, values);
  }

  std::vector<Dims> splits;
  Tensor values;
};

void RaggedGather(KernelContext& c) {
  const Ragged params = Ragged::OfInputs(c, c.num_inputs() - 1);
  const Tensor& indices = c.input(c.num_inputs() - 1);
  Dims rows = ReadIndices(indices);
  CheckIndices(rows, indices.shape(), params.Rows(0), "indices");
  Ragged result;
  result.AddUniformLevels(indices.shape());
  for (const Dims& splits : params.splits) {
    Dims& taken = result.splits.emplace_back(1);
    for (const int64_t row : rows) {
      taken.push_back(taken.back() + splits[row + 1] - splits[row]);
      Require(taken.back() >= 0, "the result has too many values");
    }
    Tensor items(DType::kInt64, {taken.back()});
    int64_t* next = items.mutable_data<int64_t>();
    for (const int64_t row : rows) {
      for (int64_t item = splits[row]; item < splits[row + 1]; ++item) *next++ = item;
    }
    rows = ReadIndices(items);
  }
  result.values = TakeRows(params.values, rows);
  // A scalar index leaves its one row without the splits around it.
  if (indices.rank() == 0 && !result.splits.empty()) result.splits.erase(result.splits.begin());
  result.SetOutputs(c);
}

template <class T>
uint64_t RangeLength(T start, T limit, T delta) {
  Require(delta != 0, "Requires delta != 0");
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  if constexpr (std::is_integral_v<T>) {
    const auto distance = static_cast<uint64_t>(delta > 0 ? limit - start : start - limit);
    return (distance - 1) / static_cast<uint64_t>(delta > 0 ? delta : -delta) + 1;
  } else {
    const T length = std::ceil(std::abs((limit - start) / delta));
    return length < 0x1p63 ? static_cast<uint64_t>(length) : UINT64_MAX;
  }
}

void RaggedRange(KernelContext& c) {
  int64_t rows = -1;
  for (int i = 0; i < 3; ++i) {
    const Tensor& x = c.input(i);
    Require(x.rank() == 0 || (x.rank() == 1 && (rows < 0 || rows == x.dim(0))),
            "starts, limits, and deltas must have the same shape, and be scalars or vectors");
    if (x.rank() == 1) rows = x.dim(0);
  }
  if (rows < 0) rows = 1;
  const DType wide = c.output_dtype(1) == DType::kInt32 ? DType::kInt64 : WidenedDType(c.output_dtype(1));
  const Tensor inputs[] = {CastTo(wide, c.input(0)), CastTo(wide, c.input(1)), CastTo(wide, c.input(2))};
  const uint64_t most = c.output_dtype(0) == DType::kInt32 ? INT32_MAX : INT64_MAX;
  Dispatch<Types<int64_t, float, double>>(wide, [&]<class T>() {
    const auto at = [&](int input, int64_t row) {
      return inputs[input].data<T>()[row * inputs[input].rank()];
    };
    Dims splits(rows + 1);
    for (int64_t row = 0; row < rows; ++row) {
      const uint64_t length = RangeLength(at(0, row), at(1, row), at(2, row));
      Require(length <= most - splits[row], "Requires ((limit - start) / delta) <= ", most,
              ", over all rows");
      splits[row + 1] = splits[row] + static_cast<int64_t>(length);
    }
    Tensor values(wide, {splits.back()});
    T* out = values.mutable_data<T>();
    for (int64_t row = 0; row < rows; ++row) {
      T value = at(0, row);
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i, value += at(2, row)) out[i] = value;
    }
    SetIndexVector(c, 0, splits);
    c.SetOutput(1, CastTo(c.output_dtype(1), values));
  });
}

class RaggedValue : public VariantValue {
 public:
  explicit RaggedValue(std::vector<Tensor> splits_and_values) : parts(std::move(splits_and_values)) {
    Require(!parts.empty(), "a ragged variant has no values");
  }

  static const RaggedValue& In(const VariantValue* value) {
    const auto* ragged = dynamic_cast<const RaggedValue*>(value);
    Require(ragged != nullptr,
            "a variant doesn't hold a RaggedTensorVariant; make it with RaggedTensorToVariant");
    return *ragged;
  }

  EncodedVariant Encode() const override { return {std::string(kRaggedVariant), "", parts}; }
  Variant ZerosLike() const override { return WithValues(ZerosLikeTensor(parts.back())); }

  Variant Plus(const VariantValue& other) const override {
    const Ragged a = Ragged::Of(parts);
    const Ragged b = Ragged::Of(In(&other).parts);
    Require(
        a.splits == b.splits && a.values.shape() == b.values.shape() && a.values.dtype() == b.values.dtype(),
        "Can't add RaggedTensorVariants that differ in their splits, shape or dtype");
    Tensor sum(a.values.dtype(), a.values.shape());
    ApplyBinary(FindReducer(Reduction::kSum, sum.dtype()).combine, kPlainElementNs, a.values, b.values, sum);
    return WithValues(std::move(sum));
  }

  std::vector<Tensor> parts;

 private:
  Variant WithValues(Tensor values) const {
    auto result = std::make_shared<RaggedValue>(parts);
    result->parts.back() = std::move(values);
    return result;
  }
};

class RaggedToVariant : public Kernel {
 public:
  explicit RaggedToVariant(const KernelSetup& setup) : is_batched_(setup.attrs.Bool("batched_input")) {}

  void Run(KernelContext& c) const override {
    const Ragged x = Ragged::OfInputs(c, c.num_inputs());
    std::vector<Tensor> parts(c.num_inputs());
    if (!is_batched_) {
      for (int i = 0; i < c.num_inputs(); ++i) parts[i] = c.input(i);
      return void(c.SetOutput(0, Tensor::Scalar<Variant>(std::make_shared<RaggedValue>(std::move(parts)))));
    }
    for (int64_t row = 0; Variant & out : c.Allocate(0, {x.Rows(0)}).mutable_span<Variant>()) {
      parts.clear();
      int64_t first = row;
      int64_t last = ++row;
      for (size_t level = 0; level < x.splits.size(); ++level) {
        const Dims& splits = x.splits[level];
        if (level > 0) {
          std::vector<int64_t> own(splits.begin() + first, splits.begin() + last + 1);
          for (int64_t& split : own) split -= splits[first];
          parts.push_back(CastTo(c.input(0).dtype(), Tensor::Vector(own)));
        }
        first = splits[first];
        last = splits[last];
      }
      parts.push_back(SliceRows(x.values, first, last));
      if (x.splits.empty()) parts.back().Reshape(x.values.shape().Sub(1, x.values.rank()));
      out = std::make_shared<RaggedValue>(parts);
    }
  }

 private:
  bool is_batched_;
};

class RaggedFromVariant : public Kernel {
 public:
  explicit RaggedFromVariant(const KernelSetup& setup) : inner_rank_(setup.attrs.Int("input_ragged_rank")) {}

  void Run(KernelContext& c) const override {
    const Tensor& boxes = c.input(0);
    const int levels = c.num_outputs() - 1;
    const int inner = levels == 0 ? 0 : levels - boxes.rank();
    Require(inner >= 0 && (inner_rank_ == -1 || inner_rank_ == inner), "output_ragged_rank, ", levels,
            ", must be input_ragged_rank, ", inner_rank_, ", plus the rank of encoded_ragged, ",
            boxes.rank());
    const DType dtype = c.output_dtype(levels);
    std::vector<Ragged> items;
    for (const Variant& box : boxes.span<Variant>()) {
      const std::vector<Tensor>& parts = RaggedValue::In(box.get()).parts;
      Require(std::ssize(parts) == inner + 1,
              "Encoded input RaggedTensorVariant has ragged_rank=", parts.size() - 1, ", not ", inner);
      Require(parts.back().dtype() == dtype, "Expected values Tensor dtype: ", dtype,
              ", found: ", parts.back().dtype());
      Require(inner == 0 || parts[0].dtype() == c.output_dtype(0),
              "Expected row_splits Tensor dtype: ", c.output_dtype(0), ", found: ", parts[0].dtype());
      items.push_back(Ragged::Of(parts));
    }
    if (boxes.rank() == 0) return items[0].SetOutputs(c);
    Ragged result;
    if (levels > 0) result = StackSplits(boxes.shape(), items, inner);
    // Without splits the values are stacked, and with them joined along their first axis.
    const int first_axis = levels > 0 ? 1 : 0;
    std::vector<Tensor> values;
    Shape shape{levels > 0 ? result.splits.back().back() : boxes.elements()};
    for (const Ragged& item : items) {
      const Shape own = JoinShapes({shape[0]}, item.values.shape(), first_axis);
      if (values.empty()) shape = own;
      Require(own == shape, "All flat_values must have compatible shapes, but two are ",
              items[0].values.shape(), " and ", item.values.shape());
      values.push_back(item.values);
    }
    result.values = JoinElements(dtype, values).Reshaped(shape);
    result.SetOutputs(c);
  }

 private:
  static Ragged StackSplits(const Shape& outer, const std::vector<Ragged>& items, int inner) {
    Ragged result;
    result.AddUniformLevels(outer);
    for (int level = -1; level < inner; ++level) {
      Dims& all = result.splits.emplace_back(1);
      for (const Ragged& item : items) {
        const Dims whole{0, item.Rows(0)};
        const Dims& own = level < 0 ? whole : item.splits[level];
        const int64_t base = all.back();
        for (size_t i = 1; i < own.size(); ++i) all.push_back(base + own[i]);
        Require(all.back() >= 0, "the result has too many values");
      }
    }
    return result;
  }

  int64_t inner_rank_;
};

// A row whose gradient is not a ragged value had none, and gets zeros.
void RaggedToVariantGradient(KernelContext& c) {
  const std::span<const Variant> boxes = c.input(0).span<Variant>();
  const Dims splits = ReadIndexVector(c.input(1), "row_splits");
  const Shape shape = WithRank(c.input(2), 1, "dense_values_shape").ToShape();
  Require(splits.empty() || splits.size() == boxes.size() + 1, "there are ", splits.size(),
          " row_splits for ", boxes.size(), " gradients");
  Tensor& out = c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), shape));
  const int64_t row_length = shape.rank() == 0 ? 1 : shape.Product(1, shape.rank());
  int64_t done = 0;
  for (size_t i = 0; i < boxes.size(); ++i) {
    const auto* ragged = dynamic_cast<const RaggedValue*>(boxes[i].get());
    const __int128 count = ragged != nullptr ? ragged->parts.back().elements()
                           : splits.empty()  ? shape.elements() / std::ssize(boxes)
                                             : __int128{splits[i + 1] - splits[i]} * row_length;
    Require(count >= 0 && count <= shape.elements() - done, "the gradients have more values than fit in ",
            shape);
    if (ragged != nullptr) CopyElements(ragged->parts.back(), 0, out, done, static_cast<int64_t>(count));
    done += static_cast<int64_t>(count);
  }
  Require(done == shape.elements(), "the gradients have ", done, " values, which do not fill ", shape);
}

// As the library loads, since a graph's constants are decoded before any op is looked up.
[[gnu::constructor]] void RegisterDecoderOfRagged() {
  RegisterVariantDecoder(std::string(kRaggedVariant), [](const EncodedVariant& encoded) -> Variant {
    return std::make_shared<RaggedValue>(encoded.tensors);
  });
}

}  // namespace

void AddRaggedRowOps(OpRegistry& ops) {
  ops.Add(
      "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK * Tsplits, params_dense_values: Tvalues, "
      "indices: Tindices) -> (output_nested_splits: OUTPUT_RAGGED_RANK * Tsplits, "
      "output_dense_values: Tvalues) where Tvalues: type, Tindices: type, Tsplits: type = int64, "
      "PARAMS_RAGGED_RANK: int, OUTPUT_RAGGED_RANK: int => {?} {...}",
      RaggedGather);
  ops.Add(
      "RaggedRange(starts: T, limits: T, deltas: T) -> (rt_nested_splits: Tsplits, rt_dense_values: T) "
      "where T: type = int32, Tsplits: type = int64 => {?}",
      RaggedRange);
  ops.Add<RaggedToVariant>(
      "RaggedTensorToVariant(rt_nested_splits: RAGGED_RANK * Tsplits, rt_dense_values: Tvalues) "
      "-> (encoded_ragged: variant) where RAGGED_RANK: int, Tvalues: type, Tsplits: type = int64, "
      "batched_input: bool => {...}");
  ops.Add<RaggedFromVariant>(
      "RaggedTensorFromVariant(encoded_ragged: variant) "
      "-> (output_nested_splits: output_ragged_rank * Tsplits, output_dense_values: Tvalues) "
      "where input_ragged_rank: int, output_ragged_rank: int, Tvalues: type, Tsplits: type = int64 "
      "=> {?} {...}");
  ops.Add(
      "RaggedTensorToVariantGradient(encoded_ragged_grad: variant, row_splits: Tsplits, "
      "dense_values_shape: int32) -> (dense_values_grad: Tvalues) where Tvalues: type, Tsplits: type = int64 "
      "=> {...}",
      RaggedToVariantGradient);
}

}  // namespace runnel
