#include "formats/npy.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "kernels/copy.h"
#include "tensor/narrow.h"

namespace runnel {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kTextChunkBytes = 1 << 20;

struct TypeCode {
  std::string_view code;
  DType dtype;
};
// NumPy has no bfloat16, and saves the extension type as two opaque bytes.
constexpr TypeCode kTypeCodes[] = {
    {"f4", DType::kFloat},     {"f8", DType::kDouble},      {"f2", DType::kHalf},    {"V2", DType::kBFloat16},
    {"i1", DType::kInt8},      {"i2", DType::kInt16},       {"i4", DType::kInt32},   {"i8", DType::kInt64},
    {"u1", DType::kUInt8},     {"u2", DType::kUInt16},      {"u4", DType::kUInt32},  {"u8", DType::kUInt64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128}, {"b1", DType::kBool},    {"i1", DType::kQInt8},
    {"u1", DType::kQUInt8},    {"i2", DType::kQInt16},      {"u2", DType::kQUInt16}, {"i4", DType::kQInt32},
};

struct Header {
  DType dtype = DType::kInvalid;
  size_t item_bytes = 0;
  bool big_endian = false;
  bool unicode = false;
  bool fortran_order = false;
  Shape shape;
  size_t data_offset = 0;
};

void ParseType(const std::string& description, Header& header) {
  static const RE2 pattern("([<>|=]?)(([A-Za-z])(\\d*))");
  std::string order, code, kind, size;
  if (RE2::FullMatch(description, pattern, &order, &code, &kind, &size)) {
    header.big_endian = order == ">";
    header.unicode = kind == "U";
    Require(kind != "O", "it holds pickled Python objects; save strings with .astype('S')");
    if (uint32_t width = 0; (kind == "S" || header.unicode) && absl::SimpleAtoi(size, &width)) {
      header.dtype = DType::kString;
      header.item_bytes = size_t{width} * (header.unicode ? 4 : 1);
      return;
    }
    for (const TypeCode& known : kTypeCodes) {
      if (known.code != code) continue;
      header.dtype = known.dtype;
      header.item_bytes = PlainSize(known.dtype);
      return;
    }
  }
  throw InvalidArgument("no tensor has the element type '", description, "'; convert it with .astype()");
}

Header ParseHeader(const std::string& text) {
  static const RE2 type_pattern(R"(['"]descr['"]\s*:\s*['"]([^'"]*)['"])");
  static const RE2 order_pattern(R"(['"]fortran_order['"]\s*:\s*(True|False))");
  static const RE2 shape_pattern(R"(['"]shape['"]\s*:\s*\(([^)]*)\))");
  std::string type, order, sizes;
  Require(RE2::PartialMatch(text, type_pattern, &type) && RE2::PartialMatch(text, order_pattern, &order) &&
              RE2::PartialMatch(text, shape_pattern, &sizes),
          "its header is damaged or describes a structured array; save a plain array with numpy.save");
  Header header;
  ParseType(type, header);
  header.fortran_order = order == "True";
  // Python 2 wrote sizes as "3L".
  for (const absl::string_view word : absl::StrSplit(sizes, absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    int64_t size = 0;
    Require(absl::SimpleAtoi(word, &size), "its header has the size '", word, "'; save the array again");
    header.shape.Append(size);
  }
  return header;
}

std::string ReadPart(const FileReader& file, size_t offset, size_t count) {
  std::string bytes(std::min(count, file.size() - offset), '\0');
  file.ReadAt(offset, bytes.size(), bytes.data());
  return bytes;
}

Header ReadHeader(const FileReader& file) {
  constexpr size_t kLongestPreamble = 12;
  const std::string preamble = ReadPart(file, 0, kLongestPreamble);
  Require(!preamble.starts_with("PK"),
          "it is an .npz archive; name it so, or save each array with numpy.save");
  Require(preamble.starts_with(kMagic) && preamble.size() == kLongestPreamble,
          "it is not a .npy file; write it with numpy.save");
  const size_t length_bytes = preamble[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, preamble.data() + 8, length_bytes);
  const size_t start = 8 + length_bytes;
  if (length > file.size() - start) throw DataLoss("it ends inside its header; copy or save it again");
  const std::string text = ReadPart(file, start, length);
  // The line feed that ended the header has been pushed into the data, and every element after it.
  if (text.ends_with('\r'))
    throw DataLoss("its line ends were changed to CRLF; copy it again as a binary file");
  Header header = ParseHeader(text);
  header.data_offset = start + length;
  return header;
}

std::string Utf32ToUtf8(std::string_view units, bool big_endian) {
  std::string text;
  for (size_t at = 0; at < units.size(); at += 4) {
    uint32_t unit = 0;
    std::memcpy(&unit, units.data() + at, 4);
    const auto point = static_cast<int32_t>(big_endian ? __builtin_bswap32(unit) : unit);
    Require(utf8proc_codepoint_valid(point), "a string holds an invalid code point; save it as bytes");
    utf8proc_uint8_t encoded[4];
    text.append(reinterpret_cast<const char*>(encoded), utf8proc_encode_char(point, encoded));
  }
  return text;
}

void ReadItems(const Header& header, const FileReader& file, std::span<std::string> texts) {
  std::string chunk;
  std::string_view unread;
  size_t offset = header.data_offset;
  for (std::string& text : texts) {
    if (unread.size() < header.item_bytes) {
      unread = chunk = ReadPart(file, offset, (kTextChunkBytes / header.item_bytes + 1) * header.item_bytes);
      offset += chunk.size();
    }
    const std::string_view item = unread.substr(0, header.item_bytes);
    unread.remove_prefix(header.item_bytes);
    // NumPy pads with zeros, which for UTF-32 end on a whole unit.
    const size_t used = item.find_last_not_of('\0') + 1;
    text = header.unicode ? Utf32ToUtf8(item.substr(0, (used + 3) / 4 * 4), header.big_endian)
                          : item.substr(0, used);
  }
}

Tensor ReadElements(const Header& header, const FileReader& file) {
  Tensor tensor(header.dtype, header.shape);
  if (header.dtype == DType::kString) {
    ReadItems(header, file, tensor.mutable_span<std::string>());
    tensor.CountText();
    return tensor;
  }
  char* const first = static_cast<char*>(tensor.mutable_raw());
  char* const last = first + tensor.byte_size();
  file.ReadAt(header.data_offset, tensor.byte_size(), first);
  if (header.dtype == DType::kBool) std::transform(first, last, first, [](char byte) { return byte != 0; });
  if (header.big_endian) {
    const bool is_complex = header.dtype == DType::kComplex64 || header.dtype == DType::kComplex128;
    const size_t word = header.item_bytes / (is_complex ? 2 : 1);
    for (char* at = first; at != last; at += word) std::reverse(at, at + word);
  }
  return tensor;
}

Tensor FromFortranOrder(const Tensor& stored) {
  Layout layout;
  for (int axis = 0; axis < stored.rank(); ++axis) layout.strides.push_back(stored.shape().Product(0, axis));
  Tensor result = ReadStrided(stored.shape(), stored, layout);
  result.CountText();
  return result;
}

Tensor ReadArray(const FileReader& file) {
  const Header header = ReadHeader(file);
  const size_t bytes = file.size() - header.data_offset;
  if (header.item_bytes != 0 && bytes / header.item_bytes < header.shape.elements()) {
    throw DataLoss("it is truncated: ", bytes, " bytes are too few for ", header.dtype, header.shape,
                   "; copy or save it again");
  }
  const Tensor stored = ReadElements(header, file);
  return header.fortran_order ? FromFortranOrder(stored) : stored;
}

std::string FormatHeader(std::string_view type, const Shape& shape) {
  std::string text = Cat("{'descr': '", type, "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : shape) text += Cat(size, ", ");
  text += "), }";
  const size_t used = kMagic.size() + 4 + text.size() + 1;
  text.append((kHeaderAlignment - used % kHeaderAlignment) % kHeaderAlignment, ' ');
  text += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size()),
                                     static_cast<char>(text.size() >> 8)};
  return Cat(kMagic, std::string_view(version_and_length, 4), text);
}

// A reader would take a string's last zero bytes for padding.
void RefuseTrailingZeros(const Tensor& tensor) {
  for (int64_t index = 0; index < tensor.elements(); ++index) {
    Require(!tensor.data<std::string>()[index].ends_with('\0'), "string ", index,
            " ends in a zero byte, which .npy files drop; save it whole with --output-bytes NAME=FILE");
  }
}

void AppendStrings(FileWriter& file, const Tensor& tensor) {
  size_t width = 1;
  for (const std::string& text : tensor.span<std::string>()) width = std::max(width, text.size());
  std::string bytes = FormatHeader(Cat("|S", width), tensor.shape());
  for (const std::string& text : tensor.span<std::string>()) {
    bytes.append(text).append(width - text.size(), '\0');
    if (bytes.size() >= kTextChunkBytes) file.Append(std::exchange(bytes, {}));
  }
  file.Append(bytes);
}

void AppendPlain(FileWriter& file, const Tensor& tensor) {
  const auto* known = std::find_if(std::begin(kTypeCodes), std::end(kTypeCodes),
                                   [&](const TypeCode& type) { return type.dtype == tensor.dtype(); });
  file.Append(FormatHeader(Cat(PlainSize(tensor.dtype()) == 1 ? "|" : "<", known->code), tensor.shape()));
  file.Append({static_cast<const char*>(tensor.raw()), tensor.byte_size()});
}

void CheckWritable(const Tensor& tensor) {
  Require(IsPlain(tensor.dtype()) || tensor.dtype() == DType::kString, ".npy files have no ", tensor.dtype(),
          " type; fetch the tensor's contents instead");
  if (tensor.dtype() == DType::kString) RefuseTrailingZeros(tensor);
}

void AppendArray(FileWriter& file, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return AppendStrings(file, tensor);
  AppendPlain(file, IsNarrow(tensor.dtype()) ? FromNarrow(tensor) : tensor);
}

struct BytesReader : FileReader {
  explicit BytesReader(std::string_view bytes) : bytes(bytes) {}
  size_t size() const override { return bytes.size(); }
  void ReadAt(uint64_t offset, size_t count, void* destination) const override {
    bytes.copy(static_cast<char*>(destination), count, offset);
  }

  std::string_view bytes;
};

struct BytesWriter : FileWriter {
  void Append(std::string_view more) override { bytes += more; }
  void Commit() override {}

  std::string bytes;
};

}  // namespace

Tensor ReadNpy(const std::string& path) {
  const std::unique_ptr<FileReader> file = OpenToRead(path);
  return InContext([&] { return ReadArray(*file); }, "cannot read '", path, "'");
}

void WriteNpy(const std::string& path, const Tensor& tensor) {
  InContext([&] { CheckWritable(tensor); }, "cannot write '", path, "'");
  const std::unique_ptr<FileWriter> file = OpenToWrite(path);
  AppendArray(*file, tensor);
  file->Commit();
}

bool IsNpy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor ParseNpy(std::string_view bytes) { return ReadArray(BytesReader(bytes)); }

std::string SerializeNpy(const Tensor& tensor) {
  CheckWritable(tensor);
  BytesWriter writer;
  AppendArray(writer, tensor);
  return std::move(writer.bytes);
}

}  // namespace runnel
