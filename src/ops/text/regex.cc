#include <re2/re2.h>

#include <algorithm>

#include "base/memory_limit.h"
#include "ops/text/map_elements.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

std::shared_ptr<const RE2> Compile(const std::string& pattern) {
  auto compiled = std::make_shared<const RE2>(pattern, RE2::Quiet);
  Require(compiled->ok(), "Invalid pattern '", pattern, "': ", compiled->error(), "; use RE2's syntax");
  return compiled;
}

// The Static ops have as attributes what the others have as inputs.
class RegexKernel : public Kernel {
 protected:
  explicit RegexKernel(const KernelSetup& setup)
      : fixed_(setup.input_types.size() == 1 ? Compile(setup.attrs.String("pattern")) : nullptr) {}

  bool is_static() const { return fixed_ != nullptr; }
  std::shared_ptr<const RE2> Pattern(const KernelContext& c) const {
    return is_static() ? fixed_ : Compile(ScalarInput(c, 1));
  }
  static const std::string& ScalarInput(const KernelContext& c, int index) {
    Require(c.input(index).rank() == 0, index == 1 ? "Pattern" : "Rewrite", " must be scalar, not ",
            c.input(index).shape());
    return c.input(index).scalar<std::string>();
  }

 private:
  std::shared_ptr<const RE2> fixed_;
};

class FullMatch : public RegexKernel {
 public:
  explicit FullMatch(const KernelSetup& setup) : RegexKernel(setup) {}

  void Run(KernelContext& c) const override {
    const auto pattern = Pattern(c);
    MapElements<std::string>(c, [&](const std::string& text) { return RE2::FullMatch(text, *pattern); });
  }
};

// A bound on the length of `text` once its first `most` matches are rewritten. It searches only if a rough
// bound would not fit in memory.
double RewrittenLength(const std::string& text, const RE2& pattern, const std::string& rewrite, size_t most) {
  // A reference to a group stands for no more than the whole match.
  const auto references = static_cast<double>(std::ranges::count(rewrite, '\\'));
  const auto each = static_cast<double>(rewrite.size());
  auto length = static_cast<double>(text.size());
  if (const double rough = (length + 1) * (1 + each + references); HasRoomFor(rough)) return rough;
  re2::StringPiece match;
  for (size_t at = 0;
       most-- > 0 && at <= text.size() && pattern.Match(text, at, text.size(), RE2::UNANCHORED, &match, 1);) {
    length += each + (references - 1) * static_cast<double>(match.size());
    at = match.data() - text.data() + std::max<size_t>(match.size(), 1);
  }
  return length;
}

class Replace : public RegexKernel {
 public:
  explicit Replace(const KernelSetup& setup)
      : RegexKernel(setup),
        rewrite_(is_static() ? setup.attrs.String("rewrite") : ""),
        global_(setup.attrs.Bool("replace_global")) {}

  void Run(KernelContext& c) const override {
    const auto pattern = Pattern(c);
    const std::string& rewrite = is_static() ? rewrite_ : ScalarInput(c, 2);
    MapElements<std::string>(c, [&](std::string text) {
      CheckRoomFor(RewrittenLength(text, *pattern, rewrite, global_ ? SIZE_MAX : 1));
      if (global_) {
        RE2::GlobalReplace(&text, *pattern, rewrite);
      } else {
        RE2::Replace(&text, *pattern, rewrite);
      }
      return text;
    });
  }

 private:
  std::string rewrite_;
  bool global_;
};

}  // namespace

void AddRegexOps(OpRegistry& ops) {
  ops.Add<FullMatch>("RegexFullMatch(input: string, pattern: string) -> (output: bool) => {a}");
  ops.Add<FullMatch>("StaticRegexFullMatch(input: string) -> (output: bool) where pattern: string => {a}");
  ops.Add<Replace>(
      "RegexReplace(input: string, pattern: string, rewrite: string) -> (output: string) "
      "where replace_global: bool = true => {a}");
  ops.Add<Replace>(
      "StaticRegexReplace(input: string) -> (output: string) where pattern: string, rewrite: string, "
      "replace_global: bool = true => {a}");
}

}  // namespace runnel
