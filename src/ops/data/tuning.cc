// Ops that change how fast a dataset is, and those that carry its options.
#include "ops/data/read_ahead.h"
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
           {"RewriteDataset(input_dataset: variant, rewrite_name: string)", ""}}) {
    AddDataset<PassThrough>(ops, call, {kTyped, attrs});
  }
}

}  // namespace runnel::data
