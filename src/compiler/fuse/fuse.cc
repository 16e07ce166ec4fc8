#include "compiler/fuse/fuse.h"

#include "compiler/fuse/fusions.h"
#include "compiler/passes/optimizer.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

// Patterns look for constant operands, which a loop reads through an Enter.
void BringConstantsIntoLoops(Editor& editor) {
  absl::flat_hash_map<const Node*, Node*> copies;
  editor.Sweep([&](Node& node) {
    Patch patch(editor, node, "bring a constant into a loop");
    std::vector<Endpoint> inputs = node.inputs;
    for (Endpoint& input : inputs) {
      Node* const enter = input.node;
      const Tensor* value = enter->op == "Enter" && enter->attrs.Bool("is_constant")
                                ? ConstantValue(enter->inputs[0])
                                : nullptr;
      if (value == nullptr) continue;
      Node*& copy = copies[enter];
      if (copy == nullptr)
        copy = patch.AddAfter({enter}, "Const", {}, {{"dtype", value->dtype()}, {"value", *value}}).node;
      input = {copy};
    }
    patch.Discarding().Rewire(std::move(inputs), node.controls);
  });
}

constexpr FixedPass kFusions[] = {{"loop_constants", BringConstantsIntoLoops},
                                  {"attention", FuseAttention},
                                  {"gathers", FuseGathers},
                                  {"padding", AbsorbPads},
                                  {"products", FuseProducts},
                                  {"rows", FuseRows}};

}  // namespace

std::optional<int> RankOf(const Editor& editor, Endpoint value) {
  const PartialShape& shape = editor.ShapeOf(value);
  return shape.known_rank ? std::optional(static_cast<int>(shape.dims.size())) : std::nullopt;
}

std::optional<int64_t> ConstantInt(Endpoint value) {
  const Tensor* tensor = ConstantValue(value);
  if (tensor == nullptr || tensor->elements() != 1 || tensor->rank() > 1 ||
      (tensor->dtype() != DType::kInt32 && tensor->dtype() != DType::kInt64)) {
    return std::nullopt;
  }
  return tensor->ToInt();
}

Node* PartFor(const Editor& editor, const Node& reader, int input,
              std::initializer_list<std::string_view> ops, int uses) {
  Node* node = reader.inputs[input].node;
  const bool fits = IsOneOf(node->op, ops) && node->device == reader.device &&
                    editor.DataUses(*node) == uses && editor.ControlUses(*node) == 0 &&
                    !editor.IsTarget(*node);
  return fits ? node : nullptr;
}

void FuseKernels(Graph& graph, std::vector<PartialShape> argument_shapes) {
  RunFixedPasses(graph, AllOps(), {.fed_shapes = std::move(argument_shapes), .feeds_are_checked = true},
                 kFusions);
  PackFilters(graph);
}

}  // namespace runnel
