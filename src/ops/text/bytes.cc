#include <absl/strings/escaping.h>

#include <algorithm>

#include "formats/compression.h"
#include "ops/arguments.h"
#include "ops/text/map_elements.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// DecodePaddedRaw gives the length of a row. Without one, all strings must be as long as the first.
class DecodeRaw : public Kernel {
 public:
  explicit DecodeRaw(const KernelSetup& setup)
      : dtype_(setup.attrs.Type("out_type")), big_endian_(!setup.attrs.Bool("little_endian")) {
    Require(IsPlain(dtype_), "bytes cannot be decoded as ", dtype_);
  }

  void Run(KernelContext& c) const override {
    const std::span<const std::string> rows = c.input(0).span<std::string>();
    const bool padded = c.num_inputs() == 2;
    const int64_t length = padded         ? ReadScalarIndex(c.input(1), "fixed_length")
                           : rows.empty() ? 0
                                          : std::ssize(rows[0]);
    Require(!padded || length > 0, "fixed_length must be positive, not ", length);
    const auto size = static_cast<int64_t>(PlainSize(dtype_));
    Require(length % size == 0, "Input to DecodeRaw has length ", length, " that is not a multiple of ", size,
            ", the size of ", dtype_);
    for (const std::string& row : rows) {
      Require(padded || row.size() == length,
              "DecodeRaw requires input strings to all be the same size, but element ", &row - rows.data(),
              " has size ", length, " != ", row.size(), "; make them equally long, or give a fixed_length");
    }
    Shape shape = c.input(0).shape();
    shape.Append(length / size);
    char* const first = static_cast<char*>(c.Allocate(0, shape).mutable_raw());
    char* last = first;
    for (const std::string& row : rows) {
      std::fill(last + row.copy(last, length), last + length, 0);
      last += length;
    }
    if (dtype_ == DType::kBool) std::transform(first, last, first, [](char byte) { return byte != 0; });
    const int64_t word = dtype_ == DType::kComplex64 || dtype_ == DType::kComplex128 ? size / 2 : size;
    for (char* at = first; big_endian_ && at != last; at += word) std::reverse(at, at + word);
  }

 private:
  DType dtype_;
  bool big_endian_;
};

class EncodeBase64 : public Kernel {
 public:
  explicit EncodeBase64(const KernelSetup& setup) : pad_(setup.attrs.Bool("pad")) {}

  void Run(KernelContext& c) const override {
    MapElements<std::string>(c, [&](const std::string& bytes) {
      std::string text = absl::WebSafeBase64Escape(bytes);
      if (pad_) text.resize((text.size() + 3) / 4 * 4, '=');
      return text;
    });
  }

 private:
  bool pad_;
};

void DecodeBase64(KernelContext& c) {
  MapElements<std::string>(c, [](const std::string& text) {
    std::string bytes;
    // Abseil would skip white space.
    Require(
        text.find_first_of(" \t\n\v\f\r") == std::string::npos && absl::WebSafeBase64Unescape(text, &bytes),
        "Invalid character found in base64, or a length of 1 modulo 4; web-safe base64 has '-' for '+' and "
        "'_' "
        "for '/'");
    return bytes;
  });
}

class DecodeCompressed : public Kernel {
 public:
  explicit DecodeCompressed(const KernelSetup& setup)
      : type_(setup.attrs.Choice("compression_type", {"", "ZLIB", "GZIP"})) {}

  void Run(KernelContext& c) const override {
    if (type_ == 0) return void(c.SetOutput(0, c.TakeInput(0)));
    MapElements<std::string>(c, [&](const std::string& bytes) { return Inflate(bytes, type_ == 2); });
  }

 private:
  int type_;
};

}  // namespace

void AddByteOps(OpRegistry& ops) {
  ops.Add<DecodeCompressed>(
      "DecodeCompressed(bytes: string) -> (output: string) where compression_type: string = '' => {a}");
  ops.Add<DecodeRaw>(
      "DecodeRaw(bytes: string) -> (output: out_type) where out_type: type, little_endian: bool = true "
      "=> {a ?}");
  ops.Add<DecodeRaw>(
      "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> (output: out_type) where out_type: type, "
      "little_endian: bool = true => {a ?}");
  ops.Add<EncodeBase64>("EncodeBase64(input: string) -> (output: string) where pad: bool = false => {a}");
  ops.Add("DecodeBase64(input: string) -> (output: string) => {a}", DecodeBase64);
}

}  // namespace runnel
