#include "cluster/transport/node_count.h"

#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "graph/limits.h"
#include "proto/graph.pb.h"

namespace runnel {
namespace {

namespace pb = google::protobuf;
using pb::internal::WireFormatLite;

// A tag and a length.
constexpr size_t kLeastNodeBytes = 2;

// Returns whether the message is sound. Nodes, and whatever is too short to hold too many, are skipped.
bool Skim(pb::io::CodedInputStream& input, const pb::Descriptor& type) {
  size_t nodes = 0;
  while (const uint32_t tag = input.ReadTag()) {
    const pb::FieldDescriptor* const field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const pb::Descriptor* const inner = field != nullptr ? field->message_type() : nullptr;
    if (inner == nullptr ||
        WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) return false;
    const bool is_node = inner == proto::NodeDef::descriptor();
    nodes += is_node ? 1 : 0;
    if (is_node || size <= kMostNodes * kLeastNodeBytes) {
      if (!input.Skip(size)) return false;
      continue;
    }
    const auto [limit, depth_left] = input.IncrementRecursionDepthAndPushLimit(size);
    if (depth_left < 0 || !Skim(input, *inner) || !input.DecrementRecursionDepthAndPopLimit(limit))
      return false;
  }
  CheckNodeCount(nodes);
  return true;
}

}  // namespace

void CheckNodeCounts(grpc::ByteBuffer& bytes, const pb::MessageLite& example) {
  if (bytes.Length() <= kMostNodes * kLeastNodeBytes) return;
  grpc::ProtoBufferReader reader(&bytes);
  pb::io::CodedInputStream input(&reader);
  Skim(input, *dynamic_cast<const pb::Message&>(example).GetDescriptor());
}

}  // namespace runnel
