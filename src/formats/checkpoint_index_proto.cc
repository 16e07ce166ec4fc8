#include "formats/checkpoint_index_proto.h"

#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "formats/tensor_proto.h"

namespace runnel {
namespace {

constexpr int kFormatVersion = 1;

}  // namespace

int ReadShardCount(const SortedTable& index) {
  proto::BundleHeaderProto header;
  if (!header.ParseFromString(index.Get("")) || header.num_shards() < 0) index.ThrowDamaged("bad header");
  if (header.endianness() != proto::BundleHeaderProto::LITTLE) {
    throw Unimplemented("'", index.path(), "' is big-endian; save it again on a little-endian machine");
  }
  if (header.version().min_consumer() > kFormatVersion) {
    throw Unimplemented("'", index.path(), "' needs a reader of format version ",
                        header.version().min_consumer(), "; save it with TensorFlow 2.19 or earlier");
  }
  return header.num_shards();
}

proto::BundleEntryProto ParseEntry(const SortedTable& index, std::string_view value, int shards) {
  proto::BundleEntryProto entry;
  if (!ParseBytes(value, entry) || entry.shard_id() < 0 || entry.shard_id() >= shards || entry.offset() < 0 ||
      entry.size() < 0) {
    index.ThrowDamaged("bad entry");
  }
  return entry;
}

CheckpointIndex ReadCheckpointIndex(const std::string& path) {
  const SortedTable table(path);
  CheckpointIndex index{ReadShardCount(table), {}};
  table.ForEach([&](std::string_view key, std::string_view value) {
    if (!key.empty()) index.entries[std::string(key)] = ParseEntry(table, value, index.shards);
  });
  return index;
}

std::string SerializeCheckpointIndex(const CheckpointIndex& index) {
  proto::BundleHeaderProto header;
  header.set_num_shards(index.shards);
  header.mutable_version()->set_producer(kFormatVersion);
  std::map<std::string, std::string> rows{{"", header.SerializeAsString()}};
  for (const auto& [key, entry] : index.entries) rows[key] = entry.SerializeAsString();
  return SerializeSortedTable(rows);
}

std::string IndexPath(std::string_view prefix) { return Cat(prefix, ".index"); }

std::string DataPath(std::string_view prefix, int shard, int shards) {
  return absl::StrCat(ToAbsl(prefix), ".data-", absl::Dec(shard, absl::kZeroPad5), "-of-",
                      absl::Dec(shards, absl::kZeroPad5));
}

TensorSlice SliceFromProto(const Shape& full_shape, const proto::TensorSliceProto& message) {
  TensorSlice slice{full_shape, {}};
  for (const auto& extent : message.extent()) {
    slice.extents.push_back({extent.start(), extent.has_length() ? extent.length() : TensorSlice::kWhole});
  }
  slice.Check();
  return slice;
}

void SliceToProto(const TensorSlice& slice, proto::TensorSliceProto& message) {
  for (const TensorSlice::Extent& extent : slice.extents) {
    auto& added = *message.add_extent();
    added.set_start(extent.start);
    if (extent.length != TensorSlice::kWhole) added.set_length(extent.length);
  }
}

}  // namespace runnel
