#include "formats/record_writer.h"

#include <zlib.h>

#include "base/error.h"
#include "formats/compression.h"

namespace runnel {
namespace {

// TensorFlow cannot read a Snappy block of more than 256 KiB.
constexpr size_t kRecordBlockBytes = 128 << 10;

}  // namespace

RecordWriter::RecordWriter(const std::string& path, Compression compression)
    : file_(OpenToWrite(path)), compression_(compression) {
  if (compression != Compression::kZlib && compression != Compression::kGzip) return;
  constexpr int kMemoryLevel = 8;
  deflater_ = std::make_unique<z_stream>();
  if (deflateInit2(deflater_.get(), Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                   ZlibWindowBits(compression == Compression::kGzip), kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    throw ResourceExhausted("there is no memory to deflate '", path, "'");
}

RecordWriter::~RecordWriter() {
  if (deflater_) deflateEnd(deflater_.get());
}

void RecordWriter::Write(std::string_view record) {
  const std::string framed = FrameTfRecord(record);
  for (std::string_view rest = framed; !rest.empty();) {
    const std::string_view piece = rest.substr(0, kRecordBlockBytes - buffer_.size());
    buffer_ += piece;
    rest.remove_prefix(piece.size());
    if (buffer_.size() == kRecordBlockBytes) Flush(false);
  }
}

void RecordWriter::Commit() {
  Flush(true);
  file_->Commit();
}

void RecordWriter::Flush(bool is_last) {
  if (deflater_) {
    z_stream& stream = *deflater_;
    stream.next_in = reinterpret_cast<Bytef*>(buffer_.data());
    stream.avail_in = buffer_.size();
    std::string block(kRecordBlockBytes, '\0');
    do {
      stream.next_out = reinterpret_cast<Bytef*>(block.data());
      stream.avail_out = block.size();
      deflate(&stream, is_last ? Z_FINISH : Z_NO_FLUSH);
      file_->Append({block.data(), block.size() - stream.avail_out});
    } while (stream.avail_out == 0);
  } else if (compression_ == Compression::kNone) {
    file_->Append(buffer_);
  } else if (!buffer_.empty()) {
    const std::string block = SnappyCompress(buffer_);
    const uint32_t size = __builtin_bswap32(block.size());
    file_->Append(Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), block));
  }
  buffer_.clear();
}

}  // namespace runnel
