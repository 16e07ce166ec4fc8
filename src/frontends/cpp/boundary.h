#pragma once

#include <type_traits>

#include "base/error.h"
#include "runnel/status.h"

namespace runnel::v1 {

Status PublicStatus(const runnel::Status& status);

// Gives what `body` returns as a Result, or as a Status if that is nothing.
template <class Body>
auto Guard(Body&& body) noexcept {
  using Value = decltype(body());
  using Outcome = std::conditional_t<std::is_void_v<Value>, Status, Result<Value>>;
  try {
    if constexpr (std::is_void_v<Value>) {
      body();
      return Outcome();
    } else {
      return Outcome(body());
    }
  } catch (...) {
    return Outcome(PublicStatus(CurrentExceptionStatus()));
  }
}

// The way back, for our own callers of the API.
void ThrowIfFailed(const Status& status);
template <class T>
T ValueOf(Result<T> result) {
  ThrowIfFailed(result.status());
  return *std::move(result);
}

}  // namespace runnel::v1
