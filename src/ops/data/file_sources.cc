// Datasets of the records or lines in files.
#include <algorithm>

#include "base/files.h"
#include "ops/arguments.h"
#include "ops/data/file_source.h"

namespace runnel::data {
namespace {

class FileIterator : public Iterator {
 public:
  explicit FileIterator(std::shared_ptr<const FileSource> source) : source_(std::move(source)) {}

  void Transfer(State& state) override {
    std::optional<uint64_t> offset = file_ ? std::optional(file_->offset()) : std::nullopt;
    state.Of("file").Keep(opened_, offset, lines_);
    if (!state.is_restoring() || !offset) return;
    State::Check(opened_ > 0 && opened_ <= names().size());
    file_ = Open(opened_ - 1, *offset);
    if (file_->offset() != *offset)
      throw DataLoss("'", names()[opened_ - 1],
                     "' has shrunk since the checkpoint; restore that without its iterator");
  }

 private:
  std::span<const std::string> names() const { return source_->names.span<std::string>(); }

  std::unique_ptr<RecordFile> Open(size_t index, uint64_t offset) const {
    auto file = std::make_unique<RecordFile>(source_->access.Check(names()[index]), source_->compression);
    file->Skip(offset);
    return file;
  }

  Pull Advance(Pump& /*pump*/, Element& out) override {
    while (file_ || opened_ < names().size()) {
      // After an error the rest of the file cannot be trusted, so the next pull goes on with the next one.
      std::unique_ptr<RecordFile> file = std::move(file_);
      if (!file) {
        const size_t index = opened_++;
        lines_ = 0;
        file = Open(index, source_->offsets.empty() ? 0 : source_->offsets[index]);
      }
      Status flaw;
      if (!source_->read({*file, names()[opened_ - 1], lines_}, out, flaw)) continue;
      file_ = std::move(file);
      ThrowIfError(flaw);
      return Pull::kElement;
    }
    return Pull::kEnd;
  }

  std::shared_ptr<const FileSource> source_;
  std::unique_ptr<RecordFile> file_;
  size_t opened_ = 0;
  int64_t lines_ = 0;
};

// For a dataset of strings, of which `next` gives none at the end of a file.
template <class Next>
Opener ReadingRecords(const Dataset& dataset, int buffer_input, const std::shared_ptr<FileSource>& source,
                      Next next) {
  Require(dataset.Int(buffer_input, "buffer_size") >= (dataset.recipe.op.starts_with("TFRecord") ? -1 : 0),
          "`buffer_size` must be >= 0");
  source->read = [next](const FileSource::Place& place, Element& out, Status& /*flaw*/) {
    std::optional<std::string> record = next(place.file, place.name);
    if (!record) return false;
    out.clear();
    out.push_back(Tensor::Scalar(std::move(*record)));
    return true;
  };
  return Reading(source);
}

Opener TextLines(Dataset& dataset) {
  return ReadingRecords(dataset, 2, FileSource::Of(dataset, 1),
                        [](RecordFile& file, const std::string& /*name*/) { return file.ReadLine(); });
}

Opener TfRecords(Dataset& dataset) {
  const auto source = FileSource::Of(dataset, 1);
  if (dataset.recipe.inputs.size() > 3) {
    source->offsets = dataset.Argument(3).ToInts();
    Require(std::ssize(source->offsets) == source->names.elements(), "there are ", source->offsets.size(),
            " byte_offsets for ", source->names.elements(), " files; give one for each");
    for (const int64_t offset : source->offsets) Require(offset >= 0, "byte_offsets must not be negative");
  }
  return ReadingRecords(dataset, 2, source,
                        [](RecordFile& file, const std::string& /*name*/) { return file.ReadTfRecord(); });
}

Opener FixedLengthRecords(Dataset& dataset) {
  const auto source = FileSource::Of(dataset, dataset.recipe.inputs.size() > 5 ? 5 : -1);
  const int64_t header = dataset.Int(1, "header_bytes");
  const uint64_t size = dataset.Positive(2, "record_bytes");
  const int64_t footer = dataset.Int(3, "footer_bytes");
  Require(header >= 0 && footer >= 0, "`header_bytes` and `footer_bytes` must be >= 0");
  source->offsets.assign(source->names.elements(), header);
  const auto next = [=](RecordFile& file, const std::string& name) -> std::optional<std::string> {
    const std::string_view rest = file.Peek(size + footer);
    if (std::ssize(rest) == footer && file.offset() >= static_cast<uint64_t>(header)) return std::nullopt;
    // Where the length is known, a wrong size is refused before it has cut any record in the wrong place.
    const std::optional<uint64_t> length = file.known_size();
    const bool divides = !length || (*length - header - footer) % size == 0;
    Require(divides && rest.size() == size + footer, "between its header and its footer, '", name,
            "' is not an exact multiple of the record length of ", size, " bytes; check the three sizes");
    std::string record(rest.substr(0, size));
    file.Skip(size);
    return record;
  };
  return ReadingRecords(dataset, 4, source, next);
}

// The files that fit each pattern in turn, as they are when a pass begins.
class MatchIterator : public Iterator {
 public:
  MatchIterator(Tensor patterns, FileAccess files)
      : patterns_(std::move(patterns)), files_(std::move(files)) {}

