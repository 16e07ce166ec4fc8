#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

namespace runnel {

// Throws if `bytes`, read as a message like `example`, hold a graph or a function with too many nodes.
// Parsing those would take up to a hundred times their size. Damage is left for the parser to find.
void CheckNodeCounts(grpc::ByteBuffer& bytes, const google::protobuf::MessageLite& example);

}  // namespace runnel
