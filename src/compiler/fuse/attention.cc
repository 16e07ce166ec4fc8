// Product(Softmax(Product(query, key) * factor + mask), value), in which the factor and the mask are
// optional, and the mask may select instead. Transposes around it become strides.

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/fuse/equations.h"
#include "compiler/fuse/fusions.h"
#include "kernels/elementwise.h"

namespace runnel {
namespace {

bool Has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

// Spells `labels` as the op does, given what the product calls the axes of the scores. `other` stands for the
// rest.
std::string Respell(std::string labels, const std::string& own_scores, const std::string& scores,
                    char other) {
  for (char& label : labels) label = Has(own_scores, label) ? scores[own_scores.find(label)] : other;
  return labels;
}

// The attributes that hold the labels, if the products are those of attention. `first` has the query first,
// and `second` the scores.
std::optional<Attrs> Label(const Equation& first, const Equation& second) {
  const std::string& own = first[2];
  if (own.size() != second[0].size() || own.size() > kBatchLabels.size()) return std::nullopt;
  std::string scores(kBatchLabels.substr(0, own.size()));
  scores.back() = 'k';
  for (int axis = static_cast<int>(own.size()) - 2; axis >= 0 && !Has(scores, 'q'); --axis) {
    if (!Has(first[1], own[axis]) && !Has(second[1], second[0][axis])) scores[axis] = 'q';
  }
  const std::string query = Respell(first[0], own, scores, 'd');
  const std::string key = Respell(first[1], own, scores, 'd');
  const std::string value = Respell(second[1], second[0], scores, 'w');
  const std::string output = Respell(second[2], second[0], scores, 'w');
  const auto once = [](const std::string& labels, char label) {
    return std::ranges::count(labels, label) == 1;
  };
  const bool fits = once(query, 'd') && once(key, 'd') &&
                    first[0][query.find('d')] == first[1][key.find('d')] && once(value, 'w') &&
                    once(output, 'w') && output.back() == 'w' &&
                    second[1][value.find('w')] == second[2].back() && Has(query, 'q') && !Has(query, 'k') &&
                    Has(key, 'k') && Has(value, 'k') && !Has(output, 'k') && output.size() == scores.size() &&
                    std::ranges::all_of(scores, [&](char label) { return Has(query + key, label); });
  if (!fits) return std::nullopt;
  return Attrs{{"query", query}, {"key", key}, {"value", value}, {"scores", scores}, {"output", output}};
}

// What makes the input of a Softmax.
struct Scores {
  Node* product = nullptr;
  std::vector<Node*> parts;
  std::optional<Endpoint> mask;
  float factor = 1;
  float fill = 0;
};

Scores FindScaled(const Editor& editor, const Node& reader, int input) {
  const std::initializer_list<std::string_view> products = {"Einsum", "BatchMatMulV2"};
  if (Node* product = PartFor(editor, reader, input, products)) return {product, {product}};
  Node* scaled = PartFor(editor, reader, input, {"Mul", "RealDiv"});
  for (int side = 0; scaled != nullptr && side < (scaled->op == "Mul" ? 2 : 1); ++side) {
    Node* product = PartFor(editor, *scaled, side, products);
    const Tensor* factor = ConstantValue(scaled->inputs[1 - side]);
    if (product != nullptr && factor != nullptr && factor->rank() == 0 &&
        std::isnormal(factor->scalar<float>())) {
      const float value = factor->scalar<float>();
      return {product, {product, scaled}, std::nullopt, scaled->op == "Mul" ? value : 1 / value};
    }
  }
  return {};
}

Scores FindScores(const Editor& editor, const Node& softmax) {
  if (Node* select = PartFor(editor, softmax, 0, {"SelectV2"})) {
    const Tensor* fill = ConstantValue(select->inputs[2]);
    Scores scores = fill != nullptr && fill->rank() == 0 ? FindScaled(editor, *select, 1) : Scores();
    if (scores.product == nullptr) return {};
    scores.mask = select->inputs[0];
    scores.fill = fill->scalar<float>();
    scores.parts.push_back(select);
    return scores;
  }
  Node* sum = PartFor(editor, softmax, 0, {"Add", "AddV2"});
  if (sum == nullptr) return FindScaled(editor, softmax, 0);
  for (const int side : {0, 1}) {
    Scores scores = FindScaled(editor, *sum, side);
    if (scores.product == nullptr) continue;
    scores.mask = sum->inputs[1 - side];
    scores.parts.push_back(sum);
    return scores;
  }
  return {};
}

void ReadThroughTranspose(const Editor& editor, const Node& reader, const char* role, Endpoint& input,
                          Attrs& attrs) {
  std::string labels = attrs.String(role);
  if (SkipTranspose(editor, reader, reader.inputs[0] == input ? 0 : 1, labels)) input = input.node->inputs[0];
  attrs.Set(role, labels);
}

void WriteThroughTranspose(Editor& editor, Node& transpose) {
  Node* const attention = PartFor(editor, transpose, 0, {"_RunnelAttention"});
  if (attention == nullptr) return;
  Attrs attrs = attention->attrs;
  const std::optional<std::string> labels = LabelsAfter(editor, transpose, attrs.String("output"));
  if (!labels || !labels->ends_with('w')) return;
  attrs.Set("output", *labels);
  Patch(editor, transpose, "transpose within attention")
      .Named(attention->name)
      .Fuse(std::array{attention}, attention->op, attention->inputs, std::move(attrs));
}

bool TryAttention(Editor& editor, Node& root, int side) {
  Node* softmax = PartFor(editor, root, side, {"Softmax"});
  std::optional<Equation> second = softmax != nullptr ? EquationOf(editor, root) : std::nullopt;
  if (!second) return false;
  Scores scores = FindScores(editor, *softmax);
  std::optional<Equation> first =
      scores.product != nullptr ? EquationOf(editor, *scores.product) : std::nullopt;
  if (!first || scores.product->op != root.op) return false;
  if (scores.mask && RankOf(editor, *scores.mask).value_or(INT32_MAX) > std::ssize((*first)[2])) return false;
  const int query = Has((*first)[0], (*first)[2].back()) ? 1 : 0;
  std::optional<Attrs> attrs = Label({(*first)[query], (*first)[1 - query], (*first)[2]},
                                     {(*second)[side], (*second)[1 - side], (*second)[2]});
  if (!attrs) return false;
  std::vector inputs{scores.product->inputs[query], scores.product->inputs[1 - query], root.inputs[1 - side]};
  ReadThroughTranspose(editor, *scores.product, "query", inputs[0], *attrs);
  ReadThroughTranspose(editor, *scores.product, "key", inputs[1], *attrs);
  ReadThroughTranspose(editor, root, "value", inputs[2], *attrs);
  if (scores.mask) inputs.push_back(*scores.mask);
  attrs->Set("M", scores.mask ? editor.Type(*scores.mask) : DType::kFloat);
  attrs->Set("N", std::ssize(inputs) - 3);
  attrs->Set("broadcasts", root.op != "Einsum");
  attrs->Set("fill", scores.fill);
  attrs->Set("factor", scores.factor);
  scores.parts.push_back(softmax);
  return Patch(editor, root, "fuse attention")
      .Fuse(scores.parts, "_RunnelAttention", std::move(inputs), std::move(*attrs));
}

}  // namespace

void FuseAttention(Editor& editor) {
  if (FindVectorLoop(VectorBinary::kAdd, DType::kFloat) == nullptr) return;
  editor.Sweep([&](Node& node) {
    if (IsOneOf(node.op, {"Einsum", "BatchMatMulV2"}) && node.inputs.size() == 2 &&
        !TryAttention(editor, node, 0))
      TryAttention(editor, node, 1);
    if (node.op == "Transpose") WriteThroughTranspose(editor, node);
  });
}

}  // namespace runnel
