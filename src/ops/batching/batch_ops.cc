// The ops that join concurrent steps into one batch.

#include "base/hash.h"
#include "graph/attr_key.h"
#include "graph/state_changes.h"
#include "ops/all_ops.h"
#include "ops/batching/batcher.h"
#include "ops/batching/shared_state.h"
#include "ops/sparse/entries.h"
#include "runtime/shared_functions.h"

namespace runnel {
namespace {

BatchOptions ReadBatchOptions(const Attrs& attrs) {
  constexpr std::string_view kSplits = "enable_large_batch_splitting";
  BatchOptions options{.most_call_rows = attrs.Int("max_batch_size"),
                       .most_batch_rows = attrs.Int("max_batch_size"),
                       .timeout = std::chrono::microseconds(attrs.Int("batch_timeout_micros")),
                       .most_waiting_batches = attrs.Int("max_enqueued_batches"),
                       .most_running_batches = attrs.Int("num_batch_threads"),
                       .allowed_sizes = attrs.Ints("allowed_batch_sizes")};
  if (attrs.Has(kSplits) && attrs.Bool(kSplits) && !options.allowed_sizes.empty())
    options.most_batch_rows = options.allowed_sizes.back();
  return options;
}

// A call of the first `count` inputs, whose results become the outputs.
BatchCall CallOfKernel(KernelContext& c, int count, AsyncKernel::Done done) {
  BatchCall call{.cancellation = {c.shared_step(), &c.step().cancellation}};
  for (int index = 0; index < count; ++index) call.inputs.push_back(c.input(index));
  call.done = [&c, done = std::move(done)](const Status& status, std::vector<Tensor> results) {
    done(!status.ok() ? status : Capture([&] {
      Require(std::ssize(results) == c.num_outputs(), "the function returns ", results.size(),
              " values but Tout has ", c.num_outputs());
      for (int index = 0; index < c.num_outputs(); ++index) {
        Require(results[index].dtype() == c.output_dtype(index), "the function returns ", results[index],
                " where Tout has ", c.output_dtype(index));
        c.SetOutput(index, std::move(results[index]));
      }
    }));
  };
  return call;
}

class BatchFunction : public AsyncKernel {
 public:
  explicit BatchFunction(const KernelSetup& setup)
      : function_(setup.attrs.Function("f")),
        runtime_(setup.functions),
        batched_inputs_(static_cast<int>(setup.attrs.TypeList("Tin").size())),
        // Inlining can give one name to the nodes of different functions.
        batcher_(ShareByName<Batcher>(setup,
                                      Cat(setup.attrs.String("batching_queue"), " ", AttrKey(function_)),
                                      ReadBatchOptions(setup.attrs))) {}

  void Start(KernelContext& c, Done done) const override {
    std::shared_ptr<SharedFunctions> functions = SharedFunctions::Keep(runtime_);
    std::call_once(is_prepared_, [&] {
      callable_ = &functions->Instantiate(function_);
      may_repeat_ = !MayChangeState(functions->library(), function_.name, AllOps());
    });
    std::vector<Tensor> captured;
    for (int index = batched_inputs_; index < c.num_inputs(); ++index) captured.push_back(c.input(index));
    BatchCall call = CallOfKernel(c, batched_inputs_, std::move(done));
    call.may_repeat = may_repeat_;
    // The batch goes on for the other calls if this one's step is cancelled and its plan is dropped.
    call.run = [functions = std::move(functions), callable = callable_, captured = std::move(captured),
                depth = c.call_depth() + 1](std::shared_ptr<Step> step, std::vector<Tensor> inputs,
                                            ResultsCallback results) {
      inputs.insert(inputs.end(), captured.begin(), captured.end());
      callable->Start(std::move(step), std::move(inputs), depth, std::move(results));
    };
    batcher_->Add(std::move(call));
  }

 private:
  const FunctionAttr function_;
  FunctionRuntime* const runtime_;
  const int batched_inputs_;
  const std::shared_ptr<Batcher> batcher_;
  mutable std::once_flag is_prepared_;
  mutable const Callable* callable_ = nullptr;
  mutable bool may_repeat_ = false;
};

// The last step of a batch gets all of it, with a row of (id, first, end) for each step. The others get none.
std::vector<std::vector<Tensor>> DealToLast(const std::vector<Tensor>& batch, std::span<const int64_t> rows,
                                            int64_t /*padded*/) {
  std::vector<std::vector<Tensor>> results(rows.size());
  std::vector<int64_t> index;
  int64_t first = 0;
  for (size_t call = 0; call < rows.size(); first += rows[call++]) {
    const auto id = static_cast<int64_t>(RandomId());
    index.insert(index.end(), {id, first, first + rows[call]});
    const bool is_last = call + 1 == rows.size();
    for (const Tensor& tensor : batch) results[call].push_back(is_last ? tensor : SliceRows(tensor, 0, 0));
    results[call].push_back(is_last ? Tensor::Of<int64_t>({std::ssize(rows), 3}, index)
                                    : Tensor(DType::kInt64, {0, 3}));
    results[call].push_back(Tensor::Scalar(id));
  }
  return results;
}

class BatchSteps : public AsyncKernel {
 public:
  explicit BatchSteps(const KernelSetup& setup)
      : batcher_(ShareByName<Batcher>(setup, setup.attrs.String("batching_queue"),
                                      ReadBatchOptions(setup.attrs), DealToLast)) {}

  void Start(KernelContext& c, Done done) const override {
    BatchCall call = CallOfKernel(c, c.num_inputs(), std::move(done));
    call.run = [](const std::shared_ptr<Step>& /*step*/, std::vector<Tensor> inputs,
                  const ResultsCallback& results) { results({}, std::move(inputs)); };
    batcher_->Add(std::move(call));
  }

 private:
  const std::shared_ptr<Batcher> batcher_;
};

}  // namespace

void AddBatchOps(OpRegistry& ops) {
  constexpr std::string_view kQueue =
      "num_batch_threads: int, max_batch_size: int, batch_timeout_micros: int, max_enqueued_batches: int = "
      "10, "
      "allowed_batch_sizes: list(int) = [], container: string = '', shared_name: string = '', "
      "batching_queue: string = '', ";
  ops.Add<BatchSteps>(
      Cat("stateful Batch(in_tensors: T) -> (batched_tensors: T, batch_index: int64, id: int64) where ",
          kQueue, "grad_timeout_micros: int, T: list(type) => {...}"));
  // No caller has a priority here, and a batch is always padded upwards.
  ops.Add<BatchFunction>(Cat(
      "stateful BatchFunction(in_tensors: Tin, captured_tensors: Tcaptured) -> (out_tensors: Tout) where ",
      "f: func, ", kQueue,
      "low_priority_max_batch_size: int = 0, low_priority_batch_timeout_micros: int = 0, "
      "low_priority_allowed_batch_sizes: list(int) = [], low_priority_max_enqueued_batches: int = 0, "
      "mixed_priority_policy: string = 'low_priority_padding_with_max_batch_size', "
      "batch_padding_policy: string = 'PAD_UP', Tin: list(type), Tcaptured: list(type), Tout: list(type), "
      "enable_large_batch_splitting: bool = false => {...}"));
}

}  // namespace runnel
