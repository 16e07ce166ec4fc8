#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "formats/checkpoint_reader.h"
#include "formats/saved_model_proto.h"
#include "formats/tensor_proto.h"
#include "graph/import.h"

namespace runnel {
namespace {

const proto::CollectionDef& Collection(const proto::MetaGraphDef& meta, std::string_view name) {
  for (const auto& entry : meta.collection_def()) {
    if (entry.key() == name) return entry.value();
  }
  return proto::CollectionDef::default_instance();
}

std::vector<proto::VariableDef> VariablesIn(const proto::MetaGraphDef& meta, std::string_view collection) {
  std::vector<proto::VariableDef> variables;
  // Most models never use the list, so an entry that is damaged is left for a step to miss.
  for (const std::string& bytes : Collection(meta, collection).bytes_list().value()) {
    if (!ParseBytes(bytes, variables.emplace_back())) variables.pop_back();
  }
  return variables;
}

// Each release named the init op in a new way, and the newest that is present counts. With none, as in TF
// Hub's first modules, the tables and local variables are initialised.
std::vector<std::string> InitOps(const proto::MetaGraphDef& meta) {
  for (const auto& entry : meta.signature_def()) {
    if (entry.key() == "__saved_model_init_op" && !entry.value().outputs().empty()) {
      return {entry.value().outputs(0).value().name()};
    }
  }
  for (const std::string_view name : {"saved_model_main_op", "legacy_init_op"}) {
    const auto& nodes = Collection(meta, name).node_list().value();
    if (!nodes.empty()) return {nodes.begin(), nodes.end()};
  }
  const auto& tables = Collection(meta, "table_initializer").node_list().value();
  std::vector<std::string> nodes(tables.begin(), tables.end());
  for (const proto::VariableDef& variable : VariablesIn(meta, "local_variables")) {
    if (!variable.initializer_name().empty()) nodes.push_back(variable.initializer_name());
  }
  return nodes;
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
  std::string prefix;
  for (const std::string& name : FileSystemFor(variables).List(variables)) {
    if (!name.starts_with("variables")) continue;
    RefuseLfsPointer(JoinPath(variables, name));
    prefix = JoinPath(variables, "variables");
  }
  return prefix;
}

// Makes a model's restore op also restore some more variables.
class RestoreExtension {
 public:
  explicit RestoreExtension(ModelFile& model) : model_(model) {
    for (const NodeSpec& node : model.graph.nodes) nodes_[node.name] = &node;
  }

  const NodeSpec* Find(std::string_view tensor) const {
    const auto found = nodes_.find(std::string(ParseTensorName(tensor).node));
    return found != nodes_.end() ? found->second : nullptr;
  }

  // `slice` is in RestoreV2's notation.
  void Add(const NodeSpec& variable, const std::string& key, const std::string& slice = "") {
    const std::string stem = Cat(kScope, "/", added_.size());
    const DType dtype = variable.attrs.Type("dtype");
    for (const auto& [role, text] : {std::pair("/key", key), {"/slice", slice}})
      added_.push_back({stem + role,
                        "Const",
                        {},
                        {{"dtype", DType::kString}, {"value", Tensor::Vector<std::string>({text})}}});
    added_.push_back({stem + "/read",
                      "RestoreV2",
                      {Filename(), stem + "/key", stem + "/slice"},
                      {{"dtypes", AttrList{.types = {dtype}}}}});
    const bool is_resource = variable.op == "VarHandleOp";
    added_.push_back({stem,
                      is_resource ? "AssignVariableOp" : "Assign",
                      {variable.name, stem + "/read"},
                      {{is_resource ? "dtype" : "T", dtype}},
                      variable.device});
    waits_.push_back("^" + stem);
  }

  // The pointers that Find gave end here.
  void Finish() {
    if (added_.empty()) return;
    if (model_.saver) {
      waits_.push_back(Cat("^", ParseTensorName(model_.saver->restore_op).node));
    } else {
      added_.push_back({Filename(), "Placeholder", {}, {{"dtype", DType::kString}}});
    }
    added_.push_back({kScope, "NoOp", waits_});
    model_.saver = ModelSaver{Filename(), kScope, model_.saver ? model_.saver->save_tensor : ""};
    std::ranges::move(added_, std::back_inserter(model_.graph.nodes));
  }

 private:
  static constexpr char kScope[] = "runnel_restore";

  std::string Filename() const {
    return model_.saver ? model_.saver->filename_tensor : Cat(kScope, "/filename");
  }

