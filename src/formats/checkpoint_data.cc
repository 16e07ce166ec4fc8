#include "formats/checkpoint_data.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>

#include "base/allocator.h"
#include "base/memory_limit.h"
#include "formats/tensor_bytes.h"
#include "formats/varint.h"

namespace runnel {
namespace {

// Small enough that a chunk is still in the cache when its checksum is taken.
constexpr size_t kChunkBytes = 256 << 10;

template <class T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

class Checksum {
 public:
  void Add(std::string_view bytes) {
    for (size_t at = 0; at < bytes.size(); at += kChunkBytes) {
      const std::string_view chunk = bytes.substr(at, kChunkBytes);
      // ISA-L only reads the buffer, although its parameter is not const.
      state_ = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(chunk.data())),
                           static_cast<int>(chunk.size()), state_);
    }
  }
  // A string's length counts as a fixed-size integer, although the file has it as a varint.
  void AddStringLength(uint64_t length) { Add(BytesOf(length).substr(0, length <= UINT32_MAX ? 4 : 8)); }

  uint32_t masked() const { return std::rotr(~state_, 15) + 0xa282ead8U; }

  // Strings and variants store the checksum so far, which then counts towards the whole.
  void AppendInterim(std::string& bytes) {
    const uint32_t interim = masked();
    bytes += BytesOf(interim);
    Add(BytesOf(interim));
  }
  void TakeInterim(std::string_view& bytes) {
    const uint32_t interim = masked();
    Require(TakeBytes(bytes, sizeof(interim)) == BytesOf(interim), "its checksum does not match");
    Add(BytesOf(interim));
  }

 private:
  uint32_t state_ = ~0U;
};

// Gathers small pieces into large writes.
class ChunkedOutput {
 public:
  explicit ChunkedOutput(FileWriter& file) : file_(file) {}

  std::string& pending() {
    if (pending_.size() >= kChunkBytes) Flush();
    return pending_;
  }
  // Returns the bytes written so far.
  int64_t Flush() {
    file_.Append(pending_);
    written_ += static_cast<int64_t>(pending_.size());
    pending_.clear();
    return written_;
  }

 private:
  FileWriter& file_;
  std::string pending_;
  int64_t written_ = 0;
};

void WriteStrings(const Tensor& tensor, ChunkedOutput& output, Checksum& checksum) {
  for (const std::string& text : tensor.span<std::string>()) {
    AppendVarint(output.pending(), text.size());
    checksum.AddStringLength(text.size());
  }
  checksum.AppendInterim(output.pending());
  for (const std::string& text : tensor.span<std::string>()) {
    output.pending() += text;
    checksum.Add(text);
  }
}

void WriteVariants(const Tensor& tensor, ChunkedOutput& output, Checksum& checksum) {
  for (const Variant& value : tensor.span<Variant>()) {
    const std::string serialized = SerializeVariant(value);
    AppendVarint(output.pending(), serialized.size());
    checksum.Add(BytesOf(uint64_t{serialized.size()}));
    output.pending() += serialized;
    checksum.Add(serialized);
    checksum.AppendInterim(output.pending());
  }
}

// Another step may update a ref variable meanwhile, so the checksum is taken of a copy.
void WritePlain(const Tensor& tensor, ChunkedOutput& output, Checksum& checksum) {
  const std::string_view bytes = PlainBytes(tensor);
  for (size_t at = 0; at < bytes.size(); at += kChunkBytes) {
    checksum.Add(output.pending().assign(bytes.substr(at, kChunkBytes)));
  }
}

void ReadStrings(std::string_view bytes, Tensor& tensor, Checksum& checksum) {
  std::string_view lengths = bytes;
  for (int64_t i = 0; i < tensor.elements(); ++i) checksum.AddStringLength(TakeVarint(bytes));
  checksum.TakeInterim(bytes);
  checksum.Add(bytes);
  for (std::string& text : tensor.mutable_span<std::string>()) text = TakeBytes(bytes, TakeVarint(lengths));
}

void ReadVariants(std::string_view bytes, Tensor& tensor, Checksum& checksum) {
  for (Variant& value : tensor.mutable_span<Variant>()) {
    const std::string_view serialized = TakeBytes(bytes, TakeVarint(bytes));
    checksum.Add(BytesOf(uint64_t{serialized.size()}));
    checksum.Add(serialized);
    checksum.TakeInterim(bytes);
    value = ParseVariant(serialized);
  }
}

void ReadPlain(const FileReader& file, int64_t offset, Tensor& tensor, Checksum& checksum) {
  char* const out = static_cast<char*>(tensor.mutable_raw());
  for (size_t at = 0; at < tensor.byte_size(); at += kChunkBytes) {
    const size_t count = std::min(kChunkBytes, tensor.byte_size() - at);
    file.ReadAt(offset + at, count, out + at);
    checksum.Add({out + at, count});
  }
}

}  // namespace

StoredBytes AppendStoredTensor(const Tensor& tensor, FileWriter& file, int64_t offset) {
  Require(tensor.dtype() != DType::kResource, "a resource handle cannot be saved; save the value behind it");
  ChunkedOutput output(file);
  Checksum checksum;
  if (tensor.dtype() == DType::kString) {
    WriteStrings(tensor, output, checksum);
  } else if (tensor.dtype() == DType::kVariant) {
    WriteVariants(tensor, output, checksum);
  } else {
    WritePlain(tensor, output, checksum);
  }
  return {offset, output.Flush(), checksum.masked()};
}

Tensor ReadStoredTensor(DType dtype, const Shape& shape, const FileReader& file, const StoredBytes& place) {
  Require(place.offset <= file.size() && place.size <= file.size() - place.offset,
          "the file is truncated at ", file.size(), " bytes");
  // Every element takes at least a byte, so a damaged shape allocates nothing.
  const bool fits = shape.elements() <= place.size &&
                    (!IsPlain(dtype) || shape.elements() * PlainSize(dtype) == place.size);
  Require(fits && dtype != DType::kResource, place.size, " bytes cannot hold a ", dtype, shape);
  Tensor tensor(dtype, shape);
  Checksum actual;
  if (IsPlain(dtype)) {
    ReadPlain(file, place.offset, tensor, actual);
  } else {
    const Scratch<char> bytes(place.size);
    CheckRoomFor(static_cast<double>(place.size));
    file.ReadAt(place.offset, place.size, bytes.data());
    const auto decode = dtype == DType::kString ? ReadStrings : ReadVariants;
    decode({bytes.data(), static_cast<size_t>(place.size)}, tensor, actual);
  }
  Require(actual.masked() == place.checksum, "its checksum does not match");
  CheckBools(tensor);
  tensor.CountText();
  return tensor;
}

}  // namespace runnel
