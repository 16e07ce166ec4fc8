#include "formats/model_file.h"

#include <filesystem>

#include "formats/message_file.h"
#include "formats/session_config.h"
#include "proto/model.pb.h"
#include "samples.h"

namespace runnel::test {
namespace {

constexpr std::string_view kNode =
    "node { name: 'x' op: 'Placeholder' experimental_debug_info { original_node_names: 'y' } }";

class ModelFiles : public ::testing::Test {
 protected:
  std::string Put(std::string_view name, std::string_view bytes) {
    PutFile(folder / name, bytes);
    return folder / name;
  }
  static std::string MetaGraph(std::string_view tags, std::string_view rest = "") {
    return Cat("meta_graphs { meta_info_def { tags: [", tags, "] } graph_def { ", kNode, " } ", rest, " }\n");
  }

  TemporaryFolder folder;
};

TEST_F(ModelFiles, ReadsTextAsPeopleSaveIt) {
  for (const std::string& text :
       {Cat(kNode), Cat("\xef\xbb\xbf", kNode), Cat("\r\n# née\r\n", kNode, "\r\n")}) {
    EXPECT_EQ(ReadModelFile(Put("text.pb", text)).graph.nodes.at(0).op, "Placeholder");
  }
}

TEST_F(ModelFiles, NamesTheFileAndTheCause) {
  std::string deep = "node {";
  for (int i = 0; i < 10'000; ++i) deep += "attr { value { func {";
  const std::tuple<std::string, Code, std::string> cases[] = {
      {"", Code::kInvalidArgument, "holds no graph"},
      {"node {\n  nmae: 'x' }", Code::kInvalidArgument, "line 2"},
      {deep, Code::kInvalidArgument, "too deep"},
      {"\x0a\x7f\x0a", Code::kDataLoss, "truncated"},
      {"version https://git-lfs.github.com/spec/v1", Code::kInvalidArgument, "git lfs pull"},
      {"\x89HDF\r\n", Code::kInvalidArgument, "HDF5"},
      {"\x0a\x7f\x0a", Code::kDataLoss, "must be named saved_model.pb"},
      {"\x93NUMPY", Code::kInvalidArgument, "--input"},
      {R"({"node": []})", Code::kInvalidArgument, "JSON"},
      {"\xff\xfen", Code::kInvalidArgument, "UTF-16"},
  };
  for (const auto& row : cases) {
    const auto read = [&] { ReadModelFile(Put("bad.pb", std::get<0>(row))); };
    EXPECT_TRUE(Fails(read, std::get<1>(row), std::get<2>(row)));
    EXPECT_TRUE(Fails(read, std::get<1>(row), "bad.pb"));
  }
  EXPECT_TRUE(Fails([&] { ReadModelFile(folder / "none.pb"); }, Code::kNotFound, "none.pb"));
  for (const char* name : {"model.index", "model.data-00000-of-00001"}) {
    EXPECT_TRUE(Fails([&] { ReadModelFile(Put(name, "")); }, Code::kInvalidArgument, "--checkpoint"));
  }
  EXPECT_TRUE(Fails([&] { ReadModelFile(folder.path()); }, Code::kNotFound, "no saved_model.pb"));
}

TEST_F(ModelFiles, DeepNestingInASkippedFieldIsRefused) {
  std::string deep = "debug_info {";
  for (int i = 0; i < 1'000'000; ++i) deep += "a {";
  EXPECT_TRUE(Fails([&] { ReadModelFile(Put("deep.pbtxt", deep)); }, Code::kInvalidArgument, "too deep"));
}

TEST_F(ModelFiles, ChoosesAGraphByItsTags) {
  Put("saved_model.pbtxt", MetaGraph("'train'") + MetaGraph("'serve', 'gpu'") + MetaGraph("'serve'"));
  using Tags = std::vector<std::string>;
  EXPECT_EQ(ReadModelFile(folder.path()).tags, Tags{"serve"});
  EXPECT_EQ(ReadModelFile(folder.path(), {"gpu", "serve"}).tags, (Tags{"serve", "gpu"}));
  EXPECT_TRUE(Fails([&] { ReadModelFile(folder.path(), {"gpu"}); }, Code::kNotFound,
                    "{train}, {gpu,serve}, {serve}"));
}

TEST_F(ModelFiles, ReadsASavedModelInBothForms) {
  const std::string text = Put("saved_model.pbtxt", MetaGraph("'serve'", R"(
      saver_def { filename_tensor_name: "name:0" restore_op_name: "restore" }
      collection_def { key: "legacy_init_op" value { node_list { value: "old" } } }
      collection_def { key: "saved_model_main_op" value { node_list { value: "main" } } }
      collection_def { key: "variables" value { bytes_list { value: "\377" } } }
      collection_def { key: "saved_model_assets" value { any_list { value {
          [type.googleapis.com/tensorflow.AssetFileDef] { tensor_info { name: "vocab:0" } filename: "v.txt" } } } } }
      signature_def { key: "go" value {
          inputs { key: "in" value { name: "x:0" dtype: DT_FLOAT tensor_shape { dim { size: -1 } } } }
          outputs { key: "out" value { name: "v:0" dtype: DT_INT32_REF } } } }
      object_graph_def { nodes { children { node_id: 1 } user_object { version { bad_consumers: [1] } }
          serialized_user_proto { [type.googleapis.com/a.B] { c: -inf d: [1, 2] } } } })"));
  std::filesystem::create_directory(folder / "variables");
  Put("variables/variables.index", "");
  proto::SavedModel message;
  ReadMessageFile(text, message);
  const std::string binary = Put("saved_model.pb", message.SerializeAsString());
  for (const std::string& path : {text, binary, folder.path()}) {
    const ModelFile model = ReadModelFile(path);
    EXPECT_EQ(model.kind, ModelFile::Kind::kSavedModel);
    EXPECT_EQ(model.saver.value().restore_op, "restore");
    EXPECT_EQ(model.checkpoint, folder / "variables/variables");
    EXPECT_EQ(model.init_ops, std::vector<std::string>{"main"});
    EXPECT_EQ(model.assets.at("vocab:0"), folder / "assets/v.txt");
    const TensorSpec& in = model.signatures.at("go").inputs.at("in").spec;
    const TensorSpec& out = model.signatures.at("go").outputs.at("out").spec;
    EXPECT_EQ(Cat(in.dtype, in.shape, " ", out.dtype, out.shape), "float[?] int32<unknown>");
  }
  ForEachDamage(message.SerializeAsString(), 500, [&](const std::string& bytes) {
    const Status status = Capture([&] { ReadModelFile(Put("saved_model.pb", bytes)); });
    EXPECT_TRUE(status.ok() || ToStd(status.message()).find(binary) != std::string::npos) << status;
  });
}

TEST_F(ModelFiles, ReadsSessionConfigs) {
  const auto describe = [&](std::string_view bytes) {
    const SessionConfig config = ReadSessionConfig(Put("config", bytes));
    return Cat(config.intra_op_threads, " ", config.operation_timeout_ms, " ",
               config.rewrites.Has(Pass::kConstantFolding), config.rewrites.Has(Pass::kRemap));
  };
  EXPECT_EQ(describe(""), "0 0 11");
  EXPECT_EQ(describe("intra_op_parallelism_threads: 3 graph_options { rewrite_options { remapping: OFF } }"),
            "3 0 10");
  EXPECT_EQ(describe("graph_options { rewrite_options { disable_meta_optimizer: true } }"), "0 0 00");
  EXPECT_EQ(describe("Xd"), "0 100 11");  // Binary, although every byte is printable.
  EXPECT_TRUE(Fails([&] { describe("threads: 3"); }, Code::kInvalidArgument, "threads"));
}

}  // namespace
}  // namespace runnel::test
