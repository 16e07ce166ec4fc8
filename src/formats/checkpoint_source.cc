#include "formats/checkpoint_source.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/paths.h"
#include "formats/checkpoint_data.h"
#include "formats/checkpoint_index_proto.h"
#include "formats/tensor_proto.h"

namespace runnel {
namespace {

// Runs `body`, in which an invalid argument can only come from a damaged file.
template <class Body>
auto BlameFile(const std::string& path, const std::string& name, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (error.code() != Code::kInvalidArgument) throw;
    throw DataLoss("tensor '", name, "' in '", path, "' is damaged: ", error.what(),
                   kDamagedCheckpointRemedy);
  }
}

class V2Source : public CheckpointSource {
 public:
  V2Source(std::string prefix, const std::string& index_path, FileAccess files)
      : prefix_(std::move(prefix)),
        files_(std::move(files)),
        index_(index_path),
        shards_(ReadShardCount(index_)) {}

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    index_.ForEach([&](std::string_view key, std::string_view /*value*/) {
      if (!key.empty() && !IsSliceKey(key)) names.emplace_back(key);
    });
    return names;
  }

  std::optional<SavedTensor> Find(const std::string& name) override {
    if (name.empty() || IsSliceKey(name)) return std::nullopt;
    const std::optional<std::string> value = index_.Find(name);
    if (!value) return std::nullopt;
    return BlameFile(index_.path(), name,
                     [&] { return Describe(name, ParseEntry(index_, *value, shards_)); });
  }

 private:
  SavedTensor Describe(const std::string& name, const proto::BundleEntryProto& entry) {
    SavedTensor saved{DTypeFromProto(entry.dtype()), ShapeFromProto(entry.shape()), {}};
    if (entry.slices().empty()) {
      saved.pieces.push_back(
          {TensorSlice::Whole(saved.shape), [this, name, entry] { return Load(name, entry); }});
    }
    for (const auto& message : entry.slices()) {
      const TensorSlice slice = SliceFromProto(saved.shape, message);
      saved.pieces.push_back({slice, [this, name, slice, dtype = entry.dtype()] {
                                const proto::BundleEntryProto part =
                                    ParseEntry(index_, index_.Get(SliceKey(name, slice)), shards_);
                                BlameFile(index_.path(), name, [&] {
                                  Require(
                                      part.dtype() == dtype && ShapeFromProto(part.shape()) == slice.shape(),
                                      "a slice has the wrong dtype or shape");
                                });
                                return Load(name, part);
                              }});
    }
    return saved;
  }

  Tensor Load(const std::string& name, const proto::BundleEntryProto& entry) {
    const std::string path = DataPath(prefix_, entry.shard_id(), shards_);
    if (!open_file_ || open_shard_ != entry.shard_id()) open_file_ = OpenToRead(files_.Check(path));
    open_shard_ = entry.shard_id();
    return BlameFile(path, name, [&] {
      return ReadStoredTensor(DTypeFromProto(entry.dtype()), ShapeFromProto(entry.shape()), *open_file_,
                              {entry.offset(), entry.size(), entry.crc32c()});
    });
  }

  std::string prefix_;
  FileAccess files_;
  SortedTable index_;
  int shards_;
  // One at a time and only when needed: a task may hold only its own shard, and there may be thousands.
  std::unique_ptr<FileReader> open_file_;
  int open_shard_ = 0;
};

