#include "formats/sorted_table.h"

#include <leveldb/env.h>
#include <leveldb/table.h>
#include <leveldb/table_builder.h>

#include "base/error.h"
#include "base/files.h"
#include "formats/varint.h"

namespace runnel {
namespace {

constexpr size_t kFooterBytes = 48;
constexpr size_t kBlockTrailerBytes = 5;

std::string_view View(const leveldb::Slice& slice) { return {slice.data(), slice.size()}; }

struct FileSource : leveldb::RandomAccessFile {
  explicit FileSource(const std::string& path) : file(OpenToRead(path)) {}

  leveldb::Status Read(uint64_t offset, size_t count, leveldb::Slice* result, char* scratch) const override {
    if (count < kBlockTrailerBytes || offset > file->size() || count > file->size() - offset) {
      return leveldb::Status::Corruption("a block lies outside the file");
    }
    // No exception may pass through LevelDB.
    failure = Capture([&] { file->ReadAt(offset, count, scratch); });
    if (!failure.ok()) return leveldb::Status::IOError(std::string(failure.message()));
    *result = {scratch, count};
    return {};
  }

  std::unique_ptr<FileReader> file;
  // Of the last read.
  mutable Status failure;
};

struct StringSink : leveldb::WritableFile {
  leveldb::Status Append(const leveldb::Slice& data) override {
    bytes += View(data);
    return {};
  }
  leveldb::Status Close() override { return {}; }
  leveldb::Status Flush() override { return {}; }
  leveldb::Status Sync() override { return {}; }

  std::string bytes;
};

// No checksum covers the footer's two offsets and sizes, and LevelDB allocates whatever they say.
bool HasSoundFooter(const FileReader& file) {
  if (file.size() < kFooterBytes) return false;
  char bytes[kFooterBytes];
  file.ReadAt(file.size() - kFooterBytes, kFooterBytes, bytes);
  std::string_view footer(bytes, kFooterBytes);
  return Capture([&] {
           for (int i = 0; i < 4; ++i) Require(TakeVarint(footer) < file.size());
         })
      .ok();
}

}  // namespace

struct SortedTable::State {
  explicit State(const std::string& path) : source(path) {}

  std::unique_ptr<leveldb::Iterator> NewIterator() const {
    leveldb::ReadOptions options;
    options.verify_checksums = true;
    return std::unique_ptr<leveldb::Iterator>(table->NewIterator(options));
  }

  FileSource source;
  std::unique_ptr<leveldb::Table> table;
  // Kept between look-ups, since it holds the last block that it read.
  std::unique_ptr<leveldb::Iterator> cursor;
};

SortedTable::SortedTable(const std::string& path) : path_(path), state_(std::make_unique<State>(path)) {
  if (!HasSoundFooter(*state_->source.file)) ThrowDamaged("it is truncated, or not a checkpoint");
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* table = nullptr;
  const leveldb::Status status =
      leveldb::Table::Open(options, &state_->source, state_->source.file->size(), &table);
  state_->table.reset(table);
  if (!status.ok()) ThrowDamaged(status.ToString());
  state_->cursor = state_->NewIterator();
}

SortedTable::~SortedTable() = default;

void SortedTable::ForEach(absl::FunctionRef<void(std::string_view, std::string_view)> visit) const {
  const auto entry = state_->NewIterator();
  for (entry->SeekToFirst(); entry->Valid() && entry->status().ok(); entry->Next()) {
    visit(View(entry->key()), View(entry->value()));
  }
  if (!entry->status().ok()) ThrowDamaged(entry->status().ToString());
}

std::optional<std::string> SortedTable::Find(std::string_view key) const {
  leveldb::Iterator& entry = *state_->cursor;
  entry.Seek({key.data(), key.size()});
  if (!entry.status().ok()) ThrowDamaged(entry.status().ToString());
  if (!entry.Valid() || View(entry.key()) != key) return std::nullopt;
  return entry.value().ToString();
}

std::string SortedTable::Get(std::string_view key) const {
  std::optional<std::string> value = Find(key);
  if (!value) ThrowDamaged("an entry is missing");
  return std::move(*value);
}

void SortedTable::ThrowDamaged(std::string_view detail) const {
  // A file that cannot be read just now may be sound.
  ThrowIfError(state_->source.failure);
  throw DataLoss("'", path_, "' is damaged (", detail, "); copy the checkpoint again or use an earlier one");
}

std::string SerializeSortedTable(const std::map<std::string, std::string>& entries) {
  leveldb::Options options;
  options.compression = leveldb::kNoCompression;  // Not every build of TensorFlow has Snappy.
  StringSink sink;
  leveldb::TableBuilder builder(options, &sink);
  for (const auto& [key, value] : entries) builder.Add(key, value);
  if (!builder.Finish().ok()) throw Internal("cannot build a checkpoint's index");
  return std::move(sink.bytes);
}

}  // namespace runnel
