#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "formats/tensor_slice.h"

namespace runnel {

struct TensorToSave {
  std::string name;
  // Which part of the named tensor `value` is, if not all of it.
  std::optional<TensorSlice> slice;
  Tensor value;
};

// Writes a V2 checkpoint of one shard. At every moment `prefix` holds a whole checkpoint, old or new.
void WriteCheckpoint(const std::string& prefix, const std::vector<TensorToSave>& tensors,
                     const FileAccess& files = {});

// Writes a V1 checkpoint, which is one file, atomically.
void WriteV1Checkpoint(const std::string& path, const std::vector<TensorToSave>& tensors,
                       const FileAccess& files = {});

struct MergeOptions {
  bool delete_old_folders = true;
  bool allow_missing = false;
};

// Makes the checkpoints at `prefixes` the shards of one at `destination`, by moving their data files.
// It is atomic in the same way, and the sources are removed last.
void MergeCheckpoints(std::span<const std::string> prefixes, const std::string& destination,
                      const MergeOptions& options, const FileAccess& files = {});

// As PrepareToWrite, for WriteMode::kReplaceName. A link such as `best`, which leads to another checkpoint's
// file, is replaced as in TensorFlow: writing through it would destroy that checkpoint.
std::string PrepareToReplace(const std::string& path, const FileAccess& files);

}  // namespace runnel
