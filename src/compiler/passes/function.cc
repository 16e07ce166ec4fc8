#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/hash.h"
#include "compiler/passes/passes.h"
#include "graph/attr_key.h"
#include "graph/import.h"

namespace runnel {
namespace {

constexpr size_t kLargestPushedConstant = 1024;
constexpr size_t kMostSpecializations = 256;

bool IsCall(const Node& node) { return IsOneOf(node.op, {"PartitionedCall", "StatefulPartitionedCall"}); }

// Turns the argument at `position` into a Const node of the body.
void PushConstant(FunctionSpec& function, size_t position, const Tensor& value) {
  const std::string argument = function.signature.inputs[position].name;
  std::string name = argument + "/constant";
  while (std::ranges::find(function.nodes, name, &NodeSpec::name) != function.nodes.end()) name += "_";
  const auto redirect = [&](std::string& tensor) {
    if (tensor == argument || tensor == argument + ":0") tensor = name + ":output:0";
    if (tensor == "^" + argument) tensor = "^" + name;
  };
  for (NodeSpec& node : function.nodes) std::ranges::for_each(node.inputs, redirect);
  for (auto& entry : function.returns) redirect(entry.second);
  function.nodes.push_back({name, "Const", {}, {{"dtype", value.dtype()}, {"value", value}}});
  function.signature.inputs.erase(function.signature.inputs.begin() + static_cast<int64_t>(position));
  // It has an entry for each argument.
  function.attrs.Erase("_input_shapes");
}

// Gives each call that stays a call a copy of its function with the constant arguments inside.
class Specializer {
 public:
  explicit Specializer(Editor& editor) : editor_(editor) {}

  void Visit(Node& call) {
    const FunctionAttr& callee = call.attrs.Function("f");
    const FunctionSpec& general = FindFunction(editor_.graph().library.get(), callee.name);
    const auto is_single = [](const ArgSpec& arg) {
      return arg.number_attr.empty() && arg.type_list_attr.empty();
    };
    if (general.signature.inputs.size() != call.inputs.size() ||
        !std::ranges::all_of(general.signature.inputs, is_single))
      return;

    std::vector<Endpoint> inputs;
    AttrList types;
    std::string key;
    for (size_t index = 0; index < call.inputs.size(); ++index) {
      if (const Tensor* value = SmallConstant(call.inputs[index])) {
        key += Cat(index, "=", AttrKey(*value));
      } else {
        inputs.push_back(call.inputs[index]);
        types.types.push_back(call.attrs.TypeList("Tin")[index]);
      }
    }
    // A stock worker keeps functions by name across a session's graphs, so the name must tell the constants.
    const std::string name = Cat(callee.name, "_with_", WireHash(key));
    if (key.empty() || (names_.size() >= kMostSpecializations && !names_.contains(name))) return;
    if (names_.insert(name).second) Define(name, general, call);
    Attrs attrs = call.attrs;
    attrs.Set("f", FunctionAttr{name, callee.attrs});
    attrs.Set("Tin", std::move(types));
    Patch(editor_, call, "specialise a function")
        .Discarding()
        .Become(call.op, std::move(inputs), std::move(attrs));
  }

 private:
  const Tensor* SmallConstant(Endpoint input) const {
    const Tensor* value = editor_.Value(input);
    return value != nullptr && value->byte_size() <= kLargestPushedConstant ? value : nullptr;
  }

  void Define(const std::string& name, FunctionSpec function, const Node& call) {
    for (size_t index = call.inputs.size(); index-- > 0;) {
      if (const Tensor* value = SmallConstant(call.inputs[index])) PushConstant(function, index, *value);
    }
    function.signature.name = name;
    editor_.AddFunction(function);
  }

  Editor& editor_;
  absl::flat_hash_set<std::string> names_;
};

}  // namespace

void OptimizeFunctions(Editor& editor, const PassOptions& options) {
  if (editor.graph().library == nullptr || options.run.is_function_body) return;
  Specializer specializer(editor);
  editor.Sweep([&](Node& node) {
    if (IsCall(node)) specializer.Visit(node);
  });
}

}  // namespace runnel
