// TensorFlow 1.14's names for tf.data's ops. Each is today's op, less the attributes that came later.
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "ops/all_ops.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

constexpr std::string_view kOldPrefix = "Experimental";

std::unique_ptr<Kernel> MakeRenamedKernel(const KernelSetup& setup) {
  const std::string op = setup.op.substr(kOldPrefix.size());
  Attrs attrs = setup.attrs;
  FillDefaults(*AllOps().FindSignature(op), attrs);
  return AllOps().MakeKernel({setup.node_name, op, attrs, setup.input_types, setup.output_types,
                              setup.constant_inputs, setup.device, setup.functions});
}

// The attribute must have a default with no comma in it.
void RemoveAttr(std::string& signature, std::string_view name) {
  const size_t first = signature.find(Cat(" ", name, ": "), signature.find(" where "));
  const size_t end = std::min(signature.find(',', first), signature.find(" =>", first));
  if (end != std::string::npos && signature[end] == ',') return void(signature.erase(first, end + 1 - first));
  const size_t before = signature[first - 1] == ',' ? first - 1 : signature.rfind(" where", first);
  signature.erase(before, end - before);
}

}  // namespace

// After the ops themselves.
void AddOldDataNames(OpRegistry& ops) {
  const std::map<std::string_view, absl::string_view> later_attrs{
      {"AssertNextDataset", ""},
      {"AutoShardDataset", "num_replicas"},
      {"BytesProducedStatsDataset", ""},
      {"CSVDataset", ""},
      {"ChooseFastestDataset", ""},
      {"DatasetCardinality", "cardinality_options"},
      {"DatasetToTFRecord", ""},
      {"DenseToSparseBatchDataset", ""},
      {"DirectedInterleaveDataset", "stop_on_empty_dataset"},
      {"GroupByReducerDataset", ""},
      {"GroupByWindowDataset", "metadata"},
      {"IgnoreErrorsDataset", ""},
      {"IteratorGetDevice", ""},
      {"LatencyStatsDataset", ""},
      {"MapAndBatchDataset", "metadata"},
      {"MatchingFilesDataset", ""},
      {"MaxIntraOpParallelismDataset", ""},
      {"NonSerializableDataset", ""},
      {"ParallelInterleaveDataset", "metadata"},
      {"ParseExampleDataset", "ragged_keys ragged_value_types ragged_split_types"},
      {"PrivateThreadPoolDataset", ""},
      {"RandomDataset", "metadata"},
      {"RebatchDataset", ""},
      {"ScanDataset", "metadata use_default_device"},
      {"SetStatsAggregatorDataset", ""},
      {"SleepDataset", ""},
      {"SlidingWindowDataset", "drop_remainder"},
      {"SqlDataset", ""},
      {"StatsAggregatorHandle", ""},
      {"StatsAggregatorSummary", ""},
      {"TakeWhileDataset", "metadata"},
      {"ThreadPoolDataset", ""},
      {"ThreadPoolHandle", ""},
      {"UnbatchDataset", "metadata"},
      {"UniqueDataset", "metadata"}};
  for (const std::string_view text : ops.SignatureTexts()) {
    const std::string_view head = text.substr(0, text.find('('));
    const size_t name = head.rfind(' ') + 1;
    const auto found = later_attrs.find(head.substr(name));
    if (found == later_attrs.end()) continue;
    std::string signature = Cat(text.substr(0, name), kOldPrefix, text.substr(name));
    for (const absl::string_view attr : absl::StrSplit(found->second, ' ', absl::SkipEmpty()))
      RemoveAttr(signature, ToStd(attr));
    ops.Add(signature, MakeRenamedKernel);
  }
}

}  // namespace runnel::data
