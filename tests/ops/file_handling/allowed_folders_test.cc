// Each op that opens a file, by each way that a path can lead out of the allowed folder.
#include <filesystem>
#include <map>

#include "compiler/program.h"
#include "formats/checkpoint_writer.h"
#include "formats/record_file.h"
#include "support/op_harness.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

namespace fs = std::filesystem;

// The node "use" is run. It uses `file` of the folder, by way of the constant "path".
struct Use {
  std::string file;
  std::vector<NodeSpec> nodes;
};

Attr OneString() { return TypeList({DType::kString}); }

Use Reader(const char* op, const char* file, Attrs attrs = {}) {
  return {file,
          {Op("reader", op, {}, std::move(attrs)),
           Op("queue", "FIFOQueueV2", {}, {{"component_types", OneString()}}),
           Op("put", "QueueEnqueueV2", {"queue", "path"}, {{"Tcomponents", OneString()}}),
           Op("use", "ReaderReadV2", {"reader", "queue", "^put"})}};
}

Use Dataset(const char* op, const char* file, std::vector<std::string> inputs) {
  const Attrs structure{{"output_types", OneString()},
                        {"output_shapes", AttrList{.shapes = {PartialShape()}}}};
  return {
      file,
      {Op("dataset", op, std::move(inputs)), Op("use", "DatasetToSingleElement", {"dataset"}, structure)}};
}

// It reads the file if that is there, and otherwise writes it.
Use Cache(const char* file) {
  Use use = Dataset("CacheDataset", file, {"source", "path"});
  use.nodes.front().attrs = use.nodes.back().attrs;
  use.nodes.push_back(
      Op("source", "TensorDataset", {"name"},
         {{"Toutput_types", OneString()}, {"output_shapes", AttrList{.shapes = {PartialShape()}}}}));
  return use;
}

Use Vocabulary(const std::string& version) {
  return {"lines",
          {Op("table", "HashTable" + version, {},
              {{"key_dtype", DType::kString}, {"value_dtype", DType::kInt64}}),
           Op("use", "InitializeTableFromTextFile" + version, {"table", "path"},
              {{"key_index", Int(-2)}, {"value_index", Int(-1)}})}};
}

Use Watch(const std::string& folder, const std::string& node) {
  return {"",
          {Op("use", "_RunnelWatch", {"one"},
              {{"node", Str(node)},
               {"port", Int(0)},
               {"debug_op", Str("DebugIdentity")},
               {"debug_urls",
                StringList({folder.find("://") == std::string::npos ? "file://" + folder : folder})}})}};
}

std::vector<Use> Uses(const std::string& folder) {
  const Attrs restored{{"dtypes", TypeList({DType::kInt32})}};
  return {
      {"lines", {Op("use", "ReadFile", {"path"})}},
      {"written", {Op("use", "WriteFile", {"path", "name"})}},
      {"lines", {Op("use", "MatchingFiles", {"path"})}},
      {"lin*", {Op("use", "MatchingFiles", {"path"})}},
      {"v2", {Op("use", "RestoreV2", {"path", "name", "empty"}, restored)}},
      {"v1", {Op("use", "RestoreV2", {"path", "name", "empty"}, restored)}},
      {"v1*", {Op("use", "Restore", {"path", "name"})}},
      {"v1", {Op("use", "RestoreSlice", {"path", "name", "empty"})}},
      {"v1", {Op("use", "Save", {"path", "name", "one"}, {{"T", TypeList({DType::kInt32})}})}},
      {"v1", {Op("use", "SaveSlices", {"path", "name", "empty", "one"}, {{"T", TypeList({DType::kInt32})}})}},
      {"v2", {Op("use", "SaveV2", {"path", "name", "empty", "one"}, restored)}},
      {"v2", {Op("use", "MergeV2Checkpoints", {"own_list", "path"})}},
      {"v2", {Op("use", "MergeV2Checkpoints", {"path_list", "own"})}},
      {"logs",
       {Op("writer", "SummaryWriter"),
        Op("use", "CreateSummaryFileWriter", {"writer", "path", "one", "one", "name"})}},
      Reader("WholeFileReaderV2", "lines"),
      Reader("TextLineReaderV2", "lines"),
      Reader("TFRecordReaderV2", "records"),
      Reader("FixedLengthRecordReaderV2", "lines", {{"record_bytes", Int(1)}}),
      Dataset("TextLineDataset", "lines", {"path", "empty", "long_zero"}),
      Dataset("TFRecordDataset", "records", {"path", "empty", "long_zero"}),
      Dataset("TFRecordDatasetV2", "records", {"path", "empty", "long_zero", "long_zero"}),
      Dataset("FixedLengthRecordDataset", "lines",
              {"path", "long_zero", "long_one", "long_zero", "long_zero"}),
      Dataset("FixedLengthRecordDatasetV2", "lines",
              {"path", "long_zero", "long_one", "long_zero", "long_zero", "empty"}),
      Cache("cached"),
      Cache("written"),
      Vocabulary(""),
      Vocabulary("V2"),
      {"",
       {Const("classes", I64({1, 1}, {0})), Op("use", "FixedUnigramCandidateSampler", {"classes"},
                                               {{"num_true", Int(1)},
                                                {"num_sampled", Int(1)},
                                                {"unique", false},
                                                {"range_max", Int(1)},
                                                {"vocab_file", Str(folder + "/lines")}})}},
      Watch(folder + "/logs", "node"),
  };
}

