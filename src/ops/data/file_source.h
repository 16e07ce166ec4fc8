#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "formats/record_file.h"
#include "ops/data/dataset.h"

namespace runnel::data {

// A dataset of what some files hold.
struct FileSource {
  // For an op whose first input is `filenames`. One with no compression_type gives -1 for that input.
  static std::shared_ptr<FileSource> Of(const Dataset& dataset, int compression_input);

  struct Place {
    RecordFile& file;
    const std::string& name;
    // For `read` to count with. It is 0 in each new file.
    int64_t& lines;
  };

  Tensor names;
  FileAccess access;
  Compression compression = Compression::kNone;
  // Where to begin in each file; empty for the start.
  std::vector<int64_t> offsets;
  // Returns false at the end of the file. What it throws gives up the rest of the file, but an error that it
  // puts in `flaw` costs only one element.
  std::function<bool(const Place& place, Element& out, Status& flaw)> read;
};

Opener Reading(std::shared_ptr<const FileSource> source);

}  // namespace runnel::data
