#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"

struct z_stream_s;

namespace runnel {

enum class Compression : uint8_t { kNone, kZlib, kGzip, kSnappy };
// From an op's "", "NONE", "ZLIB", "GZIP" or "SNAPPY". Any other name is INVALID_ARGUMENT.
Compression CompressionNamed(std::string_view name);

// A file of lines or records, read from start to end by one thread. Damage is DATA_LOSS and names the file.
class RecordFile {
 public:
  static constexpr uint64_t kMaxRecordBytes = uint64_t{1} << 31;

  RecordFile(const std::string& path, Compression compression);
  ~RecordFile();

  // In the bytes as they are once inflated.
  uint64_t offset() const { return offset_; }
  // Nothing for a compressed file.
  std::optional<uint64_t> known_size() const;
  // The next `count` bytes, or fewer where the file ends. They stay valid until the next call.
  std::string_view Peek(uint64_t count);
  void Skip(uint64_t count);

  // These give nothing at the end of the file. TensorFlow has two ways to read a line, and in both the first
  // keeps its byte-order mark. Datasets drop every carriage return.
  std::optional<std::string> ReadLine();
  // Vocabularies and readers drop only the one that ends a line.
  std::optional<std::string> ReadLineWithInnerReturns();
  std::optional<std::string> ReadTfRecord();

 private:
  // Returns whether a line feed ended the line.
  bool AppendLine(std::string& line);
  // Appends the next `count` bytes of the file itself, or as many as are left. Returns how many.
  size_t ReadRaw(std::string& bytes, uint64_t count);
  bool RefillFromSnappy();
  // Returns false at the end of the file.
  bool Refill();

  std::string path_;
  std::unique_ptr<FileReader> file_;
  Compression compression_;
  uint64_t file_offset_ = 0;
  std::unique_ptr<z_stream_s> inflater_;
  std::string compressed_;
  bool is_mid_stream_ = false;
  std::string buffer_;
  size_t used_ = 0;
  uint64_t offset_ = 0;
};

// `data` as a TFRecord: with its length, and a checksum of each.
std::string FrameTfRecord(std::string_view data);

}  // namespace runnel
