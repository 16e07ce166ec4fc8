#include "formats/message_file.h"

#include <absl/strings/ascii.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/files.h"
#include "formats/byte_order_mark.h"

namespace runnel {
namespace {

namespace pb = google::protobuf;

constexpr int kMaxNesting = 100;  // The binary parser's own limit.
// Enough of a file to tell its format.
constexpr size_t kHeadBytes = 4096;
constexpr int kReadBytes = 256 << 10;
constexpr std::string_view kIsUtf16 = "it is UTF-16 text; save it as UTF-8";

struct ForeignFormat {
  size_t offset;
  std::string_view magic;
  std::string_view explanation;
};
constexpr ForeignFormat kForeignFormats[] = {
    {0, "\x89HDF", "it is a Keras HDF5 file; export the model as a SavedModel"},
    {0, "PK\x03\x04", "it is a zip archive; unpack it, or export a .keras model as a SavedModel"},
    {0, "\x1f\x8b", "it is compressed with gzip; unpack it"},
    {4, "TFL3", "it is a TensorFlow Lite file; use the SavedModel that it was converted from"},
    {0, "\x93NUMPY", "it is a NumPy array; give it with --input NAME=FILE.npy"},
    {0, "{", "it looks like JSON; use protobuf's text or binary form"},
    {0, "//", "its comments begin with //; begin them with #"},
    {0, "/*", "its comments begin with /*; begin each line of them with #"},
    {0, {"\xff\xfe\0\0", 4}, "it is UTF-32 text; save it as UTF-8"},
    {0, {"\0\0\xfe\xff", 4}, "it is UTF-32 text; save it as UTF-8"},
    {0, "\xff\xfe", kIsUtf16},
    {0, "\xfe\xff", kIsUtf16},
};

// Text opens with a field name or a comment. The tags and lengths of a binary message are control bytes.
bool IsText(std::string_view head) {
  const absl::string_view start = absl::StripLeadingAsciiWhitespace(ToAbsl(head));
  if (start.empty()) return true;
  return (absl::ascii_islower(start[0]) || start[0] == '#') &&
         std::none_of(start.begin(), start.end(),
                      [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
}

// With no mark, it shows in the zero beside each of the first characters.
bool IsUnmarkedUtf16(std::string_view head) {
  std::string narrowed;
  for (size_t at = 0; at + 1 < head.size() && at < 16; at += 2) {
    if ((head[at] == 0) == (head[at + 1] == 0)) break;
    narrowed += static_cast<char>(head[at] | head[at + 1]);
  }
  return narrowed.size() >= 2 && IsText(narrowed);
}

struct FirstError : pb::io::ErrorCollector {
  void AddError(int line, int column, const std::string& message) override {
    if (text.empty()) text = Cat("line ", line + 1, ", column ", column + 1, ": ", message);
  }
  std::string text;
};

// Text spells out an Any under the name that TensorFlow's package gives its type.
struct AnyTypeFinder : pb::TextFormat::Finder {
  const pb::Descriptor* FindAnyType(const pb::Message& /*message*/, const std::string& /*prefix*/,
                                    const std::string& name) const override {
    const char* package = name.starts_with("tensorflow.serving.") ? "runnel.serving.wire." : "runnel.proto.";
    return pb::DescriptorPool::generated_pool()->FindMessageTypeByName(
        Cat(package, name.substr(name.rfind('.') + 1)));
  }
};

// Hands protobuf a file piece by piece, so that a frozen graph's weights are never in memory twice.
struct FileChunks : pb::io::CopyingInputStream {
  FileChunks(const FileReader& source, size_t start) : file(source), offset(start) {}

  int Read(void* buffer, int size) override {
    const size_t count = std::min<size_t>(size, file.size() - offset);
    failure = Capture([&] { file.ReadAt(offset, count, buffer); });
    offset += count;
    return failure.ok() ? static_cast<int>(count) : -1;
  }

  const FileReader& file;
  size_t offset;
  // The parsers take a failed read for the end of the file.
  Status failure;
};

Status ParseText(pb::io::ZeroCopyInputStream& stream, pb::Message& message) {
  FirstError error;
  const AnyTypeFinder finder;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetFinder(&finder);
  parser.SetRecursionLimit(kMaxNesting);
  return parser.Parse(&stream, &message) ? Status() : InvalidArgument(error.text).status();
}

Status ParseBinary(pb::io::ZeroCopyInputStream& stream, pb::Message& message) {
  const pb::LogSilencer no_second_message;
  if (message.ParseFromZeroCopyStream(&stream)) return {};
  return DataLoss("it is truncated, damaged or of another format; copy or export it again").status();
}

void Parse(const FileReader& file, pb::Message& message, Respell respell) {
  Require(file.size() <= INT_MAX, "it is over protobuf's limit of 2 GiB; keep weights in a checkpoint");
  std::string head(std::min(file.size(), kHeadBytes), '\0');
  file.ReadAt(0, head.size(), head.data());
  for (const ForeignFormat& format : kForeignFormats) {
    Require(head.find(format.magic, format.offset) != format.offset, format.explanation);
  }
  const bool has_mark = head.starts_with(kUtf8Mark);
  const bool is_text = has_mark || IsText(head);
  const size_t start = has_mark ? kUtf8Mark.size() : 0;
  // The first comment would run to the end of the file.
  const size_t comment = head.find('#');
  Require(!is_text || comment == std::string::npos || head.find('\n') != std::string::npos ||
              head.find('\r', comment) >= head.size() - 1,
          "its lines end with a bare carriage return; save it with LF or CRLF line ends");
  if (is_text && respell != nullptr) {
    std::string text(file.size() - start, '\0');
    file.ReadAt(start, text.size(), text.data());
    respell(text);
    pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
    return ThrowIfError(ParseText(stream, message));
  }
  FileChunks chunks(file, start);
  pb::io::CopyingInputStreamAdaptor stream(&chunks, kReadBytes);
  const Status parsed = is_text ? ParseText(stream, message) : ParseBinary(stream, message);
  ThrowIfError(chunks.failure);
  Require(parsed.ok() || is_text || !IsUnmarkedUtf16(head), kIsUtf16);
  ThrowIfError(parsed);
}

}  // namespace

void ParseMessage(std::string bytes, pb::Message& message, Respell respell) {
  Require(bytes.size() <= INT_MAX, "it is over protobuf's limit of 2 GiB");
  const bool has_mark = bytes.starts_with(kUtf8Mark);
  if (has_mark) bytes.erase(0, kUtf8Mark.size());
  const bool is_text = has_mark || IsText(bytes);
  if (is_text) respell(bytes);
  pb::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  ThrowIfError(is_text ? ParseText(stream, message) : ParseBinary(stream, message));
}

void ReadMessageFile(const std::string& path, pb::Message& message, Respell respell) {
  const std::unique_ptr<FileReader> file = OpenToRead(path);
  const Status status = Capture([&] { Parse(*file, message, respell); });
  if (status.ok()) return;
  throw Error(WithPrefix(status, Cat("cannot read '", path, "' as a ", message.GetDescriptor()->name())));
}

}  // namespace runnel