// Both folders have the same files, so a use that is refused in one would otherwise have worked.
class Folders {
 public:
  Folders() {
    for (const std::string& folder : {in_, out_}) {
      WriteCheckpoint(folder + "/v2", {{"a", {}, I32({}, {5})}});
      WriteV1Checkpoint(folder + "/v1", {{"a", {}, I32({}, {5})}});
      WriteCheckpoint(folder + "/cached", {{"      0_0", {}, Strings({}, {"a"})}});
      WriteFileAtomically(folder + "/lines", "3");
      WriteFileAtomically(folder + "/records", FrameTfRecord("r"));
      fs::create_directory(folder + "/logs");
    }
    files_ = FileAccess({in_});
    WriteCheckpoint(in_ + "/own", {{"a", {}, I32({}, {6})}});
    fs::create_directory_symlink(out_, in_ + "/door");
    fs::create_directory(in_ + "/links");
    for (const auto& entry : fs::directory_iterator(out_))
      fs::create_symlink(entry, fs::path(in_) / "links" / entry.path().filename());
    for (const char* missing : {"/written", "/written.index"})
      fs::create_symlink(out_ + missing, in_ + "/links" + missing);
  }

  // Grants the folder above both, but denies the outer one.
  void DenyOutside() {
    files_ = FileAccess({root_.path()});
    files_.DenyFolders({out_}, "it holds a key");
  }

  const std::string& in() const { return in_; }
  std::vector<std::string> WaysOut() const {
    return {out_,          fs::relative(out_), in_ + "/../allowed2", in_ + "/missing/../door",
            in_ + "/door", in_ + "/links",     "file://" + out_,     "file://" + in_ + "/door"};
  }

  std::map<std::string, std::string> Outside() const {
    std::map<std::string, std::string> contents;
    for (const auto& entry : fs::recursive_directory_iterator(root_.path())) {
      if (!entry.path().native().starts_with(in_ + "/"))
        contents[entry.path()] = entry.is_directory() ? "" : ReadFile(entry.path());
    }
    return contents;
  }

  void Run(const Use& use, const std::string& folder) const {
    const std::string path = folder + "/" + use.file;
    std::vector<NodeSpec> nodes = use.nodes;
    nodes.insert(
        nodes.end(),
        {Const("path", Strings({}, {path})), Const("path_list", Strings({1}, {path})),
         Const("own", Strings({}, {in_ + "/own"})), Const("own_list", Strings({1}, {in_ + "/own"})),
         Const("name", Strings({}, {"a"})), Const("empty", Strings({}, {""})), Const("one", 1),
         Const("long_zero", I64({}, {0})), Const("long_one", I64({}, {1})), Const("done", 0, {"^use"})});
    const auto device = std::make_shared<Device>();
    device->files = files_;
    Program(Lowered(std::move(nodes), {"done"}), device, {}).Run(std::make_shared<Step>(), {});
  }

