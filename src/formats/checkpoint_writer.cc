#include "formats/checkpoint_writer.h"

#include <cerrno>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/paths.h"
#include "formats/checkpoint_data.h"
#include "formats/checkpoint_index_proto.h"
#include "formats/tensor_proto.h"

namespace runnel {
namespace {

proto::BundleEntryProto Describe(DType dtype, const Shape& shape) {
  proto::BundleEntryProto entry;
  entry.set_dtype(DTypeToProto(dtype));
  ShapeToProto(shape, *entry.mutable_shape());
  return entry;
}

// A key may come twice only as further slices of the same tensor.
void AddEntry(CheckpointIndex& index, const std::string& key, const proto::BundleEntryProto& entry) {
  const auto [place, is_new] = index.entries.try_emplace(key, entry);
  if (is_new) return;
  proto::BundleEntryProto& known = place->second;
  const std::string_view name = key.c_str() + (IsSliceKey(key) ? 1 : 0);
  Require(!known.slices().empty() && !entry.slices().empty(), "tensor '", name,
          "' is saved twice; give each tensor its own name, and each part its own slice");
  Require(known.dtype() == entry.dtype() && ShapeFromProto(known.shape()) == ShapeFromProto(entry.shape()),
          "the slices of tensor '", name, "' disagree about its dtype or shape");
  known.mutable_slices()->MergeFrom(entry.slices());
}

// Records the slice, if it is a proper one, and returns the key for the tensor's bytes.
std::string KeyFor(const TensorToSave& tensor, CheckpointIndex& index) {
  Require(!tensor.name.empty() && !IsSliceKey(tensor.name), "a tensor to save needs a name");
  if (!tensor.slice) return tensor.name;
  const TensorSlice& slice = *tensor.slice;
  Require(slice.shape() == tensor.value.shape(), "the slice of '", tensor.name, "' has shape ", slice.shape(),
          " but its value has shape ", tensor.value.shape());
  if (slice.shape() == slice.full_shape) return tensor.name;
  proto::BundleEntryProto whole = Describe(tensor.value.dtype(), slice.full_shape);
  SliceToProto(slice, *whole.add_slices());
  AddEntry(index, tensor.name, whole);
  return SliceKey(tensor.name, slice);
}

// Commits the file, and returns what describes it.
CheckpointIndex WriteShard(const std::vector<TensorToSave>& tensors, FileWriter& file) {
  CheckpointIndex index;
  int64_t offset = 0;
  for (const TensorToSave& tensor : tensors) {
    const std::string key = KeyFor(tensor, index);
    const StoredBytes stored = InContext([&] { return AppendStoredTensor(tensor.value, file, offset); },
                                         "tensor '", tensor.name, "'");
    proto::BundleEntryProto entry = Describe(tensor.value.dtype(), tensor.value.shape());
    entry.set_offset(stored.offset);
    entry.set_size(stored.size);
    entry.set_crc32c(stored.checksum);
    AddEntry(index, key, entry);
    offset += stored.size;
  }
  file.Commit();
  return index;
}

// The checked path of a folder's entry. If that is a symbolic link, it is the link that will be replaced or
// removed, and not the other checkpoint that it leads to.
std::string CheckedEntry(const std::string& path, const FileAccess& files) {
  files.Check(path);
  return JoinPath(files.Check(FolderOf(path)), NameOf(path));
}

// A shard is renamed into place, which would destroy a pipe or a device.
std::string PrepareShard(const std::string& path, const FileAccess& files) {
  std::string entry = PrepareToReplace(path, files);
  if (FileSystemFor(entry).is_remote() || KindOfFile(entry) != FileKind::kSpecial) return entry;
  throw FailedPrecondition("cannot replace '", path, "': it is a pipe or a device; choose another prefix");
}

// The file whose permissions a new shard takes: the one that it replaces, or else the old index.
std::string PermissionsModel(const std::string& prefix, int shard, int shards, const FileAccess& files) {
  const std::string data = files.Check(DataPath(prefix, shard, shards));
  return FileSystemFor(data).is_remote() || FileExists(data) ? data : files.Check(IndexPath(prefix));
}

// Files that go at the end of the scope. What cannot be removed is left.
struct Leftovers {
  Leftovers() = default;
  Leftovers(const Leftovers&) = delete;
  Leftovers& operator=(const Leftovers&) = delete;
  ~Leftovers() {
    for (const std::string& path : paths) FileSystemFor(path).RemoveFile(path);
  }

