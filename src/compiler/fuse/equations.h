#pragma once

// Products as an Einsum spells them, with a letter for each axis. A transpose only reorders letters.

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/patch/editor.h"

namespace runnel {

inline constexpr std::string_view kBatchLabels = "ABCDEFGH";

// The labels of a product's two inputs and its output.
using Equation = std::array<std::string, 3>;

// Of a float Einsum or BatchMatMulV2, if each operand's axes have letters of their own.
std::optional<Equation> EquationOf(const Editor& editor, const Node& product);

// Those of a Transpose's output, given its input's. Empty unless its order is constant.
std::optional<std::string> LabelsAfter(const Editor& editor, const Node& transpose,
                                       const std::string& labels);
// Whether that input of `reader` is such a Transpose. If so, `labels` become those of the Transpose's own
// input.
bool SkipTranspose(const Editor& editor, const Node& reader, int input, std::string& labels);

}  // namespace runnel