 private:
  TemporaryFolder root_;
  // The name of the one begins that of the other.
  std::string in_ = root_ / "allowed";
  std::string out_ = root_ / "allowed2";
  FileAccess files_;
};

TEST(AllowedFolders, BindEveryOpThatOpensAFile) {
  for (size_t row = 0; row < Uses("").size(); ++row) {
    const Folders folders;
    const auto before = folders.Outside();
    SCOPED_TRACE(Cat("row ", row, ", ", Uses("")[row].nodes.front().op));
    for (const std::string& way : folders.WaysOut()) {
      EXPECT_TRUE(Fails([&] { folders.Run(Uses(way)[row], way); }, Code::kPermissionDenied, "--allow-path"))
          << way;
    }
    EXPECT_EQ(Capture([&] { folders.Run(Uses(folders.in())[row], folders.in()); }), Status());
    EXPECT_EQ(folders.Outside(), before);
  }
}

TEST(AllowedFolders, ADeniedOneHoldsInsideAGrantedOne) {
  for (size_t row = 0; row < Uses("").size(); ++row) {
    Folders folders;
    folders.DenyOutside();
    const auto before = folders.Outside();
    for (const std::string& way : folders.WaysOut()) {
      const Use use = Uses(way)[row];
      // A wildcard passes over the links, as the next test shows.
      if (use.file == "lin*" && way.ends_with("/links")) continue;
      EXPECT_TRUE(Fails([&] { folders.Run(use, way); }, Code::kPermissionDenied, "holds a key"))
          << row << " " << way;
    }
    EXPECT_EQ(folders.Outside(), before);
  }
}

TEST(AllowedFolders, AWildcardPassesOverADeniedOneUnlessItsPartIsGranted) {
  const TemporaryFolder root;
  const std::string top = fs::canonical(root.path());
  for (const char* name : {"/data/a", "/tls/key", "/tls/work/b"})
    WriteFileAtomically(PrepareToWrite(top + name, {}), "");
  fs::create_symlink("../tls/key", top + "/data/link");
  FileAccess files({top, top + "/tls/work"});
  files.DenyFolders({top + "/tls"}, "it holds a key");
  EXPECT_EQ(MatchingPaths(top + "/*/*", files), std::vector{top + "/data/a"});
  EXPECT_EQ(MatchingPaths(top + "/tls/work/*", files), std::vector{top + "/tls/work/b"});
}

TEST(Schemes, EveryOpTakesAFileUrlAndRefusesAnyOther) {
  for (size_t row = 0; row < Uses("").size(); ++row) {
    const Folders folders;
    const auto run = [&](const std::string& folder) { folders.Run(Uses(folder)[row], folder); };
    EXPECT_TRUE(Fails([&] { run("nosuch://bucket"); }, Code::kUnimplemented, "nosuch")) << row;
    EXPECT_EQ(Capture([&] { run("file://" + folders.in()); }), Status()) << row;
  }
}

TEST(AllowedFolders, BindNamesThatBecomePartOfAPath) {
  const Folders folders;
  const auto before = folders.Outside();
  const Use uses[] = {
      Watch(folders.in(), "../../allowed2/node"),
      {"*/../../allowed2/*", {Op("use", "MatchingFiles", {"path"})}},
      {"",
       {Op("writer", "SummaryWriter"), Const("suffix", Strings({}, {"./../../allowed2/events"})),
        Op("use", "CreateSummaryFileWriter", {"writer", "path", "one", "one", "suffix"})}},
  };
  for (const Use& use : uses)
    EXPECT_TRUE(Fails([&] { folders.Run(use, folders.in()); }, Code::kPermissionDenied, "--allow-path"));
  EXPECT_EQ(folders.Outside(), before);
}

}  // namespace
}  // namespace runnel::test
