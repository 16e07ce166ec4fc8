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

// Each in its own file.
void FuseAttention(Editor& editor);
void FuseGathers(Editor& editor);
void AbsorbPads(Editor& editor);
void FuseProducts(Editor& editor);
void FuseRows(Editor& editor);
void PackFilters(Graph& graph);

}  // namespace runnel
