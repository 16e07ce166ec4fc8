#include "compiler/fuse/equations.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <numeric>

#include "compiler/fuse/fusions.h"

namespace runnel {
namespace {

std::optional<std::vector<int64_t>> PermutationOf(const Editor& editor, const Node& transpose, size_t rank) {
  std::optional<std::vector<int64_t>> order = editor.Ints(transpose.inputs[1]);
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return order && std::ranges::is_permutation(*order, axes) ? order : std::nullopt;
}

// An Einsum does not broadcast, and a product with constant weights is better off as a layer.
void ReadOperandsInPlace(Editor& editor, Node& product) {
  std::optional<Equation> equation = EquationOf(editor, product);
  if (!equation || ConstantValue(product.inputs[1]) != nullptr) return;
  const std::vector<int64_t>& a = editor.ShapeOf(product.inputs[0]).dims;
  const std::vector<int64_t>& b = editor.ShapeOf(product.inputs[1]).dims;
  if (product.op != "Einsum" && (!std::equal(a.begin(), a.end() - 2, b.begin()) ||
                                 a[(*equation)[0].find('j')] != b[(*equation)[1].find('j')])) {
    return;
  }
  std::vector<Endpoint> inputs = product.inputs;
  for (const int input : {0, 1}) {
    if (editor.HasOneUse(*inputs[input].node) && SkipTranspose(editor, product, input, (*equation)[input]))
      inputs[input] = inputs[input].node->inputs[0];
  }
  if (inputs == product.inputs) return;
  const auto& [left, right, result] = *equation;
  Patch(editor, product, "multiply without transposing")
      .Become("Einsum", std::move(inputs), {{"equation", Cat(left, ",", right, "->", result)}});
}

}  // namespace

std::optional<Equation> EquationOf(const Editor& editor, const Node& product) {
  if (product.inputs.size() != 2 || product.attrs.Type("T") != DType::kFloat) return std::nullopt;
  if (product.op == "Einsum") {
    const std::vector<std::string> words =
        absl::StrSplit(product.attrs.String("equation"), absl::ByAnyChar(",->"), absl::SkipEmpty());
    const auto is_plain = [](const std::string& word) {
      return std::ranges::all_of(word, [&](char label) {
        return absl::ascii_isalpha(label) && std::ranges::count(word, label) == 1;
      });
    };
    if (words.size() != 3 || !std::ranges::all_of(words, is_plain)) return std::nullopt;
    return Equation{words[0], words[1], words[2]};
  }
  const int rank = RankOf(editor, product.inputs[0]).value_or(0);
  if (rank < 2 || rank - 2 > std::ssize(kBatchLabels) || RankOf(editor, product.inputs[1]) != rank)
    return std::nullopt;
  const std::string batch(kBatchLabels.substr(0, rank - 2));
  return Equation{batch + (product.attrs.Bool("adj_x") ? "ji" : "ij"),
                  batch + (product.attrs.Bool("adj_y") ? "kj" : "jk"), batch + "ik"};
}

std::optional<std::string> LabelsAfter(const Editor& editor, const Node& transpose,
                                       const std::string& labels) {
  const auto order = PermutationOf(editor, transpose, labels.size());
  if (!order) return std::nullopt;
  std::string after;
  for (const int64_t axis : *order) after += labels[axis];
  return after;
}

bool SkipTranspose(const Editor& editor, const Node& reader, int input, std::string& labels) {
  const Node* const transpose = editor.Producer(reader, input, {"Transpose"});
  const auto order = transpose != nullptr ? PermutationOf(editor, *transpose, labels.size()) : std::nullopt;
  if (!order) return false;
  const std::string after = labels;
  for (size_t axis = 0; axis < after.size(); ++axis) labels[(*order)[axis]] = after[axis];
  return true;
}

void AbsorbTransposes(Editor& editor) {
  editor.Sweep([&](Node& node) {
    if (IsOneOf(node.op, {"Einsum", "BatchMatMulV2"})) ReadOperandsInPlace(editor, node);
  });
}

}  // namespace runnel
