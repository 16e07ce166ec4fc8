// Calls that were not inlined, and what lowering needs for If, Case and While.
#include <algorithm>
#include <atomic>

#include "graph/device_name.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/data/batching.h"
#include "ops/data/slices.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// A kernel that calls the function in one of its attributes.
class Caller : public AsyncKernel {
 protected:
  Caller(const KernelSetup& setup, std::string_view attr)
      : function_(setup.attrs.Function(attr)), runtime_(setup.functions) {
    if (runtime_ == nullptr) throw Unimplemented("functions cannot be called here");
  }

  const Callable& function() const {
    const Callable* callable = callable_.load(std::memory_order_acquire);
    if (callable == nullptr) {
      callable = &runtime_->Instantiate(function_);
      callable_.store(callable, std::memory_order_release);
    }
    return *callable;
  }

  static std::vector<Tensor> TakeInputs(KernelContext& c, int first) {
    std::vector<Tensor> inputs;
    inputs.reserve(c.num_inputs());
    for (int index = first; index < c.num_inputs(); ++index) inputs.push_back(c.TakeInput(index));
    return inputs;
  }

  static void SetOutputs(KernelContext& c, std::vector<Tensor>& results) {
    Require(std::ssize(results) == c.num_outputs(), "the function returns ", results.size(),
            " values but the node declares ", c.num_outputs());
    for (int index = 0; index < c.num_outputs(); ++index) c.SetOutput(index, std::move(results[index]));
  }

  // Calls the function on the inputs from `first` on, and makes its results the outputs.
  void Forward(KernelContext& c, int first, Done done) const {
    function().Start(c.shared_step(), TakeInputs(c, first), c.call_depth() + 1,
                     [&c, done = std::move(done)](Status status, std::vector<Tensor> results) {
                       if (status.ok()) status = Capture([&] { SetOutputs(c, results); });
                       done(std::move(status));
                     });
  }

 private:
  FunctionAttr function_;
  FunctionRuntime* runtime_;
  mutable std::atomic<const Callable*> callable_{nullptr};
};

class Call : public Caller {
 public:
  explicit Call(const KernelSetup& setup) : Caller(setup, "f") {}

  void Start(KernelContext& c, Done done) const override { Forward(c, 0, std::move(done)); }
};

class RemoteCall : public Caller {
 public:
  explicit RemoteCall(const KernelSetup& setup) : Caller(setup, "f") {}

  void Start(KernelContext& c, Done done) const override {
    const auto& target = WithRank(c.input(0), 0, "target").scalar<std::string>();
    if (target != c.device().name && !IsInTaskOf(DeviceName::Parse(target), c.device())) {
      throw Unimplemented("a function cannot be called on '", target, "' from ", c.device().name,
                          "; keep a dataset and its iterators on one task");
    }
    Forward(c, 1, std::move(done));
  }

 private:
  static bool IsInTaskOf(DeviceName target, const Device& device) {
    target.index.reset();
    return target.Agrees(DeviceName::Parse(device.name));
  }
};

class For : public Caller {
 public:
  explicit For(const KernelSetup& setup) : Caller(setup, "body") {}

  void Start(KernelContext& c, Done done) const override {
    const int64_t start = ReadScalarIndex(c.input(0), "start");
    const int64_t limit = ReadScalarIndex(c.input(1), "limit");
    const int64_t delta = ReadScalarIndex(c.input(2), "delta");
    Require(start == limit || (start < limit ? delta > 0 : delta < 0), "Invalid start/limit/delta: ", start,
            " ", limit, " ", delta, "; delta must lead from start to limit");
    Continue(std::shared_ptr<Loop>(
        new Loop{c, function(), std::move(done), start, limit, delta, TakeInputs(c, 3)}));
  }

 private:
  struct Loop {
    KernelContext& c;
    const Callable& body;
    Done done;
    int64_t counter, limit, delta;
    std::vector<Tensor> values;
    Status status;
    // Of the caller and the callback, whichever finishes last goes on, so the stack does not grow.
    std::atomic<int> unfinished = 0;
  };