  std::vector<std::string> paths;
};

// A missing or damaged index leaves nothing to protect. One that merely cannot be opened may be sound.
int LiveShards(const std::string& index_path) {
  try {
    return ReadShardCount(SortedTable(index_path));
  } catch (const Error& error) {
    const Code code = error.code();
    if (code != Code::kNotFound && code != Code::kDataLoss && code != Code::kUnimplemented) throw;
    return 0;
  }
}

// Replaces the checkpoint at a prefix so that, whenever the process dies, the index on disk describes whole
// data files. Their names hold the number of shards, so new files that would overwrite the live ones are
// first published as part of a checkpoint with one more shard, which is empty.
class Replacement {
 public:
  Replacement(const std::string& prefix, int shards, const FileAccess& files)
      : system_(FileSystemFor(prefix)),
        index_path_(PrepareToReplace(IndexPath(prefix), files)),
        lock_(system_.LockFolder(FolderOf(index_path_))) {
    const int live_shards = LiveShards(files.Check(index_path_));
    const auto paths_of = [&](int count) {
      std::vector<std::string> paths;
      paths.reserve(count);
      for (int shard = 0; shard < count; ++shard)
        paths.push_back(PrepareShard(DataPath(prefix, shard, count), files));
      return paths;
    };
    final_paths_ = paths_of(shards);
    staged_paths_ = paths_of(live_shards == shards ? shards + 1 : shards);
    // A save that was cut short left its staged files live.
    if (live_shards == shards + 1) superseded_paths_ = paths_of(live_shards);
    unpublished_.paths = staged_paths_;
  }

  // Where to put a shard's data before Commit.
  const std::string& StagedPath(int shard) const { return staged_paths_[shard]; }

  void Commit(CheckpointIndex index) {
    const bool has_extra_shard = staged_paths_.size() > final_paths_.size();
    if (has_extra_shard) WriteFileAtomically(staged_paths_.back(), "", WriteMode::kReplaceName);
    Publish(index, staged_paths_);
    if (has_extra_shard) {
      superseded_paths_ = staged_paths_;
      for (size_t shard = 0; shard < final_paths_.size(); ++shard)
        system_.Duplicate(staged_paths_[shard], final_paths_[shard]);
      Publish(index, final_paths_);
    }
    RemoveUnlessLive(superseded_paths_);
  }

  // After Commit. What cannot be removed is left.
  void RemoveUnlessLive(const std::vector<std::string>& paths) const {
    std::set<std::string> live{system_.Resolve(index_path_)};
    for (const std::string& path : final_paths_) live.insert(system_.Resolve(path));
    for (const std::string& path : paths) {
      if (!live.contains(system_.Resolve(path))) system_.RemoveFile(path);
    }
  }

 private:
  void Publish(CheckpointIndex& index, const std::vector<std::string>& data_paths) {
    index.shards = static_cast<int>(data_paths.size());
    Flush();
    // If the store's reply is lost, the index may be live although this fails.
    if (system_.is_remote()) unpublished_.paths.clear();
    WriteFileAtomically(index_path_, SerializeCheckpointIndex(index), WriteMode::kReplaceName);
    unpublished_.paths.clear();
    Flush();
  }

  void Flush() {
    InContext([&] { system_.FlushFolder(FolderOf(index_path_)); }, "'", index_path_, "'");
  }

