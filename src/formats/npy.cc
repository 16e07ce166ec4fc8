#include "formats/npy.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"

namespace runnel {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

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

// Removes the magic, version and header from the front of `bytes`.
Header TakeHeader(std::string_view& bytes) {
  Require(!bytes.starts_with("PK"), "it is an .npz archive; save each array with numpy.save");
  Require(bytes.starts_with(kMagic) && bytes.size() >= 12, "it is not a .npy file; write it with numpy.save");
  const size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (length > bytes.size()) throw DataLoss("it ends inside its header; copy or save it again");
  // The line feed that ended the header has been pushed into the data, and every element after it.
  if (bytes.substr(0, length).ends_with('\r')) {
    throw DataLoss("its line ends were changed to CRLF; copy it again as a binary file");
  }
  Header header = ParseHeader(std::string(bytes.substr(0, length)));
  bytes.remove_prefix(length);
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

Tensor DecodeElements(const Header& header, std::string_view bytes) {
  Tensor tensor(header.dtype, header.shape);
  if (header.dtype == DType::kString) {
    for (std::string& text : tensor.mutable_span<std::string>()) {
      const std::string_view item = bytes.substr(0, header.item_bytes);
      text = header.unicode ? Utf32ToUtf8(item, header.big_endian) : std::string(item);
      text.erase(text.find_last_not_of('\0') + 1);
      bytes.remove_prefix(header.item_bytes);
    }
    return tensor;
  }
  char* const first = static_cast<char*>(tensor.mutable_raw());
  char* const last = std::copy_n(bytes.data(), tensor.byte_size(), first);
  if (header.dtype == DType::kBool) std::transform(first, last, first, [](char byte) { return byte != 0; });
  if (header.big_endian) {
    const bool is_complex = header.dtype == DType::kComplex64 || header.dtype == DType::kComplex128;
    const size_t word = header.item_bytes / (is_complex ? 2 : 1);
    for (char* at = first; at != last; at += word) std::reverse(at, at + word);
  }
  return tensor;
}

Tensor FromFortranOrder(const Tensor& stored) {
  Tensor result(stored.dtype(), stored.shape());
  for (int64_t from = 0; from < stored.elements(); ++from) {
    int64_t rest = from;
    int64_t to = 0;
    for (const int64_t size : stored.shape()) {
      to = to * size + rest % size;
      rest /= size;
    }
    CopyElements(stored, from, result, to, 1);
  }
  return result;
}

Tensor ParseNpy(std::string_view bytes) {
  const Header header = TakeHeader(bytes);
  if (header.item_bytes != 0 && bytes.size() / header.item_bytes < header.shape.elements()) {
    throw DataLoss("it is truncated: ", bytes.size(), " bytes are too few for ", header.dtype, header.shape,
                   "; copy or save it again");
  }
  const Tensor stored = DecodeElements(header, bytes);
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

void AppendStrings(AtomicFile& file, const Tensor& tensor) {
  size_t width = 1;
  for (const std::string& text : tensor.span<std::string>()) width = std::max(width, text.size());
  std::string bytes = FormatHeader(Cat("|S", width), tensor.shape());
  for (const std::string& text : tensor.span<std::string>()) {
    bytes.append(text).append(width - text.size(), '\0');
  }
  file.Append(bytes);
}

void AppendPlain(AtomicFile& file, const Tensor& tensor) {
  const auto* known = std::find_if(std::begin(kTypeCodes), std::end(kTypeCodes),
                                   [&](const TypeCode& type) { return type.dtype == tensor.dtype(); });
  file.Append(FormatHeader(Cat(PlainSize(tensor.dtype()) == 1 ? "|" : "<", known->code), tensor.shape()));
  file.Append({static_cast<const char*>(tensor.raw()), tensor.byte_size()});
}

}  // namespace

Tensor ReadNpy(const std::string& path) {
  const MappedFile file(path);
  return InContext([&] { return ParseNpy(file.bytes()); }, "cannot read '", path, "'");
}

void WriteNpy(const std::string& path, const Tensor& tensor) {
  Require(IsPlain(tensor.dtype()) || tensor.dtype() == DType::kString, "cannot write '", path,
          "': .npy files have no ", tensor.dtype(), " type; fetch the tensor's contents instead");
  AtomicFile file(path);
  if (tensor.dtype() == DType::kString) {
    AppendStrings(file, tensor);
  } else {
    AppendPlain(file, tensor);
  }
  file.Commit();
}

}  // namespace runnel
