#include "frontends/c/values/boundary.h"

using namespace runnel;
using namespace runnel::c_api;

TF_Status* TF_NewStatus() { return new (std::nothrow) TF_Status; }
void TF_DeleteStatus(TF_Status* status) { delete status; }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  Logged([&] { SetStatus(status, {static_cast<Code>(code), ToAbsl(TextOrEmpty(message))}); });
}

void TF_SetStatusFromIOError(TF_Status* status, int error_code, const char* context) {
  Logged([&] { SetStatus(status, absl::ErrnoToStatus(error_code, ToAbsl(TextOrEmpty(context)))); });
}

TF_Code TF_GetCode(const TF_Status* status) { return status != nullptr ? status->code : TF_INVALID_ARGUMENT; }

const char* TF_Message(const TF_Status* status) {
  return status != nullptr ? status->message.c_str() : "the status is null";
}

void TF_SetPayload(TF_Status* status, const char* key, const char* value) {
  Logged([&] {
    if (Need(status, "the status").code != TF_OK)
      status->payloads[std::string(Text(key, "the key"))] = Text(value, "the value");
  });
}

void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visitor, void* capture) {
  if (status == nullptr || visitor == nullptr) return;
  for (const auto& [key, value] : status->payloads) visitor(key.c_str(), value.c_str(), capture);
}
