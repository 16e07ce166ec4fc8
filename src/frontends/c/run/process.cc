#include "base/print_listeners.h"
#include "formats/graph_proto.h"
#include "frontends/c/values/boundary.h"
#include "ops/all_ops.h"
#include "proto/op_list.pb.h"
#include "tensorflow/c/c_api_experimental.h"

// The calls that belong to no object.

using namespace runnel;
using namespace runnel::c_api;

const char* TF_Version() { return "2.19.0"; }

void TF_RegisterLogListener(void (*listener)(const char*)) {
  Logged([&] { AddPrintListener(&Need(listener, "the listener")); });
}

TF_Buffer* TF_GetAllOpList() {
  return Logged([] {
    std::map<std::string, Signature> by_name;
    for (const std::string_view text : AllOps().SignatureTexts()) {
      const Signature signature = ParseSignature(text);
      if (!signature.name.starts_with('_')) by_name.emplace(signature.name, signature);
    }
    proto::OpList list;
    for (const auto& entry : by_name) SignatureToProto(entry.second, *list.add_op());
    return NewBuffer(list.SerializeAsString());
  });
}

int TF_OpIsStateful(const char* op, TF_Status* status) {
  return Report(status, [&] {
    const Signature* signature = AllOps().FindSignature(Text(op, "the op's name"));
    if (signature == nullptr)
      throw NotFound("Runnel has no op '", op, "'; docs/reference/ops.md lists the ops");
    return signature->is_stateful;
  });
}
