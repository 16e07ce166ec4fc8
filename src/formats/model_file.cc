#include "formats/model_file.h"

#include <absl/strings/str_join.h>
#include <google/protobuf/text_format.h>

#include <climits>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "formats/graph_proto.h"
#include "formats/message_file.h"
#include "formats/tensor_proto.h"
#include "proto/model.pb.h"

namespace runnel {
namespace {

using google::protobuf::Arena;

constexpr std::string_view kInitSignature = "__saved_model_init_op";
constexpr std::string_view kTrainSignature = "__saved_model_train_op";
constexpr std::string_view kSavedModelFiles[] = {"saved_model.pb", "saved_model.pbtxt"};

template <class Message>
Message& ReadInto(Arena& arena, const std::string& path) {
  Message& message = *Arena::CreateMessage<Message>(&arena);
  ReadMessageFile(path, message);
  return message;
}

std::map<std::string, SignatureTensor> ReadSignatureTensors(
    const google::protobuf::RepeatedPtrField<proto::SignatureDef::TensorEntry>& entries) {
  std::map<std::string, SignatureTensor> tensors;
  for (const auto& entry : entries) {
    const proto::TensorInfo& info = entry.value();
    // Signatures written by hand often leave the shape out, and some give a variable's ref type.
    const PartialShape shape =
        info.has_tensor_shape() ? PartialShapeFromProto(info.tensor_shape()) : PartialShape();
    tensors[entry.key()] = {info.name(), {DTypeFromProto(info.dtype() % 100), shape}};
  }
  return tensors;
}

void TakeMetaGraph(proto::MetaGraphDef& meta, ModelFile& model) {
  model.graph = TakeGraphFromProto(*meta.mutable_graph_def());
  model.tensorflow_version = meta.meta_info_def().tensorflow_version();
  model.tags.assign(meta.meta_info_def().tags().begin(), meta.meta_info_def().tags().end());
  for (const auto& entry : meta.signature_def()) {
    if (entry.key() == kInitSignature || entry.key() == kTrainSignature) continue;
    model.signatures[entry.key()] = {ReadSignatureTensors(entry.value().inputs()),
                                     ReadSignatureTensors(entry.value().outputs())};
  }
  if (!meta.saver_def().restore_op_name().empty()) {
    model.saver = {meta.saver_def().filename_tensor_name(), meta.saver_def().restore_op_name(),
                   meta.saver_def().save_tensor_name()};
  }
}

const proto::CollectionDef& Collection(const proto::MetaGraphDef& meta, std::string_view name) {
  for (const auto& entry : meta.collection_def()) {
    if (entry.key() == name) return entry.value();
  }
  return proto::CollectionDef::default_instance();
}

// Each release named the init op in a new way, and the newest that is present counts.
std::vector<std::string> InitOps(const proto::MetaGraphDef& meta) {
  for (const auto& entry : meta.signature_def()) {
    if (entry.key() == kInitSignature && !entry.value().outputs().empty()) {
      return {entry.value().outputs(0).value().name()};
    }
  }
  for (const std::string_view name : {"saved_model_main_op", "legacy_init_op"}) {
    const auto& nodes = Collection(meta, name).node_list().value();
    if (!nodes.empty()) return {nodes.begin(), nodes.end()};
  }
  return {};
}

std::map<std::string, std::string> Assets(const proto::MetaGraphDef& meta, const std::string& folder) {
  std::map<std::string, std::string> assets;
  const auto add = [&](const proto::AssetFileDef& asset) {
    assets[asset.tensor_info().name()] = JoinPath(JoinPath(folder, "assets"), asset.filename());
  };
  for (const auto& asset : meta.asset_file_def()) add(asset);
  if (!assets.empty()) return assets;
  for (const auto& packed : Collection(meta, "saved_model_assets").any_list().value()) {
    proto::AssetFileDef asset;
    Require(ParseBytes(packed.value(), asset), "its list of assets is damaged; export the model again");
    add(asset);
  }
  return assets;
}

// Any file of the checkpoint counts, so that a missing index is an error and not a model without weights.
std::string OwnCheckpoint(const std::string& folder) {
  const std::string variables = JoinPath(folder, "variables");
  for (const std::string& name : FileSystemFor(variables).List(variables)) {
    if (name.starts_with("variables")) return JoinPath(variables, "variables");
  }
  return {};
}

proto::MetaGraphDef& ChooseGraph(proto::SavedModel& saved, const std::vector<std::string>& tags) {
  Require(!saved.meta_graphs().empty(), "it holds no MetaGraph; if it is a GraphDef, give it another name");
  if (tags.empty() && saved.meta_graphs_size() == 1) return *saved.mutable_meta_graphs(0);
  const auto wanted = tags.empty() ? std::set<std::string>{"serve"} : std::set(tags.begin(), tags.end());
  proto::MetaGraphDef* serving = nullptr;
  std::vector<std::string> offered;
  for (proto::MetaGraphDef& meta : *saved.mutable_meta_graphs()) {
    const std::set<std::string> own(meta.meta_info_def().tags().begin(), meta.meta_info_def().tags().end());
    if (own == wanted) return meta;
    if (tags.empty() && serving == nullptr && own.contains("serve")) serving = &meta;
    offered.push_back(Cat("{", absl::StrJoin(own, ","), "}"));
  }
  if (serving != nullptr) return *serving;
  throw NotFound("no graph has the tags {", absl::StrJoin(wanted, ","), "}; choose among ",
                 absl::StrJoin(offered, ", "));
}

void TakeSavedModel(proto::MetaGraphDef& meta, const std::string& folder, ModelFile& model) {
  TakeMetaGraph(meta, model);
  model.init_ops = InitOps(meta);
  model.assets = Assets(meta, folder);
  model.checkpoint = OwnCheckpoint(folder);
}

std::string FileToRead(const std::string& path) {
  if (KindOfFile(path) != FileKind::kFolder) {
    const std::string_view extension = ExtensionOf(path);
    Require(extension != ".index" && !extension.starts_with(".data-"), "'", path,
            "' is part of a checkpoint, which holds no graph; name a SavedModel folder, or a .meta file ",
            "with --checkpoint PREFIX");
    return path;
  }
  for (const std::string_view name : kSavedModelFiles) {
    if (FileExists(JoinPath(path, name))) return JoinPath(path, name);
  }
  throw NotFound("the folder '", path, "' holds no saved_model.pb or saved_model.pbtxt; ",
                 "name a SavedModel's own folder, or a graph file");
}

// Only its name says what a file is, so a sound one fails to parse once it has been renamed.
proto::GraphDef& ReadGraphDef(Arena& arena, const std::string& path) {
  try {
    return ReadInto<proto::GraphDef>(arena, path);
  } catch (const Error& error) {
    if (error.code() != Code::kDataLoss) throw;
    throw DataLoss(error.what(),
                   ". A SavedModel's file must be named saved_model.pb, and a MetaGraph's NAME.meta");
  }
}

ModelFile::Kind KindOf(const std::string& file) {
  for (const std::string_view name : kSavedModelFiles) {
    if (NameOf(file) == name) return ModelFile::Kind::kSavedModel;
  }
  const std::string_view extension = ExtensionOf(file);
  const bool is_meta =
      extension == ".meta" || ExtensionOf({file.data(), file.size() - extension.size()}) == ".meta";
  return is_meta ? ModelFile::Kind::kMetaGraph : ModelFile::Kind::kGraphDef;
}

}  // namespace

ModelFile ReadModelFile(const std::string& path, const std::vector<std::string>& tags,
                        std::string* meta_graph) {
  const std::string file = FileToRead(path);
  const auto convert = [&](const auto& body) { InContext(body, "cannot load '", file, "'"); };
  ModelFile model;
  model.kind = KindOf(file);
  Arena arena;
  if (model.kind == ModelFile::Kind::kSavedModel) {
    auto& saved = ReadInto<proto::SavedModel>(arena, file);
    convert([&] {
      proto::MetaGraphDef& meta = ChooseGraph(saved, tags);
      if (meta_graph != nullptr) *meta_graph = meta.SerializeAsString();
      TakeSavedModel(meta, FolderOf(file), model);
    });
  } else if (model.kind == ModelFile::Kind::kMetaGraph) {
    auto& meta = ReadInto<proto::MetaGraphDef>(arena, file);
    convert([&] { TakeMetaGraph(meta, model); });
  } else {
    auto& graph = ReadGraphDef(arena, file);
    convert([&] { model.graph = TakeGraphFromProto(graph); });
  }
  const bool is_graph = !model.graph.nodes.empty() && !model.graph.nodes.front().op.empty();
  Require(is_graph, "cannot load '", file, "': it holds no graph; name a SavedModel folder, ",
          "a GraphDef, or a MetaGraph whose name ends in .meta");
  return model;
}

void WriteGraphFile(const std::string& path, const GraphSpec& graph) {
  proto::GraphDef message;
  GraphToProto(graph, message);
  Require(message.ByteSizeLong() <= INT_MAX, "cannot write '", path,
          "': the graph is over protobuf's limit of 2 GiB; keep its weights in variables");
  std::string bytes;
  path.ends_with(".pbtxt") ? google::protobuf::TextFormat::PrintToString(message, &bytes)
                           : message.SerializeToString(&bytes);
  WriteFileAtomically(path, bytes);
}

}  // namespace runnel
