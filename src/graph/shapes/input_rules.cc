// The rules of files, records, text, images, sound, and sparse and ragged tensors.
#include <bit>

#include "graph/shapes/rule.h"

namespace runnel {
namespace {

void Spectrogram(ShapeContext& c) {
  const int64_t window = c.attrs().Int("window_size");
  Require(window > 1 && window <= INT32_MAX, "bad window");
  const int64_t samples = c.Dims(0).at(0);
  const int64_t frames =
      samples >= 0 && samples < window ? 0 : Plus(Over(Plus(samples, -window), c.attrs().Int("stride")), 1);
  c.Set(0, {c.Dims(0).at(1), frames, static_cast<int64_t>(std::bit_ceil<uint64_t>(window) / 2 + 1)});
}

}  // namespace

void AddInputRules(ShapeRules& rules) {
  rules.Add(
      "ReadFile SerializeTensor ShardedFilename ShardedFilespec StringFormat EncodeJpeg "
      "EncodeJpegVariableQuality EncodeWav ScalarSummary MergeSummary HistogramSummary ImageSummary "
      "AudioSummary AudioSummaryV2 TensorSummary TensorSummaryV2 SummaryWriter TextLineReaderV2 "
      "TFRecordReaderV2 WholeFileReaderV2 FixedLengthRecordReaderV2 IdentityReaderV2 ReaderRead ReaderReadV2 "
      "ReaderNumRecordsProduced ReaderNumRecordsProducedV2 ReaderNumWorkUnitsCompleted "
      "ReaderNumWorkUnitsCompletedV2",
      "");
  rules.Add(
      "ParseTensor Restore RestoreSlice RestoreV2 TextLineReader TFRecordReader WholeFileReader "
      "FixedLengthRecordReader IdentityReader DecodeImage DecodePng DecodeJpeg DecodeBmp DecodeGif",
      "...");
  rules.Add("MatchingFiles ReaderReadUpTo ReaderReadUpToV2", "?");
  rules.Add("ParseExample ParseExampleV2", "? ?; ?; ?; a @dense_shapes; ?");
  rules.Add("ParseSingleExample", "? 1; ?; 1; @dense_shapes");
  rules.Add("ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample", "? ?; ?; ?; ...");

  rules.Add(
      "AsString DecodeBase64 EncodeBase64 DecodeCSV DecodeCompressed RegexFullMatch RegexReplace "
      "StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringUpper StringStrip "
      "StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber UnicodeScript "
      "UnicodeTranscode",
      "a");
  rules.Add("StringJoin", [](ShapeContext& c) {
    Sizes joint;
    for (int index = 0; index < std::ssize(c.inputs); ++index) joint = Broadcast(joint, c.Dims(index));
    c.Set(0, joint);
  });
  rules.Add("Substr", "a|b");
  rules.Add("DecodeRaw DecodePaddedRaw", "a ?");
  rules.Add("StringSplit StringSplitV2", "? 2; ?; 2");
  rules.Add("StringNGrams", "?; b");
  rules.Add("Fingerprint", "a[0] ?");
  rules.Add("UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode", "?");

  rules.Add(
      "RGBToHSV HSVToRGB AdjustContrastv2 AdjustHue AdjustSaturation DrawBoundingBoxes DrawBoundingBoxesV2",
      "a");
  rules.Add(
      "ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ResizeNearestNeighborGrad "
      "ScaleAndTranslate ExtractGlimpse ExtractGlimpseV2 QuantizedResizeBilinear",
      "a[0] *b a[3];");
  rules.Add("ResizeBilinearGrad ResizeBicubicGrad ScaleAndTranslateGrad", "a[0] b[1:3] a[3]");
  rules.Add("ImageProjectiveTransformV2 ImageProjectiveTransformV3", "a[0] *c a[3]");
  rules.Add("CropAndResize", "b[0] *d a[3]");
  rules.Add("CropAndResizeGradBoxes", "c");
  rules.Add("CropAndResizeGradImage", "*d");
  rules.Add(
      "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 "
      "NonMaxSuppressionWithOverlaps",
      "?;");
  rules.Add("NonMaxSuppressionV5", "?; ?;");
  rules.Add("CombinedNonMaxSuppression", "a[0] ? 4; a[0] ?; a[0] ?; a[0]");
  rules.Add("SampleDistortedBoundingBox SampleDistortedBoundingBoxV2 StatelessSampleDistortedBoundingBox",
            "3; 3; 1 1 4");
  rules.Add("DecodeAndCropJpeg", "? ? ?");
  rules.Add("ExtractJpegShape", "3");
  rules.Add("EncodePng", "a[:-3]");
  rules.Add("DecodeWav", "? ?;");
  rules.Add("AudioSpectrogram", Spectrogram);
  rules.Add("Mfcc", "a[0] a[1] @dct_coefficient_count");

  rules.Add("SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul SparseSoftmax", "b");
  rules.Add("SparseAdd SparseSlice SparseSparseMaximum SparseSparseMinimum", "? a[1]; ?; c");
  rules.Add(
      "SparseConcat SparseSplit SparseReduceSumSparse SparseReduceMaxSparse DeserializeSparse "
      "DeserializeManySparse DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation "
      "DenseCountSparseOutput SparseCountSparseOutput RaggedCountSparseOutput RaggedTensorToSparse",
      "? ?; ?");
  rules.Add("SparseCross SparseCrossV2 SparseCrossHashed", "? 2; ?; 2");
  rules.Add("SparseAddGrad", "b[0]; c[0]");
  rules.Add("SparseSliceGrad", "b[0]");
  rules.Add("SparseReorder", "a; b");
  rules.Add("SparseReshape", "a[0] c; c");
  rules.Add("SparseFillEmptyRows", "? a[1]; ?; ?; b");
  rules.Add("RaggedFillEmptyRows", "?; ?; ?; b");
  rules.Add("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", "a;");
  rules.Add("SparseToDense", "*b");
  rules.Add("SparseTensorDenseAdd", "d");
  rules.Add("SparseTensorDenseMatMul", [](ShapeContext& c) {
    ApplyFormula(
        Cat(c.attrs().Bool("adjoint_a") ? "*c[1] " : "*c[0] ", c.attrs().Bool("adjoint_b") ? "d[0]" : "d[1]"),
        c);
  });
  rules.Add("AddSparseToTensorsMap", "");
  rules.Add("AddManySparseToTensorsMap", "*c[0]");
  rules.Add("TakeManySparseFromTensorsMap", "? ?; ?");
  rules.Add("SerializeSparse", "3");
  rules.Add("SerializeManySparse", "? 3");
  rules.Add("RaggedRange RaggedCross", "?");
  rules.Add("RaggedGather RaggedTensorFromVariant", "?; ...");
  rules.Add(
      "SparseReduceSum SparseReduceMax SetSize EditDistance RaggedTensorToTensor RaggedTensorToVariant "
      "RaggedTensorToVariantGradient",
      "...");
}

}  // namespace runnel
