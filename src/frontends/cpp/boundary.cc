#include "frontends/cpp/boundary.h"

namespace runnel::v1 {

std::string Status::ToString() const {
  return ok() ? "OK" : Cat(absl::StatusCodeToString(static_cast<runnel::Code>(code_)), ": ", message_);
}

Status PublicStatus(const runnel::Status& status) {
  return {static_cast<Code>(status.code()), std::string(status.message())};
}

void ThrowIfFailed(const Status& status) {
  if (!status.ok()) throw Error(static_cast<runnel::Code>(status.code()), status.message());
}

}  // namespace runnel::v1