  static void Continue(const std::shared_ptr<Loop>& loop) {
    KernelContext& c = loop->c;
    while (loop->status.ok() &&
           (loop->delta > 0 ? loop->counter < loop->limit : loop->counter > loop->limit)) {
      if (c.step().cancellation.cancelled()) return loop->done(c.step().cancellation.reason());
      loop->values.insert(loop->values.begin(), Tensor::Scalar(static_cast<int32_t>(loop->counter)));
      loop->counter += loop->delta;
      loop->unfinished = 2;
      loop->body.Start(c.shared_step(), std::move(loop->values), c.call_depth() + 1,
                       [loop](Status status, std::vector<Tensor> results) {
                         loop->status = std::move(status);
                         loop->values = std::move(results);
                         if (--loop->unfinished == 0) Continue(loop);
                       });
      if (--loop->unfinished != 0) return;
    }
    loop->done(!loop->status.ok() ? loop->status : Capture([&] { SetOutputs(c, loop->values); }));
  }
};

// Calls the function on each row of the arguments, all at once, and stacks the results.
class MapRows : public Caller {
 public:
  explicit MapRows(const KernelSetup& setup)
      : Caller(setup, "f"),
        mapped_(std::ssize(setup.attrs.TypeList("Targuments"))),
        shapes_(setup.attrs.List("output_shapes").shapes) {
    Require(mapped_ > 0 && shapes_.size() == setup.output_types.size(),
            "it needs an argument, and a shape for each output");
  }

  void Start(KernelContext& c, Done done) const override {
    const std::vector<Tensor> inputs = TakeInputs(c, 0);
    data::Slices rows({inputs.begin(), inputs.begin() + mapped_});
    const int64_t count = rows.left();
    std::vector<std::vector<Tensor>> arguments(count);
    for (std::vector<Tensor>& row : arguments) {
      rows.Take(row);
      row.insert(row.end(), inputs.begin() + mapped_, inputs.end());
    }
    const Callable& body = function();
    const std::shared_ptr<Calls> calls(new Calls{c, std::move(done), std::vector<Status>(count),
                                                 std::vector<std::vector<Tensor>>(count), count + 1});
    for (int64_t row = 0; row < count; ++row) {
      body.Start(c.shared_step(), std::move(arguments[row]), c.call_depth() + 1,
                 [this, calls, row](Status status, std::vector<Tensor> results) {
                   calls->statuses[row] = std::move(status);
                   calls->results[row] = std::move(results);
                   Arrive(*calls);
                 });
    }
    Arrive(*calls);
  }

 private:
  struct Calls {
    KernelContext& c;
    Done done;
    std::vector<Status> statuses;
    std::vector<std::vector<Tensor>> results;
    std::atomic<int64_t> unfinished;
  };

  void Arrive(Calls& calls) const {
    if (--calls.unfinished != 0) return;
    const auto failed = std::ranges::find(calls.statuses, false, &Status::ok);
    calls.done(failed != calls.statuses.end() ? *failed : Capture([&] {
      for (int output = 0; output < calls.c.num_outputs(); ++output)
        calls.c.SetOutput(output, Stacked(calls, output));
    }));
  }

  Tensor Stacked(const Calls& calls, int output) const {
    std::vector<Tensor> rows;
    for (const std::vector<Tensor>& results : calls.results) {
      Require(results.size() == shapes_.size(), "the function returns ", results.size(),
              " values but the node declares ", shapes_.size());
      const Tensor& row = rows.emplace_back(results[output]);
      Require(row.dtype() == calls.c.output_dtype(output),
              "Mismatch in function return type and expected output type for result: ", output);
      Require(shapes_[output].Admits(row.shape()) && row.shape() == rows[0].shape(),
              "Mismatch in function retval shape, ", row.shape(), ", and expected output shape, ",
              shapes_[output]);
    }
    if (!rows.empty()) return data::Stack(rows, 1)[0];
    Shape none = {0};
    for (const int64_t size : shapes_[output].dims) none.Append(std::max<int64_t>(size, 0));
    return Tensor::Zeros(calls.c.output_dtype(output), none);
  }

  int64_t mapped_;
  std::vector<PartialShape> shapes_;
};

