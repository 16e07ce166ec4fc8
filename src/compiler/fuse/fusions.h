#pragma once

// The fusions, and what they share. Each finds groups of nodes that one of Runnel's own kernels can compute,
// and proposes each group as one Patch.

#include <optional>
#include <vector>

#include "compiler/patch/patch.h"

namespace runnel {

std::optional<int> RankOf(const Editor& editor, Endpoint value);
// Of a constant integer with one element.
std::optional<int64_t> ConstantInt(Endpoint value);

// The node that gives `reader` that input, if it is one of `ops`, on the same device, and has just `uses`
// uses.
Node* PartFor(const Editor& editor, const Node& reader, int input,
              std::initializer_list<std::string_view> ops, int uses = 1);

// The size of the last axis, if it is known.
std::optional<int64_t> ChannelsOf(const Editor& editor, Endpoint value);

// A run of the last axis.
struct ChannelSlice {
  int64_t first;
  int64_t count;
};
// What the node takes, if it is a Slice or StridedSlice of nothing but the last axis, whose size is known.
std::optional<ChannelSlice> ChannelSliceOf(const Editor& editor, const Node& node);

// Marks a float product that the graph had in bfloat16.
inline constexpr char kWasBFloat16[] = "_was_bfloat16";

// In the order in which they run.
void HoistFromRecurrences(Editor& editor);
void WidenHalfPrecision(Editor& editor);
void MoveStridesEarlier(Editor& editor);
void SeeThroughViews(Editor& editor);
void FuseAttention(Editor& editor);
void AbsorbTransposes(Editor& editor);
void FuseGathers(Editor& editor);
void AbsorbPads(Editor& editor);
void FuseProducts(Editor& editor);
void FuseRows(Editor& editor);
void FuseLayers(Editor& editor);
// In its place, for a graph that is to be narrowed: even a lone layer becomes a chain.
void FuseEveryLayer(Editor& editor);

}  // namespace runnel
