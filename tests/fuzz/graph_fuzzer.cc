// The first byte chooses the kind of model file. FUZZ_SIGNATURES names the output of list_signatures.
#include <absl/strings/str_split.h>

#include <cstdlib>

#include "base/files.h"
#include "formats/model_file.h"
#include "formats/varint.h"
#include "fuzz/harness.h"
#include "graph/check.h"
#include "graph/import.h"
#include "graph/lower.h"

namespace runnel::fuzz {
namespace {

constexpr std::string_view kFileNames[] = {"graph.pb", "graph.meta", "saved_model.pb"};

constexpr std::string_view kFunctions = R"(
library {
  function {
    signature { name: "twice" input_arg { name: "a" type_attr: "T" } output_arg { name: "b" type_attr: "T" }
                attr { name: "T" type: "type" default_value { type: DT_INT32 } } control_output: "effect" }
    node_def { name: "sum" op: "AddN" input: ["a", "a"]
               attr { key: "T" value { placeholder: "T" } } attr { key: "N" value { i: 2 } } }
    node_def { name: "effect" op: "NoOp" input: "^sum" }
    ret { key: "b" value: "sum:sum:0" }
    control_ret { key: "effect" value: "effect" }
  }
  function {
    signature { name: "same" input_arg { name: "a" type: DT_INT32 } output_arg { name: "b" type: DT_INT32 } }
    ret { key: "b" value: "a" }
  }
}
node { name: "x" op: "Const" device: "/job:ps/task:0" attr { key: "dtype" value { type: DT_INT32 } }
       attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape {} int_val: 1 } } } }
)";

constexpr std::string_view kLastNodes[] = {
    R"(op: "twice" input: "x:0" input: "^x")",
    R"(op: "StatefulPartitionedCall" input: "x" attr { key: "f" value { func { name: "twice" } } })",
    R"(op: "If" input: ["x", "x"] attr { key: "Tcond" value { type: DT_INT32 } }
       attr { key: "then_branch" value { func { name: "twice" } } }
       attr { key: "else_branch" value { func { name: "same" } } })",
    R"(op: "Case" input: ["x", "x"]
       attr { key: "branches" value { list { func { name: "twice" } func { name: "same" } } } })",
    R"(op: "While" input: "x" attr { key: "T" value { list { type: DT_INT32 } } }
       attr { key: "cond" value { func { name: "same" } } } attr { key: "body" value { func { name: "twice" } } }
       attr { key: "output_shapes" value { list { shape { unknown_rank: true } } } })",
};

class ListedOps : public SignatureSource {
 public:
  ListedOps() {
    const char* const path = std::getenv("FUZZ_SIGNATURES");
    Expect(path != nullptr, "FUZZ_SIGNATURES is set");
    const std::string texts = ReadFile(path);
    for (const absl::string_view text : absl::StrSplit(texts, absl::ByChar('\0'), absl::SkipEmpty())) {
      const Signature signature = ParseSignature(ToStd(text));
      signatures_[signature.name] = signature;
    }
  }

  const Signature* FindSignature(std::string_view op) const override {
    const auto found = signatures_.find(op);
    return found == signatures_.end() ? nullptr : &found->second;
  }

 private:
  std::map<std::string, Signature, std::less<>> signatures_;
};

// Both a MetaGraph's graph and a SavedModel's MetaGraph are field 2.
std::string AsSecondField(std::string_view message) {
  std::string bytes = "\x12";
  AppendVarint(bytes, message.size());
  return bytes += message;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string_view node : kLastNodes) {
    const std::string text =
        Cat(kFunctions, R"(node { name: "y" )", node, node.find("op: \"twice") == 0 ? "" : R"(
      attr { key: "Tin" value { list { type: DT_INT32 } } } attr { key: "Tout" value { list { type: DT_INT32 } } })",
            "}");
    WriteGraphFile(ScratchPath("seed.pb"), ReadModelFile(PutFile("seed.pbtxt", text)).graph);
    const std::string binary = ReadFile(ScratchPath("seed.pb"));
    seeds.insert(seeds.end(), {'\0' + text, '\0' + binary, '\1' + AsSecondField(binary),
                               '\2' + AsSecondField(AsSecondField(binary))});
  }
  return seeds;
}

void Try(std::string_view input) {
  static const ListedOps ops;
  const std::string_view name = kFileNames[TakeChoice(input) % std::size(kFileNames)];
  const GraphSpec spec = ReadModelFile(PutFile(name, input)).graph;
  // As a worker takes a graph, and as a session does.
  const Status whole = Capture([&] {
    Graph graph = ImportPartition(spec, ops);
    LowerGraph(graph, ops, {.for_placement = true});
    CheckGraph(graph, ops);
  });
  Expect(whole.code() != Code::kInternal, ToStd(whole.message()));
  Graph graph = ImportGraph(spec, {.fetches = {spec.nodes.back().name}}, ops);
  LowerGraph(graph, ops);
  CheckGraph(graph, ops);
}

}  // namespace runnel::fuzz
