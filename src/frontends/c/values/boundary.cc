#include "frontends/c/values/boundary.h"

#include <algorithm>
#include <memory>

#include "base/log.h"

namespace runnel::c_api {

void SetStatus(TF_Status* status, const Status& outcome) noexcept {
  if (status == nullptr) return;
  status->code = static_cast<TF_Code>(outcome.code());
  status->message.clear();
  status->payloads.clear();
  // With no memory for the message, the code still tells.
  if (!outcome.ok()) Capture([&] { status->message = ToStd(outcome.message()); }).IgnoreError();
}

void LogCurrentException() noexcept {
  Capture([] {
    LogWarning(Cat("a call of the C API failed: ", CurrentExceptionStatus().message()));
  }).IgnoreError();
}

std::vector<std::string> Texts(const char* const* texts, int count, const char* all, const char* each) {
  std::vector<std::string> copies;
  for (const char* text : Array(texts, count, all)) copies.emplace_back(Text(text, each));
  return copies;
}

std::string_view Bytes(const void* bytes, size_t length) {
  if (length == 0) return "";
  Require(bytes != nullptr, "a pointer to ", length, " bytes is null");
  return {static_cast<const char*>(bytes), length};
}

std::string_view Bytes(const TF_Buffer* buffer) {
  const TF_Buffer& given = Need(buffer, "the buffer");
  return Bytes(given.data, given.length);
}

void Fill(TF_Buffer* buffer, std::string_view bytes) {
  Require(Need(buffer, "the buffer").data == nullptr, "the buffer to fill is not empty; give a new one");
  char* copy = new char[bytes.size()];
  std::ranges::copy(bytes, copy);
  *buffer = {copy, bytes.size(), [](void* data, size_t /*length*/) { delete[] static_cast<char*>(data); }};
}

TF_Buffer* NewBuffer(std::string_view bytes) {
  auto buffer = std::make_unique<TF_Buffer>();
  Fill(buffer.get(), bytes);
  return buffer.release();
}

}  // namespace runnel::c_api
