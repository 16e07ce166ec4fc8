// Files as editors, shells and NumPy save them. tests/interop/test_file_ops.py holds those that a graph reads
// against stock.
#include <absl/strings/str_replace.h>

#include "base/files.h"
#include "cluster/transport/cluster.h"
#include "formats/model_file.h"
#include "formats/npy.h"
#include "formats/record_file.h"
#include "formats/session_config.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kMark = "\xEF\xBB\xBF";

std::string WithLineEnds(const std::string& text, const char* end) {
  return absl::StrReplaceAll(text, {{"\n", end}});
}

// Of ASCII text.
std::string Widened(std::string_view text, size_t width, bool is_big_endian) {
  std::string wide;
  for (const char letter : text) {
    wide.append(width, '\0');
    wide[wide.size() - (is_big_endian ? 1 : width)] = letter;
  }
  return wide;
}

struct Spelling {
  std::string bytes;
  // What the message must say. Empty if the result is the clean file's.
  std::string cause;
};

using Reading = std::function<std::string(const std::string& path)>;

void CheckSpellings(const std::string& name, const Reading& read, const std::string& expected,
                    const std::vector<Spelling>& spellings) {
  const TemporaryFolder folder;
  const std::string path = folder / ("né 模型 " + name);
  for (const Spelling& spelling : spellings) {
    SCOPED_TRACE(::testing::PrintToString(spelling.bytes));
    WriteFileAtomically(path, spelling.bytes);
    std::string result;
    const Status status = Capture([&] { result = read(path); });
    if (spelling.cause.empty()) {
      EXPECT_EQ(result, expected) << status;
    } else {
      EXPECT_NE(ToStd(status.message()).find(spelling.cause), std::string::npos) << status << result;
    }
  }
}

std::vector<Spelling> MessageSpellings(const std::string& clean) {
  return {
      {clean},
      {clean.substr(0, clean.size() - 1)},
      {WithLineEnds(clean, "\r\n")},
      {WithLineEnds(clean, "\r")},
      {Cat(kMark, clean)},
      {Cat(kMark, WithLineEnds("\n# Née.\n" + clean, "\r\n"))},
      {"# Latin-1: \xe9\n" + WithLineEnds(clean, " # 注\n") + "# The end."},
      {"\n \t\n" + WithLineEnds(clean, "\n\n")},
      {std::string(5000, '\n') + clean},
      {WithLineEnds("# Old.\n" + clean, "\r"), "carriage return"},
      {"// Why.\n" + clean, "begin them with #"},
      {"/* Why. */\n" + clean, "with #"},
      {clean + "// Why.\n", "line 3"},
      {"\xFF\xFE" + Widened(clean, 2, false), "UTF-16"},
      {"\xFE\xFF" + Widened(clean, 2, true), "UTF-16"},
      {Widened(clean, 2, false), "UTF-16"},
      {Widened("# Why.\n" + clean, 2, true), "UTF-16"},
      {Cat("\xFF\xFE\0\0"sv, Widened(clean, 4, false)), "UTF-32"},
  };
}

TEST(AsSaved, TextGraphs) {
  const auto read = [](const std::string& path) {
    std::string names;
    for (const NodeSpec& node : ReadModelFile(path).graph.nodes) names += node.name + ";";
    return names;
  };
  std::vector<Spelling> spellings =
      MessageSpellings("node { name: 'a' op: 'NoOp' }\nnode { name: 'n\\303\\251' op: 'NoOp' }\n");
  spellings.push_back({"node { name: 'a' op: 'NoOp' } node { name: 'né' op: 'NoOp' }"});
  spellings.push_back({"node { name: “a” op: 'NoOp' }", "non ascii"});
  CheckSpellings("graph.pbtxt", read, "a;né;", spellings);
}

TEST(AsSaved, Configurations) {
  const auto read = [](const std::string& path) {
    const SessionConfig config = ReadSessionConfig(path);
    return Cat(config.intra_op_threads, " ", config.operation_timeout_ms);
  };
  CheckSpellings("config.pbtxt", read, "3 70",
                 MessageSpellings("intra_op_parallelism_threads: 3\noperation_timeout_in_ms: 70\n"));
}

