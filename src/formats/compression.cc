#include "formats/compression.h"

#define ZLIB_CONST
#include <snappy.h>
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/memory_limit.h"

namespace runnel {

std::string Inflate(std::string_view bytes, bool is_gzip, int64_t limit) {
  z_stream stream{};
  if (inflateInit2(&stream, ZlibWindowBits(is_gzip)) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string contents;
  char chunk[1 << 14];
  for (bool is_done = bytes.empty(); !is_done;) {
    const size_t offered = std::min(bytes.size(), sizeof(chunk));
    stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(chunk);
    stream.avail_out = sizeof(chunk);
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) {
      throw DataLoss("cannot inflate the data: ", stream.msg != nullptr ? stream.msg : "it ends early",
                     "; check the compression type");
    }
    bytes.remove_prefix(offered - stream.avail_in);
    const int64_t produced = sizeof(chunk) - stream.avail_out;
    if (produced > limit - std::ssize(contents)) {
      throw ResourceExhausted("the data inflates to more than ", limit, " bytes; split it up");
    }
    AppendWithinLimit(contents, std::string_view(chunk, produced));
    is_done = result == Z_STREAM_END && (bytes.empty() || !is_gzip);
    if (result == Z_STREAM_END) inflateReset(&stream);
  }
  return contents;
}

std::string SnappyCompress(std::string_view bytes) {
  std::string compressed;
  snappy::Compress(bytes.data(), bytes.size(), &compressed);
  return compressed;
}

std::string SnappyUncompress(std::string_view bytes) {
  size_t size = 0;
  std::string contents;
  // Checked first, since a few damaged bytes can claim gigabytes.
  if (snappy::IsValidCompressedBuffer(bytes.data(), bytes.size()) &&
      snappy::GetUncompressedLength(bytes.data(), bytes.size(), &size)) {
    CheckRoomFor(static_cast<double>(size));
    if (snappy::Uncompress(bytes.data(), bytes.size(), &contents)) return contents;
  }
  throw DataLoss("the data is not in Snappy's format; check the compression type");
}

}  // namespace runnel
