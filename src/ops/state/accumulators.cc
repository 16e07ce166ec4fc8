// The ops of conditional accumulators, on which SyncReplicasOptimizer gathers its workers' gradients.
#include "ops/arguments.h"
#include "ops/state/accumulator.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class MakeAccumulator : public Kernel {
 public:
  explicit MakeAccumulator(const KernelSetup& setup)
      : handle_(SharedOrPrivateHandle(setup, "N10tensorflow26ConditionalAccumulatorBaseE")),
        options_{setup.attrs.Type("dtype"), setup.attrs.ShapeValue("shape"), setup.op.starts_with("Sparse"),
                 setup.attrs.Choice("reduction_type", {"MEAN", "SUM"}) == 0} {
    Require(IsPlain(options_.dtype) && options_.dtype != DType::kBool, "an accumulator cannot add ",
            options_.dtype, "; use a numeric dtype");
  }

  void Run(KernelContext& c) const override {
    const auto& handle = c.SetOutput(0, handle_).scalar<ResourceHandle>();
    const auto found =
        LookupOrCreate<Accumulator>(c, handle, [&] { return std::make_shared<Accumulator>(options_); });
    Require(found->options() == options_, "accumulator '", handle.name,
            "' exists with another kind, dtype, shape or reduction; give each its own shared_name");
  }

 private:
  Tensor handle_;
  Accumulator::Options options_;
};

std::shared_ptr<Accumulator> Find(KernelContext& c, bool is_sparse) {
  std::shared_ptr<Accumulator> accumulator = c.Lookup<Accumulator>(0);
  Require(accumulator->options().is_sparse == is_sparse, "accumulator '", c.handle(0).name, "' is ",
          is_sparse ? "dense" : "sparse", "; use the ops of that kind");
  return accumulator;
}

void ApplyDense(KernelContext& c) {
  Find(c, false)->Apply(ReadScalarIndex(c.input(1), "local_step"), {c.input(2)});
}

class ApplySparse : public Kernel {
 public:
  explicit ApplySparse(const KernelSetup& setup) : has_known_shape_(setup.attrs.Bool("has_known_shape")) {}

  void Run(KernelContext& c) const override {
    const Tensor& rows = c.input(2);
    const Tensor& values = c.input(3);
    Require(rows.rank() == 1, "Input indices should be vector but received shape: ", rows.shape());
    Require(values.rank() > 0, "Values cannot be 0-dimensional.");
    Require(values.dim(0) == rows.dim(0), "Expected ", rows.dim(0), " non-empty input values, got ",
            values.dim(0));
    const std::shared_ptr<Accumulator> accumulator = Find(c, true);
    if (has_known_shape_) CheckShape(accumulator->options().shape, c.input(4).ToInts());
    accumulator->Apply(ReadScalarIndex(c.input(1), "local_step"), {values, rows.ToInts()});
  }

 private:
  static void CheckShape(const PartialShape& declared, const std::vector<int64_t>& given) {
    Require(declared.dims.size() <= given.size(), "Shape mismatch: expected shape rank at least ",
            declared.dims.size(), ", got ", given.size());
    for (size_t axis = 0; axis < declared.dims.size(); ++axis) {
      Require(declared.dims[axis] < 0 || declared.dims[axis] == given[axis],
              "Shape mismatch: expected shape dim ", axis, " to be ", declared.dims[axis], ", got ",
              given[axis]);
    }
  }

  bool has_known_shape_;
};

class TakeGradient : public AsyncKernel {
 public:
  explicit TakeGradient(const KernelSetup& setup)
      : dtype_(setup.attrs.Type("dtype")), is_sparse_(setup.op.starts_with("Sparse")) {}

  void Start(KernelContext& c, Done done) const override {
    const std::shared_ptr<Accumulator> accumulator = Find(c, is_sparse_);
    Require(accumulator->options().dtype == dtype_, "the accumulator holds ", accumulator->options().dtype,
            ", not ", dtype_);
    const int32_t count = ReadScalarIndex(c.input(1), "num_required");
    Require(count > 0, "num_required must be positive, but is ", count);
    const auto attempt = [&c, accumulator, count] {
      std::optional<Gradient> result = accumulator->TryToTake(count);
      if (result) SetOutputs(c, accumulator->options(), *result);
      return result.has_value();
    };
    accumulator->When(c.step().cancellation, attempt, std::move(done));
  }

 private:
  static void SetOutputs(KernelContext& c, const Accumulator::Options& options, Gradient& result) {
    if (options.is_sparse) {
      std::vector<int64_t> shape{options.shape.dims.empty() ? -1 : options.shape.dims[0]};
      for (int axis = 1; axis < result.values.rank(); ++axis) shape.push_back(result.values.dim(axis));
      c.SetOutput(0, Tensor::Vector(result.rows));
      c.SetOutput(2, Tensor::Vector(shape));
    }
    c.SetOutput(options.is_sparse ? 1 : 0, std::move(result.values));
  }

  DType dtype_;
  bool is_sparse_;
};

void SetGlobalStep(KernelContext& c) {
  c.Lookup<Accumulator>(0)->SetGlobalStep(ReadScalarIndex(c.input(1), "new_global_step"));
}

void NumAccumulated(KernelContext& c) { c.SetOutput(0, Tensor::Scalar(c.Lookup<Accumulator>(0)->count())); }

}  // namespace

void AddAccumulatorOps(OpRegistry& ops) {
  constexpr std::string_view kMakerAttrs =
      ") where dtype: type, shape: shape, container: string = '', shared_name: string = '', "
      "reduction_type: string = 'MEAN'";
  for (const bool is_resource : {false, true}) {
    const char* prefix = is_resource ? "stateful Resource" : "";
    const char* handle = is_resource ? "(handle: resource" : "(handle: ref string";
    ops.Add<MakeAccumulator>(Cat(is_resource ? prefix : "stateful ", "ConditionalAccumulator() -> ", handle,
                                 kMakerAttrs, is_resource ? " => {}" : " => {...}"));
    ops.Add(Cat("updates_state ", prefix, "AccumulatorApplyGradient", handle,
                ", local_step: int64, gradient: dtype) -> () where dtype: type"),
            ApplyDense);
    ops.Add<TakeGradient>(Cat(prefix, "AccumulatorTakeGradient", handle,
                              ", num_required: int32) -> (average: dtype) where dtype: type => {...}"));
    ops.Add(Cat(prefix, "AccumulatorSetGlobalStep", handle, ", new_global_step: int64) -> ()"),
            SetGlobalStep);
    ops.Add(Cat(prefix, "AccumulatorNumAccumulated", handle, ") -> (num_accumulated: int32) => {}"),
            NumAccumulated);
  }
  ops.Add<MakeAccumulator>(
      Cat("stateful SparseConditionalAccumulator() -> (handle: ref string", kMakerAttrs, " => {...}"));
  ops.Add<ApplySparse>(
      "updates_state SparseAccumulatorApplyGradient(handle: ref string, local_step: int64, "
      "gradient_indices: int64, gradient_values: dtype, gradient_shape: int64) -> () where dtype: type, "
      "has_known_shape: bool");
  ops.Add<TakeGradient>(
      "SparseAccumulatorTakeGradient(handle: ref string, num_required: int32) -> (indices: int64, "
      "values: dtype, shape: int64) where dtype: type => {?} {...} {?}");
}

}  // namespace runnel
