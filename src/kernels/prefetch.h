#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace runnel {

// Rows of a large table that are picked at random each wait for memory, unless asked for this far ahead.
inline constexpr int64_t kRowsAhead = 16;

// The processor itself follows a long row once it has begun. Unless it is inlined, GCC drops the call for
// having no effect.
[[gnu::always_inline]] inline void PrefetchRow(const void* table, int64_t row, size_t row_bytes) {
  constexpr size_t kLineBytes = 64;
  const char* const first = static_cast<const char*>(table) + row * row_bytes;
  for (size_t offset = 0; offset < std::min(row_bytes, 4 * kLineBytes); offset += kLineBytes)
    __builtin_prefetch(first + offset);
}

}  // namespace runnel
