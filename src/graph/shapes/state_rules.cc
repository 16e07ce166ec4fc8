// The rules of control flow, variables, containers and randomness.
#include "graph/shapes/rule.h"

namespace runnel {
namespace {

constexpr int64_t kMostKnownElements = 64;

void Constant(ShapeContext& c) {
  const Tensor& value = c.attrs().TensorValue("value");
  c.outputs[0].shape = PartialShape(value.shape());
  if ((value.dtype() != DType::kInt16 && value.dtype() != DType::kInt32 && value.dtype() != DType::kInt64) ||
      value.elements() > kMostKnownElements)
    return;
  const Sizes elements = value.ToInts();
  if (std::ranges::none_of(elements, IsSymbol))
    c.outputs[0].elements.emplace(elements.begin(), elements.end());
}

void PassFirst(ShapeContext& c) { c.outputs.assign(c.outputs.size(), c.input(0)); }

void PassEach(ShapeContext& c) {
  for (int index = 0; index < std::ssize(c.outputs); ++index) c.outputs[index] = c.input(index);
}

void Handles(ShapeContext& c) {
  for (size_t index = 0; index < c.outputs.size(); ++index) {
    const PartialShape& shape =
        c.attrs().Has("shape") ? c.attrs().ShapeValue("shape") : c.attrs().Shapes("shapes").at(index);
    c.outputs[index] = {PartialShape(Sizes()), std::nullopt, Declared(shape)};
  }
}

void ReadEach(ShapeContext& c) {
  for (int index = 0; index < std::ssize(c.outputs); ++index)
    c.outputs[index].shape = c.input(index).contents;
}

void EnsureShape(ShapeContext& c) {
  c.outputs[0] = c.input(0);
  PartialShape& shape = c.outputs[0].shape;
  const PartialShape merged = Declared(shape).MergedWith(Declared(c.attrs().ShapeValue("shape")));
  if (!shape.known_rank) shape = merged;
  for (size_t axis = 0; axis < shape.dims.size(); ++axis) {
    if (merged.dims[axis] >= 0) shape.dims[axis] = merged.dims[axis];
  }
}

}  // namespace

void AddStateRules(ShapeRules& rules) {
  rules.Add("Const HostConst", Constant);
  rules.Add(
      "Identity RefIdentity StopGradient PreventGradient Snapshot DeepCopy GuaranteeConst "
      "DebugGradientIdentity DebugGradientRefIdentity Print LoopCond Enter RefEnter Exit RefExit "
      "NextIteration RefNextIteration Switch RefSwitch _SwitchN",
      PassFirst);
  rules.Add("IdentityN _ArrayToList _ListToArray", PassEach);
  rules.Add("EnsureShape", EnsureShape);
  rules.Add("Placeholder PlaceholderV2 PlaceholderWithDefault VariableV2 TemporaryVariable", "@shape");
  // Lowering shows what a function gives. An old Variable's empty shape means any.
  rules.Add(
      "PartitionedCall StatefulPartitionedCall If StatelessIf Case StatelessCase While StatelessWhile For "
      "Variable FakeParam RefSelect Recv _Recv _HostRecv _Arg",
      "...");

  rules.Add("VarHandleOp _VarHandlesOp", Handles);
  rules.Add("ReadVariableOp _ReadVariablesOp", ReadEach);
  rules.Add("Assign", "b");
  rules.Add(
      "AssignAdd AssignSub DestroyTemporaryVariable StridedSliceAssign ScatterAdd ScatterDiv ScatterMax "
      "ScatterMin ScatterMul ScatterSub ScatterUpdate ScatterNdAdd ScatterNdMax ScatterNdMin ScatterNdSub "
      "ScatterNdUpdate ApplyAdaMax ApplyAdadelta ApplyAdagrad ApplyAdagradDA ApplyAdagradV2 ApplyAdam "
      "ApplyAddSign ApplyCenteredRMSProp ApplyFtrl ApplyFtrlV2 ApplyGradientDescent ApplyMomentum "
      "ApplyPowerSign ApplyProximalAdagrad ApplyProximalGradientDescent ApplyRMSProp SparseApplyAdadelta "
      "SparseApplyAdagrad SparseApplyAdagradDA SparseApplyAdagradV2 SparseApplyCenteredRMSProp "
      "SparseApplyFtrl SparseApplyFtrlV2 SparseApplyMomentum SparseApplyProximalAdagrad "
      "SparseApplyProximalGradientDescent SparseApplyRMSProp",
      "a");
  rules.Add(
      "CountUpTo ResourceCountUpTo IsVariableInitialized VarIsInitializedOp ToBool Timestamp DeviceIndex",
      "");

  rules.Add(
      "FIFOQueueV2 PaddingFIFOQueueV2 RandomShuffleQueueV2 PriorityQueueV2 QueueIsClosed QueueIsClosedV2 "
      "QueueSize QueueSizeV2 ResourceConditionalAccumulator AccumulatorNumAccumulated "
      "ResourceAccumulatorNumAccumulated HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2 "
      "MutableDenseHashTableV2 AnonymousHashTable AnonymousMutableHashTable "
      "AnonymousMutableHashTableOfTensors AnonymousMutableDenseHashTable LookupTableSize LookupTableSizeV2 "
      "StackV2 MutexV2 MutexLock StageSize OptionalNone OptionalFromValue OptionalHasValue EmptyTensorMap "
      "TensorMapErase TensorMapHasKey TensorMapInsert TensorMapSize MapSize MapIncompleteSize OrderedMapSize "
      "OrderedMapIncompleteSize BarrierReadySize BarrierIncompleteSize",
      "");
  // Only the container knows the shapes of what it holds, and the form of an old handle is not fixed.
  rules.Add(
      "FIFOQueue PaddingFIFOQueue RandomShuffleQueue PriorityQueue ConditionalAccumulator "
      "SparseConditionalAccumulator HashTable MutableHashTable MutableHashTableOfTensors "
      "MutableDenseHashTable Stack TensorArray TensorArrayV2 TensorArrayGrad TensorArrayGradV2 QueueDequeue "
      "QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 "
      "AccumulatorTakeGradient ResourceAccumulatorTakeGradient LookupTableFind LookupTableFindV2 "
      "LookupTableExport LookupTableExportV2 StackPop StackPopV2 Unstage StagePeek OptionalGetValue "
      "TensorMapLookup TensorMapStackKeys TensorArrayRead TensorArrayReadV2 TensorArrayReadV3 "
      "TensorListElementShape Barrier MapPeek MapUnstage OrderedMapPeek OrderedMapUnstage",
      "...");
  rules.Add("MapUnstageNoKey OrderedMapUnstageNoKey", "; ...");
  rules.Add("BarrierTakeMany", "?; ?; ...");
  rules.Add("SparseAccumulatorTakeGradient", "?; ...; ?");
  rules.Add("StackPush StackPushV2", "b");
  rules.Add("TensorArrayV3 TensorArrayGradV3 TensorArrayGradWithShape", "...;");
  rules.Add(
      "TensorArrayScatter TensorArrayScatterV2 TensorArrayScatterV3 TensorArraySize TensorArraySizeV2 "
      "TensorArraySizeV3 TensorArraySplit TensorArraySplitV2 TensorArraySplitV3 TensorArrayWrite "
      "TensorArrayWriteV2 TensorArrayWriteV3 TensorArrayUnpack EmptyTensorList TensorListFromTensor "
      "TensorListLength TensorListPushBack TensorListReserve TensorListResize TensorListScatter "
      "TensorListScatterV2 TensorListScatterIntoExistingList TensorListSetItem TensorListSplit",
      "");
  rules.Add("TensorArrayGather TensorArrayGatherV2 TensorArrayGatherV3 TensorArrayPack", "? @element_shape");
  rules.Add("TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3", "? @element_shape_except0; ?");
  rules.Add("TensorListConcat TensorListConcatV2", "...; ?");
  rules.Add("TensorListConcatLists TensorListPushBackBatch", "a");
  // A scalar element_shape says nothing.
  rules.Add("TensorListGetItem TensorListGather TensorListStack TensorListPopBack", [](ShapeContext& c) {
    if (c.node.op == "TensorListPopBack") c.Set(0, {});
    if (c.Dims(-1).empty()) return;
    const int64_t stacked = c.attrs().Has("num_elements") ? c.attrs().Int("num_elements") : kUnknown;
    const bool is_one = c.node.op == "TensorListGetItem" || c.node.op == "TensorListPopBack";
    c.Set(std::ssize(c.outputs) - 1, (is_one ? Sizes() : Sizes{std::max(stacked, kUnknown)}) + c.Spelled(-1));
  });

  rules.Add(
      "RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal ParameterizedTruncatedNormal "
      "NonDeterministicInts StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomUniform "
      "StatelessRandomUniformV2 StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 "
      "StatelessRandomUniformInt StatelessRandomUniformIntV2 StatelessTruncatedNormal "
      "StatelessTruncatedNormalV2 StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomPoisson "
      "StatelessRandomBinomial StatelessParameterizedTruncatedNormal",
      "*a");
  rules.Add(
      "StatefulUniform StatefulUniformInt StatefulUniformFullInt StatefulStandardNormalV2 "
      "StatefulTruncatedNormal StatefulRandomBinomial",
      "*c");
  rules.Add("RandomGamma RandomPoisson RandomPoissonV2", "*a b");
  rules.Add("RandomShuffle StatelessShuffle", "a");
  rules.Add("RandomIndexShuffle", "...");
  rules.Add("Multinomial StatelessMultinomial", "a[0] *b");
  rules.Add("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", "1; 2;");
  rules.Add("StatelessRandomGetAlg", "");
  rules.Add("RngReadAndSkip", "3");
  rules.Add(
      "UniformCandidateSampler LogUniformCandidateSampler AllCandidateSampler FixedUnigramCandidateSampler",
      "@num_sampled; a; @num_sampled");
  rules.Add("ComputeAccidentalHits", "?");

  rules.Add(
      "CollectiveReduce CollectiveReduceV2 CollectiveReduceV3 CollectiveAllToAllV2 CollectiveAllToAllV3 "
      "CollectiveBcastSend CollectiveBcastSendV2",
      "a");
  rules.Add("CollectiveGather CollectiveGatherV2 CollectiveReduceScatterV2", "? a[1:]");
  rules.Add("CollectiveBcastRecv", "@shape");
  rules.Add("CollectiveBcastRecvV2", "*d");
  rules.Add("CollectiveAssignGroupV2 CollectiveInitializeCommunicator", "");
}

}  // namespace runnel
