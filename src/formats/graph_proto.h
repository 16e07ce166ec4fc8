#pragma once

#include "graph/spec.h"
#include "proto/graph.pb.h"

namespace runnel {

// Moves strings and weights out of `message`, so that they are never held twice. A malformed attribute
// becomes an OpaqueAttr, and is an error only for a step that needs it.
GraphSpec TakeGraphFromProto(proto::GraphDef& message);
FunctionLibrary TakeLibrary(proto::FunctionDefLibrary& message);
FunctionSpec TakeFunction(proto::FunctionDef& message);
Attrs TakeAttrs(google::protobuf::RepeatedPtrField<proto::AttrEntry>& entries);
Attr TakeAttr(proto::AttrValue& message);

void AttrToProto(const Attr& attr, proto::AttrValue& message);
void NodeToProto(const NodeSpec& node, proto::NodeDef& message);
void SignatureToProto(const Signature& signature, proto::OpDef& message);
void FunctionToProto(const FunctionSpec& function, proto::FunctionDef& message);
// The bytes are the same exactly when the functions are.
std::string SerializeFunction(const FunctionSpec& function);
void GraphToProto(const GraphSpec& graph, proto::GraphDef& message);

}  // namespace runnel
