#include "ops/all_ops.h"

// A file's ops are defined by one function, which only this list calls, so it is declared here too.
#define RUNNEL_ADD(function)  \
  void function(OpRegistry&); \
  function(ops)

namespace runnel {
namespace data {

static void AddOps(OpRegistry& ops) {
  RUNNEL_ADD(AddAssertionOps);
  RUNNEL_ADD(AddBatchingOps);
  RUNNEL_ADD(AddCacheOps);
  RUNNEL_ADD(AddCsvSourceOps);
  RUNNEL_ADD(AddDistributionOps);
  RUNNEL_ADD(AddExampleDatasetOps);
  RUNNEL_ADD(AddFileSourceOps);
  RUNNEL_ADD(AddFoldOps);
  RUNNEL_ADD(AddGraphOps);
  RUNNEL_ADD(AddInterleaveOps);
  RUNNEL_ADD(AddIteratorOps);
  RUNNEL_ADD(AddMappingOps);
  RUNNEL_ADD(AddRandomAccessOps);
  RUNNEL_ADD(AddSeedOps);
  RUNNEL_ADD(AddSequenceOps);
  RUNNEL_ADD(AddServiceOps);
  RUNNEL_ADD(AddShuffleOps);
  RUNNEL_ADD(AddSnapshotOps);
  RUNNEL_ADD(AddSourceOps);
  RUNNEL_ADD(AddSqlSourceOp);
  RUNNEL_ADD(AddStatisticsOps);
  RUNNEL_ADD(AddTuningOps);
  RUNNEL_ADD(AddUniqueDatasetOp);
  RUNNEL_ADD(AddWindowOps);
  RUNNEL_ADD(AddOldDataNames);
}

}  // namespace data

namespace xla {

static void AddOps(OpRegistry& ops) {
  RUNNEL_ADD(AddBitOps);
  RUNNEL_ADD(AddFactorOps);
  RUNNEL_ADD(AddModuleOps);
  RUNNEL_ADD(AddProductOps);
  RUNNEL_ADD(AddScatterOps);
  RUNNEL_ADD(AddSliceOps);
  RUNNEL_ADD(AddSortOps);
  RUNNEL_ADD(AddWindowOps);
}

}  // namespace xla

static OpRegistry MakeAllOps() {
  OpRegistry ops;
  data::AddOps(ops);
  xla::AddOps(ops);
  // array/
  RUNNEL_ADD(AddBlockOps);
  RUNNEL_ADD(AddDiagonalOps);
  RUNNEL_ADD(AddFillOps);
  RUNNEL_ADD(AddGatherOps);
  RUNNEL_ADD(AddJoinAndSplitOps);
  RUNNEL_ADD(AddPadOps);
  RUNNEL_ADD(AddReorderOps);
  RUNNEL_ADD(AddScatterOps);
  RUNNEL_ADD(AddSearchOps);
  RUNNEL_ADD(AddShapeOps);
  RUNNEL_ADD(AddSliceOps);
  // batching/
  RUNNEL_ADD(AddBatchOps);
  RUNNEL_ADD(AddUnbatchOps);
  // collective/
  RUNNEL_ADD(AddCollectiveOps);
  // control/
  RUNNEL_ADD(AddDataflowOps);
  RUNNEL_ADD(AddDebuggingOps);
  RUNNEL_ADD(AddFunctionOps);
  RUNNEL_ADD(AddOffloadedOps);
  RUNNEL_ADD(AddTransferOps);
  RUNNEL_ADD(AddWatchOps);
  RUNNEL_ADD(DeclareCompositeOps);
  // csr/
  RUNNEL_ADD(AddCsrAlgebraOps);
  RUNNEL_ADD(AddCsrMatrixOps);
  // fused/
  RUNNEL_ADD(AddAttentionOps);
  RUNNEL_ADD(AddGatherConcatOps);
  RUNNEL_ADD(AddLayerOps);
  RUNNEL_ADD(AddRowProgramOps);
  // image/
  RUNNEL_ADD(AddBoxOps);
  RUNNEL_ADD(AddColourOps);
  RUNNEL_ADD(AddCropOps);
  RUNNEL_ADD(AddImageCodecOps);
  RUNNEL_ADD(AddImageFilterOps);
  RUNNEL_ADD(AddProjectionOps);
  RUNNEL_ADD(AddRandomCropOps);
  RUNNEL_ADD(AddResizeOps);
  RUNNEL_ADD(AddSuppressionOps);
  // io/
  RUNNEL_ADD(AddCheckpointOps);
  RUNNEL_ADD(AddExampleOps);
  RUNNEL_ADD(AddFileInputOps);
  RUNNEL_ADD(AddFileOps);
  RUNNEL_ADD(AddMessageOps);
  RUNNEL_ADD(AddReaderOps);
  RUNNEL_ADD(AddSequenceExampleOps);
  RUNNEL_ADD(AddSerializationOps);
  RUNNEL_ADD(AddSummaryOps);
  RUNNEL_ADD(AddSummaryWriterOps);
  RUNNEL_ADD(AddWarmStartOps);
  // learning/
  RUNNEL_ADD(AddPointOps);
  RUNNEL_ADD(AddSdcaOps);
  // linalg/
  RUNNEL_ADD(AddBandedOps);
  RUNNEL_ADD(AddCrossProductOps);
  RUNNEL_ADD(AddDecompositionOps);
  RUNNEL_ADD(AddEinsumOps);
  RUNNEL_ADD(AddMatMulOps);
  RUNNEL_ADD(AddSolverOps);
  // math/
  RUNNEL_ADD(AddActivationOps);
  RUNNEL_ADD(AddArithmeticOps);
  RUNNEL_ADD(AddBinningOps);
  RUNNEL_ADD(AddCastOps);
  RUNNEL_ADD(AddCheckNumericsOps);
  RUNNEL_ADD(AddComparisonOps);
  RUNNEL_ADD(AddIntegralOps);
  RUNNEL_ADD(AddIsotonicOps);
  RUNNEL_ADD(AddRankingOps);
  RUNNEL_ADD(AddReductionOps);
  RUNNEL_ADD(AddScanOps);
  RUNNEL_ADD(AddSegmentOps);
  RUNNEL_ADD(AddSelectOps);
  RUNNEL_ADD(AddSequenceOps);
  RUNNEL_ADD(AddSpecialFunctionOps);
  RUNNEL_ADD(AddSumOfListOps);
  RUNNEL_ADD(AddUnaryOps);
  // nn/
  RUNNEL_ADD(AddBatchNormOps);
  RUNNEL_ADD(AddBiasOps);
  RUNNEL_ADD(AddConvolutionOps);
  RUNNEL_ADD(AddCtcDecoderOps);
  RUNNEL_ADD(AddCtcLossOps);
  RUNNEL_ADD(AddDataFormatOps);
  RUNNEL_ADD(AddDilationOps);
  RUNNEL_ADD(AddFractionalPoolingOps);
  RUNNEL_ADD(AddGlobalNormOps);
  RUNNEL_ADD(AddGruOps);
  RUNNEL_ADD(AddLocalResponseOps);
  RUNNEL_ADD(AddLossOps);
  RUNNEL_ADD(AddLstmGradientOps);
  RUNNEL_ADD(AddLstmOps);
  RUNNEL_ADD(AddPatchOps);
  RUNNEL_ADD(AddPoolingOps);
  RUNNEL_ADD(DeclareGrapplerOps);
  // quantized/
  RUNNEL_ADD(AddFakeQuantOps);
  RUNNEL_ADD(AddQuantizeOps);
  RUNNEL_ADD(AddQuantizedArithmeticOps);
  RUNNEL_ADD(AddQuantizedImageOps);
  // random/
  RUNNEL_ADD(AddBasicRandomOps);
  RUNNEL_ADD(AddCandidateOps);
  RUNNEL_ADD(AddIndexShuffleOp);
  RUNNEL_ADD(AddRejectionSamplingOps);
  // signal/
  RUNNEL_ADD(AddAudioOps);
  RUNNEL_ADD(AddFourierOps);
  RUNNEL_ADD(AddWavOps);
  // sparse/
  RUNNEL_ADD(AddCrossOps);
  RUNNEL_ADD(AddRaggedOps);
  RUNNEL_ADD(AddRaggedRowOps);
  RUNNEL_ADD(AddSetOps);
  RUNNEL_ADD(AddSparseArithmeticOps);
  RUNNEL_ADD(AddSparseMergeOps);
  RUNNEL_ADD(AddSparsePieceOps);
  RUNNEL_ADD(AddSparseRecordOps);
  RUNNEL_ADD(AddSparseTensorOps);
  // state/
  RUNNEL_ADD(AddAccumulatorOps);
  RUNNEL_ADD(AddBarrierOps);
  RUNNEL_ADD(AddHeldTensorOps);
  RUNNEL_ADD(AddListOps);
  RUNNEL_ADD(AddMapOps);
  RUNNEL_ADD(AddMutexOps);
  RUNNEL_ADD(AddOptimizerOps);
  RUNNEL_ADD(AddOptionalOps);
  RUNNEL_ADD(AddQueueOps);
  RUNNEL_ADD(AddStackOps);
  RUNNEL_ADD(AddStagingMapOps);
  RUNNEL_ADD(AddStagingOps);
  RUNNEL_ADD(AddTableOps);
  RUNNEL_ADD(AddTensorArrayOps);
  RUNNEL_ADD(AddVariableOps);
  RUNNEL_ADD(AddVariableUpdateOps);
  // text/
  RUNNEL_ADD(AddByteOps);
  RUNNEL_ADD(AddCsvOps);
  RUNNEL_ADD(AddFormatOps);
  RUNNEL_ADD(AddHashOps);
  RUNNEL_ADD(AddJoinOps);
  RUNNEL_ADD(AddNumberTextOps);
  RUNNEL_ADD(AddRegexOps);
  RUNNEL_ADD(AddScriptOps);
  RUNNEL_ADD(AddStringSplitOps);
  RUNNEL_ADD(AddStringTransformOps);
  RUNNEL_ADD(AddSubstringOps);
  RUNNEL_ADD(AddUnicodeOps);
  return ops;
}

const OpRegistry& AllOps() {
  static const OpRegistry* const ops = new OpRegistry(MakeAllOps());
  return *ops;
}

}  // namespace runnel
