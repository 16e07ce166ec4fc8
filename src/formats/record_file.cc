#include "formats/record_file.h"

#include <isa-l/crc.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "base/memory_limit.h"
#include "formats/byte_order_mark.h"
#include "formats/compression.h"

namespace runnel {
namespace {

constexpr size_t kRecordChunkBytes = 64 << 10;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kHeaderBytes = sizeof(uint64_t) + kChecksumBytes;

// A masked CRC32C, as bytes.
std::string Checksum(std::string_view bytes) {
  // ISA-L only reads the buffer, although its parameter is not const.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  const uint32_t masked =
      std::rotr(~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U), 15) + 0xa282ead8U;
  return {reinterpret_cast<const char*>(&masked), kChecksumBytes};
}

bool EndsWithItsChecksum(std::string_view bytes) {
  return bytes.ends_with(Checksum(bytes.substr(0, bytes.size() - kChecksumBytes)));
}

void CheckRecordSize(uint64_t size, std::string_view path) {
  if (size < RecordFile::kMaxRecordBytes) return;
  throw ResourceExhausted("a record of '", path, "' reaches the limit of 2 GiB; split it");
}

}  // namespace

Compression CompressionNamed(std::string_view name) {
  if (name.empty() || name == "NONE") return Compression::kNone;
  Require(name == "ZLIB" || name == "GZIP" || name == "SNAPPY", "Unsupported compression_type '", name,
          "'; use '', 'ZLIB', 'GZIP' or 'SNAPPY'");
  return name == "ZLIB" ? Compression::kZlib : name == "GZIP" ? Compression::kGzip : Compression::kSnappy;
}

RecordFile::RecordFile(const std::string& path, Compression compression)
    : path_(path), file_(OpenToRead(path)), compression_(compression) {
  if (compression == Compression::kNone || compression == Compression::kSnappy) return;
  inflater_ = std::make_unique<z_stream>();
  if (inflateInit2(inflater_.get(), ZlibWindowBits(compression == Compression::kGzip)) != Z_OK) {
    throw ResourceExhausted("there is no memory to inflate '", path, "'");
  }
}

RecordFile::~RecordFile() {
  if (inflater_) inflateEnd(inflater_.get());
}

size_t RecordFile::ReadRaw(std::string& bytes, uint64_t count) {
  count = std::min(count, file_->size() - file_offset_);
  const size_t before = bytes.size();
  if (before + count > bytes.capacity()) CheckRoomFor(static_cast<double>(before + std::max(before, count)));
  bytes.resize(before + count);
  if (const Status status = Capture([&] { file_->ReadAt(file_offset_, count, bytes.data() + before); });
      !status.ok()) {
    bytes.resize(before);
    throw Error(status);
  }
  file_offset_ += count;
  return count;
}

// Each block follows its length, which is big-endian.
bool RecordFile::RefillFromSnappy() {
  uint32_t size = 0;
  compressed_.clear();
  if (ReadRaw(compressed_, sizeof(size)) == 0) return false;
  compressed_.copy(reinterpret_cast<char*>(&size), sizeof(size));
  compressed_.clear();
  ReadRaw(compressed_, __builtin_bswap32(size));
  AppendWithinLimit(buffer_, InContext([&] { return SnappyUncompress(compressed_); }, "'", path_, "'"));
  return true;
}

bool RecordFile::Refill() {
  buffer_.erase(0, std::exchange(used_, 0));
  if (compression_ == Compression::kNone) return ReadRaw(buffer_, kRecordChunkBytes) > 0;
  if (compression_ == Compression::kSnappy) return RefillFromSnappy();
  z_stream& stream = *inflater_;
  if (stream.avail_in == 0) {
    compressed_.clear();
    if (ReadRaw(compressed_, kRecordChunkBytes) == 0 && !is_mid_stream_) return false;
    stream.next_in = reinterpret_cast<Bytef*>(compressed_.data());
    stream.avail_in = compressed_.size();
  }
  std::string chunk(kRecordChunkBytes, '\0');
  stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
  stream.avail_out = chunk.size();
  const int result = inflate(&stream, Z_NO_FLUSH);
  if (result != Z_OK && result != Z_STREAM_END) {
    throw DataLoss("cannot inflate '", path_, "': ", stream.msg != nullptr ? stream.msg : "it is cut short",
                   "; check the compression type, or write the file again");
  }
  // Another stream may follow, as in files that were joined.
  is_mid_stream_ = result == Z_OK;
  AppendWithinLimit(buffer_, {chunk.data(), chunk.size() - stream.avail_out});
  if (!is_mid_stream_) inflateReset(&stream);
  return true;
}

