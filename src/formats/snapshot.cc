#include "formats/snapshot.h"

#include <absl/strings/str_format.h>

#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/timer.h"
#include "formats/tensor_proto.h"
#include "proto/snapshot.pb.h"

namespace runnel {
namespace {

constexpr int kSnapshotVersion = 2;
constexpr std::string_view kSnapshotMetadataFile = "snapshot.metadata";

}  // namespace

std::optional<SnapshotMetadata> SnapshotMetadata::Read(const std::string& folder, const FileAccess& files) {
  const std::string path = files.Check(JoinPath(folder, kSnapshotMetadataFile));
  if (!FileExists(path)) return std::nullopt;
  proto::data::experimental::SnapshotMetadataRecord record;
  if (!ParseBytes(ReadFile(path), record) || record.run_id().find('/') != std::string::npos)
    throw DataLoss("'", path, "' does not describe a saved dataset; save it again");
  if (record.finalized() && record.version() != kSnapshotVersion) {
    throw Unimplemented("'", path, "' is of a snapshot in format ", record.version(),
                        "; delete it, so that it is written again");
  }
  SnapshotMetadata metadata{
      record.graph_hash(), record.run_id(), {}, record.num_elements(), record.finalized()};
  for (const int type : record.dtype()) metadata.types.push_back(DTypeFromProto(type));
  return metadata;
}

void SnapshotMetadata::Write(const std::string& folder, const FileAccess& files) const {
  proto::data::experimental::SnapshotMetadataRecord record;
  record.set_graph_hash(fingerprint);
  record.set_run_id(run);
  record.set_creation_timestamp(MicrosSince1970());
  record.set_version(kSnapshotVersion);
  for (const DType type : types) record.add_dtype(DTypeToProto(type));
  record.set_num_elements(elements);
  record.set_finalized(is_finished);
  WriteFileAtomically(PrepareToWrite(JoinPath(folder, kSnapshotMetadataFile), files),
                      record.SerializeAsString());
}

std::string SnapshotShardFolder(const std::string& run_folder, int64_t shard) {
  return JoinPath(run_folder, absl::StrFormat("%08u.shard", static_cast<uint64_t>(shard)));
}

std::string SnapshotFile(const std::string& folder, int64_t number) {
  return JoinPath(folder, absl::StrFormat("%08d.snapshot", number));
}

}  // namespace runnel
