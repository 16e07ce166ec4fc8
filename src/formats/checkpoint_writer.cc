#include "formats/checkpoint_writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/allocator.h"
#include "base/error.h"
#include "base/hash.h"
#include "formats/checkpoint_data.h"
#include "formats/checkpoint_index_proto.h"
#include "formats/tensor_proto.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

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

void CopyAtomically(const std::string& from, const std::string& to) {
  constexpr size_t kChunkBytes = 1 << 20;
  const InputFile source(from);
  AtomicFile copy(to);
  const Scratch<char> chunk(kChunkBytes);
  for (size_t at = 0; at < source.size(); at += kChunkBytes) {
    const size_t count = std::min(kChunkBytes, source.size() - at);
    source.ReadAt(at, count, chunk.data());
    copy.Append({chunk.data(), count});
  }
  copy.Commit();
}

// Gives a file a second name, replacing whatever had it. Some file systems have no hard links.
void LinkOrCopy(const std::string& from, const std::string& to) {
  const std::string temporary = Cat(to, ".tempstate", RandomId());
  if (linkat(AT_FDCWD, from.c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    return CopyAtomically(from, to);
  }
  const int failure = rename(temporary.c_str(), to.c_str()) == 0 ? 0 : errno;
  unlink(temporary.c_str());  // A rename onto the same file leaves both names.
  if (failure != 0) ThrowFileError(failure, "replace", to);
}

// The checked path of a folder's entry. If that is a symbolic link, it is the link that will be replaced or
// removed, and not the other checkpoint that it leads to.
std::string CheckedEntry(const fs::path& path, const FileAccess& files) {
  files.Check(path.native());
  return fs::path(files.Check(path.has_parent_path() ? path.parent_path().native() : ".")) / path.filename();
}

// Files that go at the end of the scope. What cannot be removed is left.
struct Leftovers {
  Leftovers() = default;
  Leftovers(const Leftovers&) = delete;
  Leftovers& operator=(const Leftovers&) = delete;
  ~Leftovers() {
    for (const std::string& path : paths) unlink(path.c_str());
  }

  std::vector<std::string> paths;
};

// Makes threads and processes take turns, where the file system has locks.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  int descriptor_;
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
      : index_path_(PrepareToReplace(IndexPath(prefix), files)), lock_(fs::path(index_path_).parent_path()) {
    const int live_shards = LiveShards(files.Check(index_path_));
    const auto paths_of = [&](int count) {
      std::vector<std::string> paths;
      paths.reserve(count);
      for (int shard = 0; shard < count; ++shard)
        paths.push_back(PrepareToReplace(DataPath(prefix, shard, count), files));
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
    if (has_extra_shard) WriteFileAtomically(staged_paths_.back(), "");
    Publish(index, staged_paths_);
    if (has_extra_shard) {
      superseded_paths_ = staged_paths_;
      for (size_t shard = 0; shard < final_paths_.size(); ++shard)
        LinkOrCopy(staged_paths_[shard], final_paths_[shard]);
      Publish(index, final_paths_);
    }
    RemoveUnlessLive(superseded_paths_);
  }

  // After Commit. What cannot be removed is left.
  void RemoveUnlessLive(const std::vector<std::string>& paths) const {
    std::error_code ignored;
    std::set<fs::path> live{fs::weakly_canonical(index_path_, ignored)};
    for (const std::string& path : final_paths_) live.insert(fs::weakly_canonical(path, ignored));
    for (const std::string& path : paths) {
      if (!live.contains(fs::weakly_canonical(path, ignored))) unlink(path.c_str());
    }
  }

 private:
  void Publish(CheckpointIndex& index, const std::vector<std::string>& data_paths) {
    index.shards = static_cast<int>(data_paths.size());
    FlushFolderOf(index_path_);
    WriteFileAtomically(index_path_, SerializeCheckpointIndex(index));
    unpublished_.paths.clear();
    FlushFolderOf(index_path_);
  }

  std::string index_path_;
  FolderLock lock_;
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
      if (access(data_paths.back().c_str(), F_OK) != 0) ThrowFileError(errno, "merge", data_paths.back());
    }
  }

  CheckpointIndex merged{0, {}};
  std::set<std::string> index_paths;
  std::vector<std::string> data_paths;
};

}  // namespace

