#include <absl/strings/ascii.h>

#include <algorithm>

#include "ops/text/encodings.h"
#include "ops/text/map_elements.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class ChangeCase : public Kernel {
 public:
  explicit ChangeCase(const KernelSetup& setup)
      : lower_(setup.op == "StringLower"), utf8_(setup.attrs.Choice("encoding", {"", "utf-8"}) == 1) {}

  void Run(KernelContext& c) const override {
    MapElements<std::string>(c, [&](const std::string& text) {
      if (utf8_) return ChangeUtf8Case(text, lower_ ? LetterCase::kLower : LetterCase::kUpper);
      return lower_ ? absl::AsciiStrToLower(text) : absl::AsciiStrToUpper(text);
    });
  }

 private:
  bool lower_;
  bool utf8_;
};

void StringStrip(KernelContext& c) {
  MapElements<std::string>(
      c, [](const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); });
}

class StringLength : public Kernel {
 public:
  explicit StringLength(const KernelSetup& setup)
      : utf8_(setup.attrs.Choice("unit", {"BYTE", "UTF8_CHAR"}) == 1) {}

  void Run(KernelContext& c) const override {
    const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
    MapElements<std::string>(c, [&](const std::string& text) {
      return static_cast<int32_t>(utf8_ ? std::count_if(text.begin(), text.end(), starts_character)
                                        : text.size());
    });
  }

 private:
  bool utf8_;
};

}  // namespace

void AddStringTransformOps(OpRegistry& ops) {
  ops.Add<ChangeCase>("StringLower(input: string) -> (output: string) where encoding: string = '' => {a}");
  ops.Add<ChangeCase>("StringUpper(input: string) -> (output: string) where encoding: string = '' => {a}");
  ops.Add("StringStrip(input: string) -> (output: string) => {a}", StringStrip);
  ops.Add<StringLength>("StringLength(input: string) -> (output: int32) where unit: string = 'BYTE' => {a}");
}

}  // namespace runnel