class V1Source : public CheckpointSource {
 public:
  void AddFile(const std::string& path) {
    File& file = files_.emplace_back(path);
    if (!ParseBytes(file.table.Get(""), file.header) || !file.header.has_meta()) {
      file.table.ThrowDamaged("bad header");
    }
    for (const proto::SavedSliceMeta& meta : file.header.meta().tensor()) {
      places_[meta.name()].push_back({&file.table, &meta});
    }
  }

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    names.reserve(places_.size());
    for (const auto& entry : places_) names.emplace_back(entry.first);
    return names;
  }

  std::optional<SavedTensor> Find(const std::string& name) override {
    const auto found = places_.find(name);
    if (found == places_.end()) return std::nullopt;
    std::optional<SavedTensor> saved;
    for (const Place& place : found->second) {
      BlameFile(place.table->path(), name, [&] {
        const DType dtype = DTypeFromProto(place.meta->type());
        const Shape shape = ShapeFromProto(place.meta->shape());
        if (!saved) saved = {dtype, shape, {}};
        Require(saved->dtype == dtype && saved->shape == shape,
                "another shard gives it another dtype or shape");
        for (const auto& message : place.meta->slice()) {
          const TensorSlice slice = SliceFromProto(shape, message);
          saved->pieces.push_back({slice, [place, slice] { return Load(place, slice); }});
        }
      });
    }
    return saved;
  }

 private:
  struct File {
    explicit File(const std::string& path) : table(path) {}

    SortedTable table;
    proto::SavedTensorSlices header;
  };
  struct Place {
    const SortedTable* table;
    const proto::SavedSliceMeta* meta;
  };

  static Tensor Load(const Place& place, const TensorSlice& slice) {
    proto::SavedTensorSlices row;
    if (!ParseBytes(place.table->Get(SliceKey(place.meta->name(), slice)), row) || !row.has_data()) {
      place.table->ThrowDamaged("bad slice");
    }
    // Only the values are stored with the slice.
    proto::TensorProto& values = *row.mutable_data()->mutable_data();
    values.set_dtype(place.meta->type());
    values.clear_tensor_shape();
    ShapeToProto(slice.shape(), *values.mutable_tensor_shape());
    return BlameFile(place.table->path(), place.meta->name(), [&] { return TakeTensorFromProto(values); });
  }

  std::deque<File> files_;
  std::map<std::string_view, std::vector<Place>> places_;
};

// Only the file's name is a pattern. One in a folder's name could match "..", and so list a folder that
// the graph may not touch.
std::vector<std::string> MatchingShards(const std::string& pattern) {
  const std::string folder = FolderOf(pattern);
  const std::string wanted(NameOf(pattern));
  std::vector<std::string> paths;
  for (const std::string& name : FileSystemFor(folder).List(folder)) {
    const bool is_hidden = name.starts_with('.') && !wanted.starts_with('.');
    if (!is_hidden && MatchesWildcards(wanted, name)) paths.push_back(JoinPath(folder, name));
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

// People often name one of a checkpoint's files, where its prefix is wanted.
void RefusePartOfV2(const std::string& path) {
  const std::string_view extension = ExtensionOf(path);
  const bool is_data = extension.starts_with(".data-") && extension.find("-of-") != std::string::npos;
  Require(!is_data && extension != ".index" && extension != ".meta", "'", path,
          "' is not a checkpoint's prefix; leave out '", extension, "'");
}

}  // namespace

std::unique_ptr<CheckpointSource> CheckpointSource::Open(const std::string& prefix, const FileAccess& files) {
  const std::string index_path = files.Check(IndexPath(prefix));
  if (FileExists(index_path)) return std::make_unique<V2Source>(prefix, index_path, files);

  RefusePartOfV2(prefix);
  const std::string pattern = files.Check(prefix);
  const FileKind kind = KindOfFile(pattern);
  // A file's own name may hold a pattern's special characters.
  const std::vector<std::string> paths =
      kind == FileKind::kRegular ? std::vector{pattern} : MatchingShards(pattern);
  if (paths.empty() || kind == FileKind::kFolder) {
    throw NotFound("there is no checkpoint at '", prefix,
                   "'; give the path of its .index file, without '.index'");
  }
  auto source = std::make_unique<V1Source>();
  for (const std::string& path : paths) source->AddFile(files.Check(path));
  return source;
}

}  // namespace runnel
