// Embedding look-ups that are joined side by side, with what Keras does to their indices.

#include <algorithm>

#include "compiler/fuse/fusions.h"

namespace runnel {
namespace {

struct Lookup {
  Endpoint table;
  Endpoint indices;
  int64_t column = -1;
  int64_t wrap = 0;
  std::vector<Node*> parts;
};

std::optional<int64_t> ScalarInt(Endpoint value) {
  const Tensor* tensor = ConstantValue(value);
  return tensor != nullptr && tensor->rank() == 0 ? ConstantInt(value) : std::nullopt;
}

// select(i < 0, i + wrap, i).
Node* TakeWrap(const Editor& editor, const Node& gather, Lookup& lookup) {
  Node* select = PartFor(editor, gather, 1, {"SelectV2", "Select"});
  if (select == nullptr) return nullptr;
  Node* less = PartFor(editor, *select, 0, {"Less"});
  Node* sum = PartFor(editor, *select, 1, {"AddV2", "Add"});
  const Endpoint indices = select->inputs[2];
  if (less == nullptr || sum == nullptr || less->inputs[0] != indices || ScalarInt(less->inputs[1]) != 0)
    return nullptr;
  const int side = sum->inputs[0] == indices ? 0 : 1;
  const int64_t wrap = ScalarInt(sum->inputs[1 - side]).value_or(0);
  if (sum->inputs[side] != indices || wrap <= 0) return nullptr;
  lookup.indices = indices;
  lookup.wrap = wrap;
  lookup.parts.insert(lookup.parts.end(), {select, less, sum});
  return select;
}

// matrix[:, column].
void TakeColumn(const Editor& editor, Node* slice, Lookup& lookup) {
  if (slice == nullptr || RankOf(editor, slice->inputs[0]) != 2) return;
  const Attrs& attrs = slice->attrs;
  const Tensor* begin = ConstantValue(slice->inputs[1]);
  const Tensor* end = ConstantValue(slice->inputs[2]);
  const Tensor* strides = ConstantValue(slice->inputs[3]);
  const auto is_pair = [](const Tensor* values) { return values != nullptr && values->shape() == Shape{2}; };
  if (!is_pair(begin) || !is_pair(end) || !is_pair(strides) ||
      strides->ToInts() != std::vector<int64_t>{1, 1} || begin->ToInts()[1] < 0 ||
      attrs.Int("begin_mask") != 1 || attrs.Int("end_mask") != 1 || attrs.Int("shrink_axis_mask") != 2 ||
      attrs.Int("ellipsis_mask") != 0 || attrs.Int("new_axis_mask") != 0) {
    return;
  }
  lookup.indices = slice->inputs[0];
  lookup.column = begin->ToInts()[1];
  lookup.parts.push_back(slice);
}

std::optional<Lookup> FindLookup(const Editor& editor, const Node& join, int input) {
  Node* gather = PartFor(editor, join, input, {"GatherV2", "Gather"});
  if (gather == nullptr || RankOf(editor, gather->inputs[0]) != 2) return std::nullopt;
  if (gather->op == "GatherV2" && (ScalarInt(gather->inputs[2]) != 0 || gather->attrs.Int("batch_dims") != 0))
    return std::nullopt;
  const DType index_type = gather->attrs.Type("Tindices");
  if (index_type != DType::kInt32 && index_type != DType::kInt64) return std::nullopt;
  Lookup lookup{.table = gather->inputs[0], .indices = gather->inputs[1], .parts = {gather}};
  const Node* select = TakeWrap(editor, *gather, lookup);
  TakeColumn(editor,
             select != nullptr ? PartFor(editor, *select, 2, {"StridedSlice"}, 3)
                               : PartFor(editor, *gather, 1, {"StridedSlice"}),
             lookup);
  return lookup;
}

// Whether it joins along the last axis, or stacks just before it.
bool JoinsRows(const Editor& editor, const Node& join) {
  const std::optional<int> rank = RankOf(editor, join.inputs[0]);
  if (join.op == "Pack") return join.attrs.Int("axis") == -2 || (rank && join.attrs.Int("axis") == *rank - 1);
  const std::optional<int64_t> axis = ScalarInt(join.inputs.back());
  return axis == -1 || (rank && axis == *rank - 1);
}

void TryJoin(Editor& editor, Node& join) {
  const int64_t count = join.attrs.Int("N");
  if (count < 2 || !IsPlain(join.attrs.Type("T")) || !JoinsRows(editor, join)) return;
  std::vector<Endpoint> pieces(join.inputs.begin(), join.inputs.begin() + count);
  std::vector<Endpoint> indices;
  std::vector<Node*> parts;
  AttrList names;
  AttrList lookups;
  AttrList index_types;
  int gathers = 0;
  for (int input = 0; input < count; ++input) {
    const std::optional<Lookup> lookup = FindLookup(editor, join, input);
    names.strings.push_back(pieces[input].node->name);
    if (!lookup) {
      lookups.ints.insert(lookups.ints.end(), {-1, -1, 0});
      continue;
    }
    ++gathers;
    if (indices.empty() || indices.back() != lookup->indices) {
      indices.push_back(lookup->indices);
      index_types.types.push_back(lookup->parts[0]->attrs.Type("Tindices"));
    }
    pieces[input] = lookup->table;
    lookups.ints.insert(lookups.ints.end(), {std::ssize(indices) - 1, lookup->column, lookup->wrap});
    parts.insert(parts.end(), lookup->parts.begin(), lookup->parts.end());
  }
  if (gathers < 2) return;
  pieces.insert(pieces.end(), indices.begin(), indices.end());
  Patch(editor, join, "fuse gathers")
      .Fuse(parts, "_RunnelGatherConcat", std::move(pieces),
            {{"N", count},
             {"T", join.attrs.Type("T")},
             {"Tindices", index_types},
             {"names", names},
             {"lookups", lookups},
             {"stacks", join.op == "Pack"}});
}

}  // namespace

void FuseGathers(Editor& editor) {
  editor.Sweep([&](Node& node) {
    if (node.op == "ConcatV2" || node.op == "Pack") TryJoin(editor, node);
  });
}

}  // namespace runnel