TEST(AsSaved, TfConfig) {
  // As TF_CONFIG=$(cat FILE) gives it, which drops zero bytes.
  const auto read = [](const std::string& path) {
    std::string json = ReadFile(path);
    std::erase(json, '\0');
    const Cluster cluster = Cluster::FromTfConfig(json);
    return cluster.AddressOf(cluster.task());
  };
  const std::string clean =
      "{\"cluster\": {\"ps\": [\"a:1\"]},\n\"task\": {\"type\": \"ps\", \"index\": 0}}\n";
  const auto with = [&](const char* old, const std::string& text) {
    return absl::StrReplaceAll(clean, {{old, text}});
  };
  CheckSpellings("cluster.json", read, "a:1",
                 {
                     {clean},
                     {WithLineEnds(clean, "\r\n")},
                     {Cat(kMark, clean)},
                     {"\n" + WithLineEnds(clean, "\n\n")},
                     {with("\"task\"", R"("né": "模型 // # \"", "task")")},
                     {with("a:1", Cat(kMark, "a:1\\r"))},
                     {with("a:1", "a\\r:1"), "'a\\r:1' holds a space or a line end"},
                     {with("ps", "né"), "'né' is not a job name"},
                     {"# Why.\n" + clean, "comment"},
                     {WithLineEnds(clean, " // Why.\n"), "comment"},
                     {with("\"task\"", R"("url": "a\"//b" "task")"), "not a JSON object"},
                     {"\xFF\xFE" + Widened(clean, 2, false), "UTF-16"},
                 });
}

TEST(AsSaved, Vocabularies) {
  const auto read = [](const std::string& path) {
    const Tensor table =
        RunOp("AnonymousHashTable", {}, {{"key_dtype", DType::kInt64}, {"value_dtype", DType::kString}})[0];
    RunOp("InitializeTableFromTextFileV2", {table, Strings({}, {path})},
          {{"key_index", Int(0)}, {"value_index", Int(1)}});
    const Tensor words = RunOp("LookupTableFindV2", {table, I64({2}, {7, 8}), Strings({}, {"?"})})[0];
    return words.data<std::string>()[0] + words.data<std::string>()[1];
  };
  const std::string clean = "7\t#\n8\tné\n";
  CheckSpellings("words.txt", read, "#né",
                 {
                     {clean},
                     {"7\t#\n8\tné"},
                     {WithLineEnds(clean, "\r\n")},
                     {"", "the file is empty"},
                     {Cat(kMark, clean), "byte-order mark"},
                     {clean + "\r\n", "line 3 is empty"},
                     {"# Why.\n" + clean, "line 1: '# Why.' is not a valid int64"},
                     {"\xFF\xFE" + Widened(clean, 2, false), "UTF-16"},
                 });
}

TEST(AsSaved, Csv) {
  const auto read = [](const std::string& path) {
    RecordFile file(path, Compression::kNone);
    std::string text;
    while (const std::optional<std::string> line = file.ReadLine()) {
      const std::vector<Tensor> fields =
          RunOp("DecodeCSV", {Tensor::Scalar(*line), I32({0}, {}), Strings({0}, {})});
      text += Cat(fields[0].scalar<int32_t>(), fields[1].scalar<std::string>());
    }
    return text;
  };
  const std::string clean = "7,a\n8,\"né\"\n";
  CheckSpellings("rows.csv", read, "7a8né",
                 {
                     {clean},
                     {"\"7\",a\n8,né"},
                     {WithLineEnds(clean, "\r\n")},
                     {Cat(kMark, clean), "byte-order mark"},
                     {Cat(kMark, "\"7\",a\n"), "byte-order mark"},
                     {clean + "\r\n", "Expect 2 fields but have 0"},
                     {"# Why, oh why\n" + clean, "'# Why' is not a valid int32"},
                     {"\xFF\xFE" + Widened(clean, 2, false), "UTF-16"},
                 });
}

std::string NpyFile(std::string_view type, bool is_fortran, std::string_view data, char version = 1) {
  const std::string header = Cat("{'descr': '", type, "', 'fortran_order': ", is_fortran ? "True" : "False",
                                 ", 'shape': (2, 3), }\n");
  return Cat("\x93NUMPY", std::string{version, '\0'},
             Widened(std::string(1, static_cast<char>(header.size())), version == 1 ? 2 : 4, false), header,
             data);
}

TEST(AsSaved, Arrays) {
  const auto read = [](const std::string& path) {
    const Tensor array = ReadNpy(path);
    std::string text = ToString(array.shape());
    if (array.dtype() == DType::kString) {
      for (const std::string& letter : array.span<std::string>()) text += letter;
    } else {
      for (const int64_t code : array.ToInts()) text += static_cast<char>(code);
    }
    return text;
  };
  std::vector<Spelling> spellings;
  for (const bool is_fortran : {false, true}) {
    const std::string_view letters = is_fortran ? "adbecf" : "abcdef";
    spellings.push_back({NpyFile("|S1", is_fortran, letters)});
    for (const bool is_big : {false, true}) {
      for (const char* type : {"i4", "U1"}) {
        for (const char version : {1, 2, 3}) {
          spellings.push_back(
              {NpyFile(Cat(is_big ? ">" : "<", type), is_fortran, Widened(letters, 4, is_big), version)});
        }
      }
    }
  }
  spellings.push_back({WithLineEnds(NpyFile("|S1", false, "abcdef"), "\r\n"), "CRLF"});
  spellings.push_back({"97,98,99\n100,101,102\n", "not a .npy file"});
  CheckSpellings("array.npy", read, "[2,3]abcdef", spellings);
}

}  // namespace
}  // namespace runnel::test
