#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace runnel {

inline constexpr int64_t kMaxInflatedBytes = int64_t{1} << 31;

// The contents of a zlib stream, or of one or more gzip members. Damage is DATA_LOSS, and a result of more
// than `limit` bytes is RESOURCE_EXHAUSTED.
std::string Inflate(std::string_view bytes, bool is_gzip, int64_t limit = kMaxInflatedBytes);

// zlib's windowBits for either wrapper.
inline int ZlibWindowBits(bool is_gzip) { return is_gzip ? 15 + 16 : 15; }

std::string SnappyCompress(std::string_view bytes);
// Damage is DATA_LOSS.
std::string SnappyUncompress(std::string_view bytes);

}  // namespace runnel