// Which branch of a Case suits this device; one past the named ones is the default.
class DeviceIndex : public Kernel {
 public:
  explicit DeviceIndex(const KernelSetup& setup) {
    const std::vector<std::string>& names = setup.attrs.Strings("device_names");
    index_ = static_cast<int32_t>(std::find(names.begin(), names.end(), "CPU") - names.begin());
  }
  void Run(KernelContext& c) const override { c.SetOutput(0, Tensor::Scalar(index_)); }

 private:
  int32_t index_;
};

bool Truth(const Tensor& value) {
  if (value.rank() > 0) return value.elements() > 0;
  if (value.dtype() == DType::kBool) return *value.data<bool>();
  if (value.dtype() == DType::kString) return !value.scalar<std::string>().empty();
  return CastTo(DType::kBool, value).scalar<bool>();
}

class ToBool : public Kernel {
 public:
  explicit ToBool(const KernelSetup& setup) : takes_bool_(setup.input_types[0].dtype == DType::kBool) {}
  void Run(KernelContext& c) const override { c.SetOutput(0, Tensor::Scalar(Truth(c.input(0)))); }
  ScalarFunction scalar_function() const override { return takes_bool_ ? &CopyBool : nullptr; }

 private:
  static void CopyBool(const void* a, const void* /*b*/, void* out) { std::memcpy(out, a, sizeof(bool)); }

  bool takes_bool_;
};

// What one branch returns in place of a value that only the other computes.
class FakeParam : public Kernel {
 public:
  explicit FakeParam(const KernelSetup& setup) {
    for (const int64_t size : setup.attrs.ShapeValue("shape").dims) shape_.Append(std::max<int64_t>(size, 0));
  }
  void Run(KernelContext& c) const override { c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), shape_)); }

 private:
  Shape shape_;
};

}  // namespace

void AddFunctionOps(OpRegistry& ops) {
  constexpr std::string_view kCall =
      "PartitionedCall(args: Tin) -> (output: Tout) where Tin: list(type), Tout: list(type), f: func, "
      "config: string = '', config_proto: string = '', executor_type: string = '' => {...}";
  ops.Add<Call>(Cat("hides_state ", kCall));
  ops.Add<Call>(Cat("stateful Stateful", kCall));
  for (const char* kind : {"stateful ", "hides_state Stateless"}) {
    ops.Declare(Cat(
        kind,
        "If(cond: Tcond, input: Tin) -> (output: Tout) where Tcond: type, Tin: list(type), "
        "Tout: list(type), then_branch: func, else_branch: func, output_shapes: list(shape) = [] => {...}"));
    ops.Declare(Cat(kind,
                    "Case(branch_index: int32, input: Tin) -> (output: Tout) where Tin: list(type), "
                    "Tout: list(type), branches: list(func), output_shapes: list(shape) = [] => {...}"));
    ops.Declare(Cat(kind,
                    "While(input: T) -> (output: T) where T: list(type), cond: func, body: func, "
                    "output_shapes: list(shape) = [], parallel_iterations: int = 10 => {...}"));
  }
  ops.Add<RemoteCall>(
      "stateful RemoteCall(target: string, args: Tin) -> (output: Tout) where Tin: list(type), "
      "Tout: list(type), f: func => {...}");
  ops.Add<For>(
      "hides_state For(start: int32, limit: int32, delta: int32, input: T) -> (output: T) "
      "where T: list(type), body: func => {...}");
  ops.Add<MapRows>(
      "hides_state MapDefun(arguments: Targuments, captured_inputs: Tcaptured) -> (output: output_types) "
      "where Targuments: list(type), Tcaptured: list(type) = [], output_types: list(type), output_shapes: "
      "list(shape), f: func, max_intra_op_parallelism: int = 1 => {...}");
  ops.Add("stateful SyncDevice() -> ()", [](KernelContext&) {});
  ops.Add<DeviceIndex>("stateful DeviceIndex() -> (index: int32) where device_names: list(string) => {}");
  ops.Add<ToBool>("ToBool(input: T) -> (output: bool) where T: type => {}");
  ops.Add<FakeParam>("FakeParam() -> (output: dtype) where dtype: type, shape: shape => {...}");
}

}  // namespace runnel
