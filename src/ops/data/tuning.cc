// Ops that change how fast a dataset is, and those that carry its options.
#include "base/timer.h"
#include "ops/data/function.h"
#include "ops/data/read_ahead.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

Opener Prefetch(Dataset& dataset) {
  const int64_t size = dataset.Int(1, "buffer_size");
  Require(size >= kAutotune, "buffer_size must be >= 0, or -1 to tune it, but is ", size);
  Opener input = PassThrough(dataset);
  if (size == 0) return input;
  return [=] { return std::make_unique<ReadAhead>(input(), ReadAheadOptions{.capacity = size}); };
}

// Waits before each element, and holds no thread while it does.
class SleepIterator : public Iterator {
 public:
  SleepIterator(const Opener& input, int64_t micros) : input_(input()), delay_(micros) {}

  void Transfer(State& state) override { state.Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (!alarm_) {
      deadline_ = Timer::Clock::now() + delay_;
      alarm_.emplace(delay_, pump.Waker());
    }
    const Pull pull = Timer::Clock::now() < deadline_ ? Pull::kPending : input_->Next(pump, out);
    if (pull != Pull::kPending) alarm_.reset();
    return pull;
  }

  IteratorPtr input_;
  std::chrono::microseconds delay_;
  Timer::Clock::time_point deadline_;
  std::optional<Timer> alarm_;
};

Opener Sleep(Dataset& dataset) {
  constexpr int64_t kYear = int64_t{365} * 86'400'000'000;
  const int64_t micros = dataset.Int(1, "sleep_microseconds");
  Require(micros >= 0, "`sleep_microseconds` must be >= 0");
  return Opens<SleepIterator>(PassThrough(dataset), std::min(micros, kYear));
}

// All the branches yield the same elements, so the first will do.
Opener FirstBranch(Dataset& dataset) {
  const std::vector<FunctionAttr>& branches = dataset.attrs().List("branches").functions;
  const std::vector<int64_t>& lengths = dataset.attrs().Ints("other_arguments_lengths");
  const auto captured = dataset.recipe.inputs.begin() + 3;
  Require(!branches.empty() && lengths.size() == branches.size() && lengths[0] >= 0 &&
              lengths[0] <= dataset.recipe.inputs.end() - captured,
          "there must be a branch, and other_arguments_lengths must have an entry for each");
  const auto branch = std::make_shared<const Function>(dataset.recipe.functions, branches[0],
                                                       Element(captured, captured + lengths[0]));
  return [branch, input = dataset.Argument(0)] { return Expand(branch, {input}); };
}

// Pipelines run on the process's own threads, so the handle names nothing.
std::unique_ptr<Kernel> MakeThreadPoolHandle(const KernelSetup& setup) {
  Require(setup.attrs.Int("num_threads") >= 0, "`num_threads` must be >= 0");
  return std::make_unique<FixedHandles>(std::vector{SharedOrPrivateHandle(setup, "ThreadPoolResource")});
}

Opener WithOptions(Dataset& dataset) {
  dataset.options.push_back(dataset.attrs().String("serialized_options"));
  return PassThrough(dataset);
}

void GetOptions(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(Dataset::From(c.input(0))->MergedOptions()));
}

// TensorFlow wraps a dataset to keep it off a GPU.
void ForwardDataset(KernelContext& c) {
  Dataset::From(c.input(0));
  c.SetOutput(0, c.TakeInput(0));
}

}  // namespace

void AddTuningOps(OpRegistry& ops) {
  AddDataset<Prefetch>(
      ops, "PrefetchDataset(input_dataset: variant, buffer_size: int64)",
      {kTyped, kNamed, "slack_period: int = 0, legacy_autotune: bool = true, buffer_size_min: int = 0"});
  AddDataset<WithOptions>(ops, "OptionsDataset(input_dataset: variant)",
                          {"serialized_options: string, ", kTyped, kNamed});
  AddDataset<Sleep>(ops, "SleepDataset(input_dataset: variant, sleep_microseconds: int64)", {kTyped});
  AddDataset<FirstBranch>(
      ops,
      "ChooseFastestBranchDataset(input_dataset: variant, ratio_numerator: int64, ratio_denominator: int64, "
      "other_arguments: Targuments)",
      {kTyped,
       "Targuments: list(type), num_elements_per_branch: int, branches: list(func), other_arguments_lengths: "
       "list(int)"});
  ops.Add(
      "stateful ThreadPoolHandle() -> (handle: resource) where num_threads: int, max_intra_op_parallelism: "
      "int = 1, "
      "display_name: string, container: string = '', shared_name: string = '' => {}",
      MakeThreadPoolHandle);
  ops.Add("GetOptions(input_dataset: variant) -> (serialized_options: string) => {}", GetOptions);
  ops.Add("stateful WrapDatasetVariant(input_handle: variant) -> (output_handle: variant) => {}",
          ForwardDataset);
  ops.Add("stateful UnwrapDatasetVariant(input_handle: variant) -> (output_handle: variant) => {}",
          ForwardDataset);

  constexpr std::string_view kConfigs = "optimization_configs: list(string) = []";
  for (const auto& [call, attrs] : std::initializer_list<std::pair<std::string_view, std::string_view>>{
           {"FinalizeDataset(input_dataset: variant)", "has_captured_ref: bool = false"},
           {"MaxIntraOpParallelismDataset(input_dataset: variant, max_intra_op_parallelism: int64)", ""},
           {"ModelDataset(input_dataset: variant)",
            "algorithm: int = 0, cpu_budget: int = 0, ram_budget: int = 0"},
           {"NonSerializableDataset(input_dataset: variant)", ""},
           {"OptimizeDataset(input_dataset: variant, optimizations: string)", kConfigs},
           {"OptimizeDatasetV2(input_dataset: variant, optimizations_enabled: string, "
            "optimizations_disabled: string, optimizations_default: string)",
            kConfigs},
           {"PrivateThreadPoolDataset(input_dataset: variant, num_threads: int64)", ""},
           {"ChooseFastestDataset(input_datasets: N * variant)", "N: int, num_experiments: int"},
           {"ThreadPoolDataset(input_dataset: variant, thread_pool: resource)", ""},
           {"RewriteDataset(input_dataset: variant, rewrite_name: string)", ""}}) {
    AddDataset<PassThrough>(ops, call, {kTyped, attrs});
  }
}

}  // namespace runnel::data