  FileSystem& system_;
  std::string index_path_;
  std::unique_ptr<FolderLock> lock_;
  std::vector<std::string> staged_paths_;
  std::vector<std::string> final_paths_;
  std::vector<std::string> superseded_paths_;
  // A save that fails gives its room back.
  Leftovers unpublished_;
};

// The checkpoints that a merge takes in.
struct MergeSources {
  void Add(const std::string& prefix, const std::string& index_path, const FileAccess& files) {
    Require(index_paths.insert(index_path).second, "checkpoint '", prefix, "' is listed twice");
    CheckpointIndex part = ReadCheckpointIndex(files.Check(index_path));
    for (auto& [key, entry] : part.entries) {
      if (entry.slices().empty()) entry.set_shard_id(entry.shard_id() + merged.shards);
      AddEntry(merged, key, entry);
    }
    for (int shard = 0; shard < part.shards; ++shard, ++merged.shards) {
      data_paths.push_back(CheckedEntry(DataPath(prefix, shard, part.shards), files));
      if (!FileExists(data_paths.back())) ThrowFileError(ENOENT, "merge", data_paths.back());
    }
  }

  CheckpointIndex merged{0, {}};
  std::set<std::string> index_paths;
  std::vector<std::string> data_paths;
};

}  // namespace

std::string PrepareToReplace(const std::string& path, const FileAccess& files) {
  std::string entry = CheckedEntry(path, files);
  PrepareToWrite(path, files);
  return entry;
}

void WriteCheckpoint(const std::string& prefix, const std::vector<TensorToSave>& tensors,
                     const FileAccess& files) {
  FileSystem& system = FileSystemFor(prefix);
  if (system.is_remote()) {
    // An upload appears whole by itself, and a rename would copy it.
    Replacement replacement(prefix, 1, files);
    return replacement.Commit(
        WriteShard(tensors, *system.OpenToWrite(replacement.StagedPath(0), WriteMode::kReplaceName)));
  }
  // The data is written under a name of its own, so that saves take turns only to publish it.
  const std::string written = PrepareToWrite(Cat(prefix, ".tempstate", RandomId()), files);
  Leftovers leftovers;
  leftovers.paths = {written};
  const std::unique_ptr<FileWriter> data_file = system.OpenToWrite(written, WriteMode::kCreate);
  system.CopyPermissions(PermissionsModel(prefix, 0, 1, files), written);
  CheckpointIndex index = WriteShard(tensors, *data_file);
  Replacement replacement(prefix, 1, files);
  system.Rename(written, replacement.StagedPath(0));
  replacement.Commit(std::move(index));
}

void MergeCheckpoints(std::span<const std::string> prefixes, const std::string& destination,
                      const MergeOptions& options, const FileAccess& files) {
  FileSystem& system = FileSystemFor(destination);
  MergeSources sources;
  for (const std::string& prefix : prefixes) {
    const std::string index_path = CheckedEntry(IndexPath(prefix), files);
    if (!options.allow_missing || FileExists(index_path)) sources.Add(prefix, index_path, files);
  }
  Require(!sources.index_paths.empty(), "none of the checkpoints to merge into '", destination, "' exists");

  Replacement replacement(destination, sources.merged.shards, files);
  for (int shard = 0; shard < sources.merged.shards; ++shard) {
    system.CopyPermissions(PermissionsModel(destination, shard, sources.merged.shards, files),
                           sources.data_paths[shard]);
    system.Duplicate(sources.data_paths[shard], replacement.StagedPath(shard));
  }
  replacement.Commit(std::move(sources.merged));
  replacement.RemoveUnlessLive({sources.index_paths.begin(), sources.index_paths.end()});
  replacement.RemoveUnlessLive(sources.data_paths);

  // Only an empty folder can be removed.
  for (const std::string& old_index : sources.index_paths) {
    const std::string folder = FolderOf(old_index);
    // An allowed folder itself stays, which the check on its parent ensures.
    if (options.delete_old_folders && Capture([&] { files.Check(JoinPath(folder, "..")); }).ok()) {
      system.RemoveFolder(folder);
    }
  }
}

}  // namespace runnel
