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
#include "formats/model_folder.h"
#include "formats/saved_model_proto.h"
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

// What TensorFlow calls the parts of a composite tensor, or else their numbers.
std::string NameOfPart(const proto::TensorInfo::CompositeTensor& composite, int index) {
  constexpr const char* kSparseParts[] = {"indices", "values", "dense_shape"};
  const proto::TypeSpecProto::TypeSpecClass kind = composite.type_spec().type_spec_class();
  if (kind == proto::TypeSpecProto::SPARSE_TENSOR_SPEC && index < std::ssize(kSparseParts))
    return kSparseParts[index];
  if (kind != proto::TypeSpecProto::RAGGED_TENSOR_SPEC) return Cat(index);
  return index == 0                         ? "values"
         : composite.components_size() == 2 ? "row_splits"
                                            : Cat("row_splits_", index - 1);
}

void AddSignatureTensor(const std::string& key, const proto::TensorInfo& info,
                        std::map<std::string, SignatureTensor>& tensors) {
  // Signatures written by hand often leave the shape out, and some give a variable's ref type.
  const PartialShape shape =
      info.has_tensor_shape() ? PartialShapeFromProto(info.tensor_shape()) : PartialShape();
  const DType dtype = DTypeFromProto(info.dtype() % 100);
  if (info.has_coo_sparse()) {
    const int64_t rank = shape.known_rank ? std::ssize(shape.dims) : -1;
    tensors[key + ".indices"] = {info.coo_sparse().indices_tensor_name(),
                                 {DType::kInt64, PartialShape(std::vector<int64_t>{-1, rank})}};
    tensors[key + ".values"] = {info.coo_sparse().values_tensor_name(),
                                {dtype, PartialShape(std::vector<int64_t>{-1})}};
    tensors[key + ".dense_shape"] = {info.coo_sparse().dense_shape_tensor_name(),
                                     {DType::kInt64, PartialShape(std::vector{rank})}};
  } else if (info.has_composite_tensor()) {
    const auto& composite = info.composite_tensor();
    for (int index = 0; index < composite.components_size(); ++index)
      AddSignatureTensor(Cat(key, ".", NameOfPart(composite, index)), composite.components(index), tensors);
  } else {
    tensors[key] = {info.name(), {dtype, shape}};
  }
}

std::map<std::string, SignatureTensor> ReadSignatureTensors(
    const google::protobuf::RepeatedPtrField<proto::SignatureDef::TensorEntry>& entries) {
  std::map<std::string, SignatureTensor> tensors;
  for (const auto& entry : entries) AddSignatureTensor(entry.key(), entry.value(), tensors);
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

proto::MetaGraphDef& ChooseGraph(proto::SavedModel& saved, const std::vector<std::string>& tags) {
  Require(!saved.meta_graphs().empty(), "it holds no MetaGraph; if it is a GraphDef, give it another name");
  std::set<std::string> wanted(tags.begin(), tags.end());
  wanted.erase("");
  if (wanted.empty() && saved.meta_graphs_size() == 1) return *saved.mutable_meta_graphs(0);
  // Lower is better, and the last is no match.
  enum Fit : uint8_t { kExact, kServe, kServeAndMore, kUntagged, kNone };
  std::pair<Fit, proto::MetaGraphDef*> best = {kNone, nullptr};
  std::vector<std::string> offered;
  for (proto::MetaGraphDef& meta : *saved.mutable_meta_graphs()) {
    const std::set<std::string> own(meta.meta_info_def().tags().begin(), meta.meta_info_def().tags().end());
    const Fit as_default = own.contains("serve") ? (own.size() == 1 ? kServe : kServeAndMore)
                           : own.empty()         ? kUntagged
                                                 : kNone;
    const Fit fit = !tags.empty() && own == wanted ? kExact : wanted.empty() ? as_default : kNone;
    if (fit < best.first) best = {fit, &meta};
    offered.push_back(Cat("{", absl::StrJoin(own, ","), "}"));
  }
  if (best.second != nullptr) return *best.second;
  throw NotFound("no graph has the tags {", tags.empty() ? "serve" : absl::StrJoin(wanted, ","),
                 "}; choose among ", absl::StrJoin(offered, ", "));
}

// Of a model server's layout: numbered folders, of which the highest may still be being written.
std::string NewestVersionIn(const std::string& folder) {
  for (const auto& version : ListVersionFolders(folder)) {
    if (std::string file = SavedModelFileIn(version.second); !file.empty()) return file;
  }
  return {};
}

std::string FileToRead(const std::string& path) {
  if (KindOfFile(path) != FileKind::kFolder) {
    const std::string_view extension = ExtensionOf(path);
    Require(extension != ".index" && !extension.starts_with(".data-"), "'", path,
            "' is part of a checkpoint, which holds no graph; name a SavedModel folder, or a .meta file ",
            "with --checkpoint PREFIX");
    return path;
  }
  for (const auto find : {SavedModelFileIn, NewestVersionIn}) {
    if (std::string file = find(path); !file.empty()) return file;
  }
  throw NotFound("the folder '", path, "' holds no saved_model.pb or saved_model.pbtxt; ",
                 "name a SavedModel's own folder, a folder of its numbered versions, or a graph file");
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
  RefuseLfsPointer(file);
  const auto convert = [&](const auto& body) { InContext(body, "cannot load '", file, "'"); };
  ModelFile model;
  model.kind = KindOf(file);
  Arena arena;
  if (model.kind == ModelFile::Kind::kSavedModel) {
    auto& saved = ReadInto<proto::SavedModel>(arena, file);
    convert([&] {
      proto::MetaGraphDef& meta = ChooseGraph(saved, tags);
      if (meta_graph != nullptr) *meta_graph = meta.SerializeAsString();
      TakeMetaGraph(meta, model);
      ReadSavedModelParts(meta, FolderOf(file), model);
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
