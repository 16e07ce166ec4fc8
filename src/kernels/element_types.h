#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/dispatch.h"
#include "tensor/handles.h"

namespace runnel {

// Stand-ins for all plain elements of one size, for loops that only move them.
template <size_t kSize>
struct [[gnu::may_alias]] ElementBytes {
  char bytes[kSize];
};

// Calls body<T>() with a T whose assignment copies an element of `dtype`.
template <class Body>
decltype(auto) DispatchOnStorage(DType dtype, Body&& body) {
  switch (PlainSize(dtype)) {
    case 1:
      return body.template operator()<ElementBytes<1>>();
    case 2:
      return body.template operator()<ElementBytes<2>>();
    case 4:
      return body.template operator()<ElementBytes<4>>();
    case 8:
      return body.template operator()<ElementBytes<8>>();
    case 16:
      return body.template operator()<ElementBytes<16>>();
    default:
      return Dispatch<ObjectTypes>(dtype, body);
  }
}

}  // namespace runnel