  void Transfer(State& state) override { state.Of("matching files").Keep(left_); }

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    if (!left_) {
      std::deque<std::string> all;
      for (const std::string& pattern : patterns_.span<std::string>()) {
        std::vector<std::string> paths = MatchingPaths(pattern, files_);
        std::erase_if(paths, [&](const std::string& path) {
          return KindOfFile(files_.Check(path)) == FileKind::kFolder;
        });
        std::ranges::sort(paths);
        all.insert(all.end(), paths.begin(), paths.end());
      }
      if (all.empty()) throw NotFound("Don't find any matched files for ", FormatElements(patterns_, 3));
      left_ = std::move(all);
    }
    if (left_->empty()) return Pull::kEnd;
    out = {Tensor::Scalar(std::move(left_->front()))};
    left_->pop_front();
    return Pull::kElement;
  }

  Tensor patterns_;
  FileAccess files_;
  std::optional<std::deque<std::string>> left_;
};

Opener MatchingNames(Dataset& dataset) {
  return Opens<MatchIterator>(dataset.Argument(0), dataset.recipe.files);
}

}  // namespace

std::shared_ptr<FileSource> FileSource::Of(const Dataset& dataset, int compression_input) {
  Require(dataset.Argument(0).rank() <= 1, "`filenames` must be a scalar or a vector, but is ",
          dataset.Argument(0));
  return std::make_shared<FileSource>(FileSource{
      dataset.Argument(0), dataset.recipe.files,
      CompressionNamed(compression_input < 0 ? "" : dataset.Text(compression_input, "compression_type"))});
}

Opener Reading(std::shared_ptr<const FileSource> source) { return Opens<FileIterator>(std::move(source)); }

void AddFileSourceOps(OpRegistry& ops) {
  constexpr std::string_view kFiles = "(filenames: string, compression_type: string, buffer_size: int64";
  AddDataset<MatchingNames>(ops, "MatchingFilesDataset(patterns: string)", {});
  AddDataset<TextLines>(ops, Cat("TextLineDataset", kFiles, ")"), {kNamed});
  AddDataset<TfRecords>(ops, Cat("TFRecordDataset", kFiles, ")"), {kNamed});
  AddDataset<TfRecords>(ops, Cat("TFRecordDatasetV2", kFiles, ", byte_offsets: int64)"), {kNamed});
  constexpr std::string_view kSizes =
      "(filenames: string, header_bytes: int64, record_bytes: int64, footer_bytes: int64, buffer_size: int64";
  AddDataset<FixedLengthRecords>(ops, Cat("FixedLengthRecordDataset", kSizes, ")"), {kNamed});
  AddDataset<FixedLengthRecords>(
      ops, Cat("FixedLengthRecordDatasetV2", kSizes, ", compression_type: string)"), {kNamed});
}

}  // namespace runnel::data
