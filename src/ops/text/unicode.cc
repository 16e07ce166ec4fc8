#include <algorithm>

#include "base/memory_limit.h"
#include "ops/sparse/entries.h"
#include "ops/text/encodings.h"
#include "ops/text/map_elements.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class UnicodeKernel : public Kernel {
 public:
  explicit UnicodeKernel(const KernelSetup& setup)
      : on_error_(OnError(setup.attrs.Choice("errors", {"strict", "replace", "ignore"}))),
        replacement_(static_cast<int32_t>(setup.attrs.Int("replacement_char"))),
        refuses_controls_(setup.op == "UnicodeTranscode") {
    Require(IsScalarValue(setup.attrs.Int("replacement_char")),
            "replacement_char out of unicode codepoint range");
    if (setup.op != "UnicodeEncode") {
      input_encoding_ = setup.attrs.String("input_encoding");
      least_point_ = setup.attrs.Bool("replace_control_characters") ? ' ' : 0;
    }
    if (!setup.op.starts_with("UnicodeDecode")) {
      output_encoding_ =
          OutputEncoding(setup.attrs.Choice("output_encoding", {"UTF-8", "UTF-16-BE", "UTF-32-BE"}));
    }
  }

 protected:
  // Applies `errors`, and says whether a character is left.
  bool Mend(int32_t& point) const {
    if (point >= least_point_) return true;
    Require(
        on_error_ != OnError::kStrict || (point != kMalformed && !refuses_controls_),
        "Invalid formatting on input string, or an invalid code point; set errors to 'replace' or 'ignore'");
    point = replacement_;
    return !ignores_errors();
  }

  bool ignores_errors() const { return on_error_ == OnError::kIgnore; }

  std::string input_encoding_;
  OutputEncoding output_encoding_ = OutputEncoding::kUtf8;

 private:
  enum class OnError : uint8_t { kStrict, kReplace, kIgnore };

  OnError on_error_;
  int32_t replacement_;
  // TensorFlow's decoding ops replace control characters even when they are strict.
  bool refuses_controls_;
  int32_t least_point_ = 0;
};

class UnicodeDecode : public UnicodeKernel {
 public:
  using UnicodeKernel::UnicodeKernel;

  void Run(KernelContext& c) const override {
    TextDecoder decoder(input_encoding_);
    CountedVector<int64_t> splits{0}, offsets;
    CountedVector<int32_t> points;
    for (const std::string& text : c.input(0).span<std::string>()) {
      decoder.Decode(text, [&](int32_t point, int64_t offset) {
        if (!Mend(point)) return;
        points.push_back(point);
        if (c.num_outputs() > 2) offsets.push_back(offset);
      });
      splits.push_back(std::ssize(points));
    }
    SetIndexVector(c, 0, splits);
    std::ranges::copy(points, c.Allocate(1, {std::ssize(points)}).mutable_data<int32_t>());
    if (c.num_outputs() > 2) SetIndexVector(c, 2, offsets);
  }
};

class UnicodeTranscode : public UnicodeKernel {
 public:
  using UnicodeKernel::UnicodeKernel;

  void Run(KernelContext& c) const override {
    TextDecoder decoder(input_encoding_);
    MapElements<std::string>(c, [&](const std::string& text) {
      std::string result;
      decoder.Decode(text, [&](int32_t point, int64_t /*offset*/) {
        if (Mend(point)) AppendCharacter(result, point, output_encoding_);
      });
      return result;
    });
  }
};

class UnicodeEncode : public UnicodeKernel {
 public:
  using UnicodeKernel::UnicodeKernel;

  void Run(KernelContext& c) const override {
    const std::span<const int32_t> points = WithRank(c.input(0), 1, "input_values").span<int32_t>();
    const Dims splits = ReadSplits(c.input(1), std::ssize(points));
    MemoryCharge charge;
    for (int64_t row = 0;
         std::string & text : c.Allocate(0, {std::ssize(splits) - 1}).mutable_span<std::string>()) {
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i) {
        int32_t point = IsEncodable(points[i]) ? points[i] : kMalformed;
        if (Mend(point)) AppendCharacter(text, point, output_encoding_);
      }
      charge.AddText(text.capacity());
      ++row;
    }
  }

 private:
  // TensorFlow lets Unicode's noncharacters through only when it ignores errors.
  bool IsEncodable(int32_t point) const {
    const bool is_noncharacter = (point & 0xfffe) == 0xfffe || (point >= 0xfdd0 && point <= 0xfdef);
    return IsScalarValue(point) && (!is_noncharacter || ignores_errors());
  }
};

}  // namespace

#define RUNNEL_ON_ERROR "errors: string = 'replace', replacement_char: int = 65533"
#define RUNNEL_DECODING \
  " where input_encoding: string, replace_control_characters: bool = false, " RUNNEL_ON_ERROR

void AddUnicodeOps(OpRegistry& ops) {
  ops.Add<UnicodeDecode>(
      "UnicodeDecode(input: string) -> (row_splits: Tsplits, char_values: int32)" RUNNEL_DECODING
      ", Tsplits: type = int64 => {?}");
  ops.Add<UnicodeDecode>(
      "UnicodeDecodeWithOffsets(input: string) "
      "-> (row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64)" RUNNEL_DECODING
      ", Tsplits: type = int64 => {?}");
  ops.Add<UnicodeTranscode>("UnicodeTranscode(input: string) -> (output: string)" RUNNEL_DECODING
                            ", output_encoding: string => {a}");
  ops.Add<UnicodeEncode>(
      "UnicodeEncode(input_values: int32, input_splits: Tsplits) -> (output: string) "
      "where output_encoding: string, Tsplits: type = int64, " RUNNEL_ON_ERROR " => {?}");
}

}  // namespace runnel