std::string PrepareToWrite(std::string_view path, const FileAccess& files) {
  const fs::path checked = files.Check(path);
  std::error_code error;
  if (fs::is_directory(checked, error)) ThrowFileError(EISDIR, "write", path);
  if (!checked.has_parent_path()) return checked;
  std::vector<fs::path> new_folders;
  for (fs::path folder = checked.parent_path(); folder.has_relative_path() && !fs::exists(folder, error);
       folder = folder.parent_path())
    new_folders.push_back(folder);
  fs::create_directories(checked.parent_path(), error);
  if (error) ThrowFileError(error.value(), "create the folder of", path);
  for (const fs::path& folder : new_folders) FlushFolderOf(folder);
  return checked;
}

std::string PrepareToReplace(std::string_view path, const FileAccess& files) {
  std::string entry = CheckedEntry(path, files);
  PrepareToWrite(path, files);
  return entry;
}

void FlushFolderOf(const std::string& path) {
  const int folder = open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int failure = folder < 0 || fsync(folder) != 0 ? errno : 0;
  if (folder >= 0) close(folder);
  // A folder may be writable but not readable, and some file systems cannot flush one.
  if (failure != 0 && failure != EACCES && failure != EINVAL)
    ThrowFileError(failure, "flush the folder of", path);
}

void WriteCheckpoint(const std::string& prefix, const std::vector<TensorToSave>& tensors,
                     const FileAccess& files) {
  // The data is written under a name of its own, so that saves take turns only to publish it.
  const std::string written = PrepareToWrite(Cat(prefix, ".tempstate", RandomId()), files);
  Leftovers leftovers;
  leftovers.paths = {written};
  AtomicFile data_file(written);
  CheckpointIndex index;
  int64_t offset = 0;
  for (const TensorToSave& tensor : tensors) {
    const std::string key = KeyFor(tensor, index);
    const StoredBytes stored = InContext([&] { return AppendStoredTensor(tensor.value, data_file, offset); },
                                         "tensor '", tensor.name, "'");
    proto::BundleEntryProto entry = Describe(tensor.value.dtype(), tensor.value.shape());
    entry.set_offset(stored.offset);
    entry.set_size(stored.size);
    entry.set_crc32c(stored.checksum);
    AddEntry(index, key, entry);
    offset += stored.size;
  }
  data_file.Commit();
  Replacement replacement(prefix, 1, files);
  if (rename(written.c_str(), replacement.StagedPath(0).c_str()) != 0) {
    ThrowFileError(errno, "replace", replacement.StagedPath(0));
  }
  replacement.Commit(std::move(index));
}

void MergeCheckpoints(std::span<const std::string> prefixes, const std::string& destination,
                      const MergeOptions& options, const FileAccess& files) {
  MergeSources sources;
  std::error_code error;
  for (const std::string& prefix : prefixes) {
    const std::string index_path = CheckedEntry(IndexPath(prefix), files);
    if (!options.allow_missing || fs::exists(index_path, error)) sources.Add(prefix, index_path, files);
  }
  Require(!sources.index_paths.empty(), "none of the checkpoints to merge into '", destination, "' exists");

  Replacement replacement(destination, sources.merged.shards, files);
  for (int shard = 0; shard < sources.merged.shards; ++shard) {
    LinkOrCopy(sources.data_paths[shard], replacement.StagedPath(shard));
  }
  replacement.Commit(std::move(sources.merged));
  replacement.RemoveUnlessLive({sources.index_paths.begin(), sources.index_paths.end()});
  replacement.RemoveUnlessLive(sources.data_paths);

  // Only an empty folder can be removed.
  for (const std::string& old_index : sources.index_paths) {
    const fs::path folder = fs::path(old_index).parent_path();
    // An allowed folder itself stays, which the check on its parent ensures.
    if (options.delete_old_folders && Capture([&] { files.Check((folder / "..").native()); }).ok()) {
      rmdir(folder.c_str());
    }
  }
}

}  // namespace runnel