std::optional<uint64_t> RecordFile::known_size() const {
  return compression_ == Compression::kNone ? std::optional<uint64_t>(file_->size()) : std::nullopt;
}

std::string_view RecordFile::Peek(uint64_t count) {
  while (buffer_.size() - used_ < count && Refill())
    CheckRecordSize(std::min<uint64_t>(count, buffer_.size()), path_);
  return std::string_view(buffer_).substr(used_, count);
}

void RecordFile::Skip(uint64_t count) {
  if (compression_ == Compression::kNone && count > buffer_.size() - used_) {
    file_offset_ = offset_ += std::min(count, file_->size() - offset_);
    buffer_.clear();
    used_ = 0;
    return;
  }
  while (count > 0) {
    const size_t step = Peek(std::min<uint64_t>(count, kRecordChunkBytes)).size();
    if (step == 0) return;
    used_ += step;
    offset_ += step;
    count -= step;
  }
}

bool RecordFile::AppendLine(std::string& line) {
  if (const std::string_view mark = offset_ == 0 ? ExplainByteOrderMark(Peek(kUtf8Mark.size())) : "";
      !mark.empty()) {
    LogWarningOnce(Cat("'", path_, "' is read byte for byte, as in TensorFlow, but ", mark));
  }
  for (bool has_ended = false; !has_ended;) {
    if (Peek(1).empty()) return false;
    const std::string_view rest = std::string_view(buffer_).substr(used_);
    const size_t length = std::min(rest.find('\n'), rest.size());
    has_ended = length < rest.size();
    AppendWithinLimit(line, rest.substr(0, length));
    CheckRecordSize(line.size(), path_);
    Skip(length + (has_ended ? 1 : 0));
  }
  return true;
}

std::optional<std::string> RecordFile::ReadLine() {
  std::string line;
  const bool has_feed = AppendLine(line);
  std::erase(line, '\r');
  return has_feed || !line.empty() ? std::optional(std::move(line)) : std::nullopt;
}

std::optional<std::string> RecordFile::ReadLineWithInnerReturns() {
  std::string line;
  const bool has_feed = AppendLine(line);
  if (line.ends_with('\r')) line.pop_back();
  return has_feed || !line.empty() ? std::optional(std::move(line)) : std::nullopt;
}

std::optional<std::string> RecordFile::ReadTfRecord() {
  if (Peek(1).empty()) return std::nullopt;
  const auto checked = [&](size_t first, size_t size) {
    const std::string_view bytes = Peek(first + size + kChecksumBytes);
    const bool is_whole = bytes.size() == first + size + kChecksumBytes;
    if (is_whole && EndsWithItsChecksum(bytes.substr(first))) return bytes.substr(first, size);
    throw DataLoss(is_whole ? "corrupted" : "truncated", " record at ", offset_, " of '", path_,
                   "'; check the compression type, or write the file again");
  };
  uint64_t size = 0;
  std::memcpy(&size, checked(0, sizeof(size)).data(), sizeof(size));
  CheckRecordSize(size, path_);
  const std::string_view bytes = checked(kHeaderBytes, size);
  CheckRoomFor(static_cast<double>(buffer_.capacity() + size));
  std::string record(bytes);
  Skip(kHeaderBytes + size + kChecksumBytes);
  return record;
}

std::string FrameTfRecord(std::string_view data) {
  const uint64_t size = data.size();
  CheckRecordSize(size, "the file to write");
  const std::string_view length(reinterpret_cast<const char*>(&size), sizeof(size));
  return Cat(length, Checksum(length), data, Checksum(data));
}

}  // namespace runnel
