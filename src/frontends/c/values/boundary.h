#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "tensorflow/c/c_api.h"

// What every function of the C API does with its arguments, and to keep exceptions from its caller.

struct TF_Status {
  TF_Code code = TF_OK;
  std::string message;
  std::map<std::string, std::string> payloads;
};

namespace runnel::c_api {

// `status` may be null.
void SetStatus(TF_Status* status, const Status& outcome) noexcept;

// Gives what `body` returns. If it throws, that goes to `status`, and the result is `fallback` or else zero.
template <class Body, class... Fallback>
auto Report(TF_Status* status, Body&& body, Fallback... fallback) noexcept -> decltype(body()) {
  try {
    SetStatus(status, {});
    return body();
  } catch (...) {
    SetStatus(status, CurrentExceptionStatus());
    if constexpr (!std::is_void_v<decltype(body())>) return {fallback...};
  }
}

void LogCurrentException() noexcept;

// For a function that has no status: the failure is logged.
template <class Body, class... Fallback>
auto Logged(Body&& body, Fallback... fallback) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    LogCurrentException();
    if constexpr (!std::is_void_v<decltype(body())>) return {fallback...};
  }
}

template <class T>
T& Need(T* pointer, const char* what) {
  Require(pointer != nullptr, what, " is null");
  return *pointer;
}

template <class T>
std::span<T> Array(T* first, int64_t count, const char* what) {
  Require(count >= 0, "the number of ", what, " is ", count, "; it cannot be negative");
  Require(first != nullptr || count == 0, "the array of ", what, " is null");
  return {first, static_cast<size_t>(count)};
}

inline std::string_view Text(const char* text, const char* what) { return &Need(text, what); }
inline std::string_view TextOrEmpty(const char* text) { return text != nullptr ? text : ""; }
// `all` and `each` are for the messages.
std::vector<std::string> Texts(const char* const* texts, int count, const char* all, const char* each);
std::string_view Bytes(const void* bytes, size_t length);
std::string_view Bytes(const TF_Buffer* buffer);

template <class Message>
Message Parse(std::string_view bytes, const char* kind) {
  Message message;
  Require(bytes.size() <= INT32_MAX && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
          "the bytes are no serialised ", kind, "; give one in binary form, of at most 2 GiB");
  return message;
}

// Copies `bytes` into a buffer of the caller's, which must be empty.
void Fill(TF_Buffer* buffer, std::string_view bytes);
TF_Buffer* NewBuffer(std::string_view bytes);

}  // namespace runnel::c_api
