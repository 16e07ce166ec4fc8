// The rules of datasets and iterators, whose handles are all scalars.
#include "graph/shapes/rule.h"

namespace runnel {

void AddDataRules(ShapeRules& rules) {
  rules.Add(
      "AssertCardinalityDataset BatchDataset BatchDatasetV2 CacheDataset CacheDatasetV2 ConcatenateDataset "
      "FilterDataset FinalizeDataset FixedLengthRecordDataset FixedLengthRecordDatasetV2 FlatMapDataset "
      "GeneratorDataset IgnoreErrorsDataset InterleaveDataset LegacyParallelInterleaveDatasetV2 ListDataset "
      "MapAndBatchDataset MapDataset MaxIntraOpParallelismDataset ModelDataset NonSerializableDataset "
      "OptimizeDataset OptimizeDatasetV2 OptionsDataset PaddedBatchDataset PaddedBatchDatasetV2 "
      "ParallelBatchDataset ParallelInterleaveDatasetV2 ParallelInterleaveDatasetV3 "
      "ParallelInterleaveDatasetV4 "
      "ParallelMapDataset ParallelMapDatasetV2 PrefetchDataset PrivateThreadPoolDataset RandomDataset "
      "RandomDatasetV2 RangeDataset RepeatDataset RewriteDataset ScanDataset ShardDataset "
      "ShuffleAndRepeatDataset ShuffleAndRepeatDatasetV2 ShuffleDataset ShuffleDatasetV3 SkipDataset "
      "TFRecordDataset TFRecordDatasetV2 TakeDataset TakeWhileDataset TensorDataset TensorSliceDataset "
      "TextLineDataset UnbatchDataset UnwrapDatasetVariant WrapDatasetVariant ZipDataset",
      "");
  rules.Add(
      "AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3 AnonymousMultiDeviceIterator "
      "AnonymousMultiDeviceIteratorV3 DatasetCardinality DummyMemoryCache DummySeedGenerator GetOptions "
      "Iterator "
      "IteratorFromStringHandle IteratorFromStringHandleV2 IteratorGetDevice IteratorGetNextAsOptional "
      "IteratorToStringHandle IteratorV2 MultiDeviceIterator MultiDeviceIteratorFromStringHandle "
      "MultiDeviceIteratorInit MultiDeviceIteratorToStringHandle OneShotIterator",
      "");
  rules.Add(
      "DatasetToSingleElement IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard "
      "ReduceDataset",
      "@output_shapes");
  rules.Add(
      "AutoShardDataset ComputeBatchSize DatasetFromGraph DatasetToGraphV2 DirectedInterleaveDataset "
      "GroupByWindowDataset RebatchDataset RebatchDatasetV2 WindowDataset",
      "");
  rules.Add("RemoteCall", "...");
}

}  // namespace runnel
