#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/record_file.h"

namespace runnel {

// A file of TFRecords, which appears whole at Commit or not at all.
class RecordWriter {
 public:
  RecordWriter(const std::string& path, Compression compression);
  ~RecordWriter();

  void Write(std::string_view record);
  void Commit();

 private:
  void Flush(bool is_last);

  std::unique_ptr<FileWriter> file_;
  Compression compression_;
  std::unique_ptr<z_stream_s> deflater_;
  std::string buffer_;
};

}  // namespace runnel
