#pragma once

// The shape rules that no formula can express. An op's definition names the one that it uses, and most serve
// several ops. graph/shapes/rule.h says what a rule may assume.

#include "graph/signature.h"

namespace runnel::shapes {

// array.cc
void Bitcast(ShapeContext& c);
void BroadcastArgs(ShapeContext& c);
void Concat(ShapeContext& c);
void CountOf(ShapeContext& c);
void DiagPart(ShapeContext& c);
void DynamicPartition(ShapeContext& c);
void DynamicStitch(ShapeContext& c);
void ExpandDims(ShapeContext& c);
void Gather(ShapeContext& c);
void GatherNd(ShapeContext& c);
void MatrixDiag(ShapeContext& c);
void MatrixDiagPart(ShapeContext& c);
void MoveBlocks(ShapeContext& c);
void MoveDepth(ShapeContext& c);
void OneHot(ShapeContext& c);
void Pack(ShapeContext& c);
void Pad(ShapeContext& c);
void Reshape(ShapeContext& c);
void ShapeOf(ShapeContext& c);
void Slice(ShapeContext& c);
void Split(ShapeContext& c);
void SplitV(ShapeContext& c);
void Squeeze(ShapeContext& c);
void StridedSlice(ShapeContext& c);
void Tile(ShapeContext& c);
void Transpose(ShapeContext& c);
void Unpack(ShapeContext& c);

// math.cc
void BroadcastAll(ShapeContext& c);
void Cast(ShapeContext& c);
void Compare(ShapeContext& c);
void Eigenvalues(ShapeContext& c);
void Einsum(ShapeContext& c);
void Factors(ShapeContext& c);
void MatMul(ShapeContext& c);
void Range(ShapeContext& c);
void RealFourier(ShapeContext& c);
void Reduce(ShapeContext& c);
void SparseMatMul(ShapeContext& c);
void Spectrogram(ShapeContext& c);
void UnsortedSegments(ShapeContext& c);

// network.cc
void BiasGradient(ShapeContext& c);
void Convolution(ShapeContext& c);
void Dilation(ShapeContext& c);
void InputGradient(ShapeContext& c);
void Patches(ShapeContext& c);
void Pool(ShapeContext& c);

// state.cc
void Constant(ShapeContext& c);
void EnsureShape(ShapeContext& c);
void Handles(ShapeContext& c);
void ListItems(ShapeContext& c);

}  // namespace runnel::shapes
