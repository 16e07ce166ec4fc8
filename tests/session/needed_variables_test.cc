#include "session/needed_variables.h"

#include "support/graph_builder.h"

namespace runnel::test {
namespace {

Endpoint Handle(GraphBuilder& g, const std::string& name) {
  return g.Op("VarHandleOp", {},
              {{"dtype", DType::kFloat}, {"shape", PartialShape()}, {"shared_name", Str(name)}});
}

// The restore also reads "read", and the model uses `used`. Returns what each assignment that is left
// restores.
std::vector<std::string> Restored(const std::vector<std::string>& used) {
  const std::vector<std::string> names{"a", "b", "read", "c"};
  GraphBuilder restore;
  AttrList dtypes;
  dtypes.types.assign(names.size(), DType::kFloat);
  Node* const values =
      restore
          .Op("RestoreV2",
              {restore.Feed(Strings({}, {"prefix"})), restore.Constant(Tensor::Vector(names)),
               restore.Constant(Strings({4}, {"", "", "", ""}))},
              {{"dtypes", dtypes}})
          .node;
  for (int port = 0; port < std::ssize(names); ++port) {
    const Endpoint handle = Handle(restore, names[port]);
    restore.graph.targets.push_back(
        restore.Op("AssignVariableOp", {handle, {values, port}}, {{"dtype", DType::kFloat}}).node);
    if (names[port] == "read")
      restore.Fetch(restore.Op("ReadVariableOp", {handle}, {{"dtype", DType::kFloat}}));
  }
  GraphBuilder model;
  for (const std::string& name : used) Handle(model, name);
  SkipUnusedVariables(restore.graph, std::vector<const Graph*>{&model.graph}, Device());

  std::vector<std::string> restored;
  for (const Node* node : restore.graph.nodes()) {
    if (node->op != "AssignVariableOp") continue;
    restored.push_back(ConstantValue(values->inputs[1])->data<std::string>()[node->inputs[1].port]);
    EXPECT_EQ(restored.back(), node->inputs[0].node->attrs.String("shared_name"));
  }
  EXPECT_EQ(values->attrs.TypeList("dtypes").size(), restored.size());
  return restored;
}

TEST(SkipUnusedVariables, RestoresJustWhatIsUsed) {
  using Names = std::vector<std::string>;
  EXPECT_EQ(Restored({"c", "b"}), (Names{"b", "read", "c"}));
  EXPECT_EQ(Restored({"a", "b", "c"}), (Names{"a", "b", "read", "c"}));
  EXPECT_EQ(Restored({}), Names{"read"});
}

}  // namespace
}  // namespace runnel::test