  ModelFile& model_;
  absl::flat_hash_map<std::string, const NodeSpec*> nodes_;
  std::vector<NodeSpec> added_;
  std::vector<std::string> waits_;
};

// The variables that the graph's calls capture, by the numbers of their objects.
std::map<int, const NodeSpec*> CapturedVariables(const proto::MetaGraphDef& meta, const GraphSpec& graph,
                                                 const RestoreExtension& names) {
  std::map<std::string_view, const proto::SavedConcreteFunction*> functions;
  for (const auto& entry : meta.object_graph_def().concrete_functions())
    functions[entry.key()] = &entry.value();
  std::map<int, const NodeSpec*> variables;
  for (const NodeSpec& call : graph.nodes) {
    const auto* callee = std::get_if<FunctionAttr>(call.attrs.Find("f"));
    const auto function = functions.find(callee != nullptr ? callee->name : call.op);
    if (function == functions.end()) continue;
    auto input =
        std::ranges::find_if(call.inputs, [](const std::string& name) { return name.starts_with('^'); });
    const auto& objects = function->second->bound_inputs();
    for (auto object = objects.rbegin(); object != objects.rend() && input != call.inputs.begin(); ++object) {
      const NodeSpec* node = names.Find(*--input);
      if (node != nullptr && node->op == "VarHandleOp") variables[*object] = node;
    }
  }
  return variables;
}

// tf.saved_model.save of a Keras 3 model writes a restore op that fills copies of the variables. Python never
// runs that op: it goes by the objects.
void RestoreByObjects(std::map<int, const NodeSpec*> variables, const ModelFile& model,
                      RestoreExtension& restore) {
  constexpr char kObjectsKey[] = "_CHECKPOINTABLE_OBJECT_GRAPH";
  if (const NodeSpec* op = model.saver ? restore.Find(model.saver->restore_op) : nullptr) {
    const std::set<std::string_view> restored(op->inputs.begin(), op->inputs.end());
    std::erase_if(variables, [&](const auto& entry) { return restored.contains(entry.second->name); });
  }
  if (variables.empty()) return;
  proto::TrackableObjectGraph objects;
  Require(ParseBytes(CheckpointReader(model.checkpoint).Read(kObjectsKey).scalar<std::string>(), objects),
          "its checkpoint's list of objects is damaged; export the model again");
  for (const auto& [object, variable] : variables) {
    if (object < 0 || object >= objects.nodes_size()) continue;
    for (const auto& saved : objects.nodes(object).attributes()) {
      if (saved.name() == "VARIABLE_VALUE") restore.Add(*variable, saved.checkpoint_key());
    }
  }
}

// As a Saver that was made with no arguments would.
void RestoreByNames(const std::vector<proto::VariableDef>& variables, RestoreExtension& restore) {
  for (const proto::VariableDef& variable : variables) {
    const NodeSpec* node = restore.Find(variable.variable_name());
    if (node == nullptr) continue;
    const proto::SaveSliceInfoDef& part = variable.save_slice_info_def();
    std::vector<std::string> extents;
    for (int axis = 0; axis < std::min(part.var_offset_size(), part.var_shape_size()); ++axis)
      extents.push_back(Cat(part.var_offset(axis), ",", part.var_shape(axis)));
    extents.empty()
        ? restore.Add(*node, node->name)
        : restore.Add(*node, part.full_name(),
                      Cat(absl::StrJoin(part.full_shape(), " "), " ", absl::StrJoin(extents, ":")));
  }
}

}  // namespace

void ReadSavedModelParts(const proto::MetaGraphDef& meta, const std::string& folder, ModelFile& model) {
  model.init_ops = InitOps(meta);
  model.assets = Assets(meta, folder);
  model.checkpoint = OwnCheckpoint(folder);
  for (const auto& asset : model.assets) RefuseLfsPointer(asset.second);
  RestoreExtension restore(model);
  const std::map<int, const NodeSpec*> captured = CapturedVariables(meta, model.graph, restore);
  const std::vector<proto::VariableDef> listed = VariablesIn(meta, "variables");
  if (model.checkpoint.empty()) {
    // In TensorFlow 1, an init op may give the variables their values.
    if (!captured.empty() || (!listed.empty() && model.init_ops.empty()))
      model.missing_checkpoint = JoinPath(folder, "variables");
    return;
  }
  RestoreByObjects(captured, model, restore);
  if (!model.saver && captured.empty()) RestoreByNames(listed, restore);
  restore.Finish();
}

void RefuseLfsPointer(const std::string& path) {
  constexpr std::string_view kFirstLine = "version https://git-lfs.github.com/spec/";
  constexpr size_t kLongestPointer = 1024;
  std::string head(kFirstLine.size(), '\0');
  // A file that cannot be read says so when it is needed.
  Capture([&] {
    const std::unique_ptr<FileReader> file = OpenToRead(path);
    if (file->size() <= kLongestPointer) file->ReadAt(0, head.size(), head.data());
  }).IgnoreError();
  if (head == kFirstLine)
    throw InvalidArgument(
        "'", path, "' is a Git LFS pointer, and not the file itself; run `git lfs pull` in its repository");
}

}  // namespace runnel
