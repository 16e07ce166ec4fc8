#include "graph/state_changes.h"

#include <algorithm>
#include <set>

#include "graph/lower.h"

namespace runnel {
namespace {

// Its queue is state of a kind, but a step leaves nothing there.
constexpr std::string_view kBatchedCall = "BatchFunction";

bool OpMayChangeState(const Signature& signature) {
  const auto reaches_state = [](const ArgSpec& arg) { return arg.is_ref || arg.type == DType::kResource; };
  return signature.traits.writes_input ||
         ((signature.is_stateful || std::ranges::any_of(signature.inputs, reaches_state)) &&
          !signature.traits.transient);
}

void AddCallees(const Attrs& attrs, std::vector<std::string>& names) {
  for (const auto& [key, attr] : attrs.entries()) {
    if (const auto* one = std::get_if<FunctionAttr>(&attr)) names.push_back(one->name);
    if (const auto* list = std::get_if<AttrList>(&attr)) {
      for (const FunctionAttr& function : list->functions) names.push_back(function.name);
    }
  }
}

}  // namespace

bool MayChangeState(const Graph& graph, const SignatureSource& ops) {
  return std::ranges::any_of(graph.nodes(), [&](const Node* node) {
    const auto* body = node->op == kBatchedCall ? std::get_if<FunctionAttr>(node->attrs.Find("f")) : nullptr;
    if (body != nullptr && graph.library != nullptr) return MayChangeState(*graph.library, body->name, ops);
    const Signature* signature = ops.FindSignature(node->op);
    return signature == nullptr || RunsFunctions(node->op) || OpMayChangeState(*signature);
  });
}

bool MayChangeState(const FunctionLibrary& library, const std::string& function, const SignatureSource& ops) {
  std::set<std::string> seen;
  for (std::vector<std::string> unvisited{function}; !unvisited.empty();) {
    const auto found = library.find(unvisited.back());
    unvisited.pop_back();
    if (found == library.end()) return true;
    if (!seen.insert(found->first).second) continue;
    for (const NodeSpec& node : found->second.nodes) {
      const Signature* signature = ops.FindSignature(node.op);
      if (signature == nullptr) {
        unvisited.push_back(node.op);
      } else if (RunsFunctions(node.op) || node.op == kBatchedCall) {
        AddCallees(node.attrs, unvisited);
      } else if (signature->traits.variable || OpMayChangeState(*signature)) {
        // A variable that a function names for itself is out of its caller's sight.
        return true;
      }
    }
  }
  return false;
}

}  // namespace runnel
