// Datasets of the records or lines in files.
#include "formats/record_file.h"
#include "ops/arguments.h"
#include "ops/data/dataset.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

struct FileSource {
  Tensor names;
  FileAccess access;
  Compression compression = Compression::kNone;
  // Where to begin in each file; empty for the start.
  std::vector<int64_t> offsets;
  // Gives nothing at the end of the file.
  std::function<std::optional<std::string>(RecordFile& file, const std::string& name)> read;
};

class FileIterator : public Iterator {
 public:
  explicit FileIterator(std::shared_ptr<const FileSource> source) : source_(std::move(source)) {}

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    const std::span<const std::string> names = source_->names.span<std::string>();
    while (file_ || opened_ < names.size()) {
      // After an error the rest of the file cannot be trusted, so the next pull goes on with the next one.
      std::unique_ptr<RecordFile> file = std::move(file_);
      if (!file) {
        const size_t index = opened_++;
        file = std::make_unique<RecordFile>(source_->access.Check(names[index]), source_->compression);
        if (!source_->offsets.empty()) file->Skip(source_->offsets[index]);
      }
      std::optional<std::string> record = source_->read(*file, names[opened_ - 1]);
      if (!record) continue;
      file_ = std::move(file);
      out.clear();
      out.push_back(Tensor::Scalar(std::move(*record)));
      return Pull::kElement;
    }
    return Pull::kEnd;
  }

  std::shared_ptr<const FileSource> source_;
  std::unique_ptr<RecordFile> file_;
  size_t opened_ = 0;
};

// An op with no compression_type gives -1 for its input.
std::shared_ptr<FileSource> SourceOf(const Dataset& dataset, int compression_input, int buffer_input) {
  auto source = std::make_shared<FileSource>();
  source->names = dataset.Argument(0);
  source->access = dataset.recipe.files;
  Require(source->names.rank() <= 1, "`filenames` must be a scalar or a vector, but is ", source->names);
  Require(dataset.Int(buffer_input, "buffer_size") >= (dataset.recipe.op.starts_with("TFRecord") ? -1 : 0),
          "`buffer_size` must be >= 0");
  const std::string type = compression_input < 0 ? "" : dataset.Text(compression_input, "compression_type");
  Require(type.empty() || type == "ZLIB" || type == "GZIP", "Unsupported compression_type '", type,
          "'; use '', 'ZLIB' or 'GZIP'");
  if (!type.empty()) source->compression = type == "ZLIB" ? Compression::kZlib : Compression::kGzip;
  return source;
}

Opener TextLines(Dataset& dataset) {
  const auto source = SourceOf(dataset, 1, 2);
  source->read = [](RecordFile& file, const std::string& /*name*/) { return file.ReadLine(); };
  return Opens<FileIterator>(source);
}

Opener TfRecords(Dataset& dataset) {
  const auto source = SourceOf(dataset, 1, 2);
  if (dataset.recipe.inputs.size() > 3) {
    source->offsets = dataset.Argument(3).ToInts();
    Require(std::ssize(source->offsets) == source->names.elements(), "there are ", source->offsets.size(),
            " byte_offsets for ", source->names.elements(), " files; give one for each");
    for (const int64_t offset : source->offsets) Require(offset >= 0, "byte_offsets must not be negative");
  }
  source->read = [](RecordFile& file, const std::string& /*name*/) { return file.ReadTfRecord(); };
  return Opens<FileIterator>(source);
}

Opener FixedLengthRecords(Dataset& dataset) {
  const auto source = SourceOf(dataset, dataset.recipe.inputs.size() > 5 ? 5 : -1, 4);
  const int64_t header = dataset.Int(1, "header_bytes");
  const uint64_t size = dataset.Positive(2, "record_bytes");
  const int64_t footer = dataset.Int(3, "footer_bytes");
  Require(header >= 0 && footer >= 0, "`header_bytes` and `footer_bytes` must be >= 0");
  source->offsets.assign(source->names.elements(), header);
  source->read = [=](RecordFile& file, const std::string& name) -> std::optional<std::string> {
    const std::string_view rest = file.Peek(size + footer);
    if (std::ssize(rest) == footer && file.offset() >= static_cast<uint64_t>(header)) return std::nullopt;
    Require(rest.size() == size + footer, "between its header and its footer, '", name,
            "' is not an exact multiple of the record length of ", size, " bytes; check the three sizes");
    std::string record(rest.substr(0, size));
    file.Skip(size);
    return record;
  };
  return Opens<FileIterator>(source);
}

}  // namespace

void AddFileSourceOps(OpRegistry& ops) {
  constexpr std::string_view kFiles = "(filenames: string, compression_type: string, buffer_size: int64";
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
