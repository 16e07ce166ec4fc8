#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file_access.h"
#include "tensor/dtype.h"

namespace runnel {

// A saved dataset is FOLDER/RUN/NNNNNNNN.shard/NNNNNNNN.snapshot: TFRecords, with a TensorProto for each
// component. FOLDER/snapshot.metadata says which run counts.
struct SnapshotMetadata {
  // Nothing if the folder has none. A format from before TensorFlow 2.3 is UNIMPLEMENTED.
  static std::optional<SnapshotMetadata> Read(const std::string& folder, const FileAccess& files);
  void Write(const std::string& folder, const FileAccess& files) const;

  std::string fingerprint;
  std::string run;
  std::vector<DType> types;
  int64_t elements = 0;
  bool is_finished = true;
};

std::string SnapshotShardFolder(const std::string& run_folder, int64_t shard);
std::string SnapshotFile(const std::string& folder, int64_t number);

}  // namespace runnel
