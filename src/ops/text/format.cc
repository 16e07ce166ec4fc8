#include <absl/strings/escaping.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "base/fixed_locale.h"
#include "base/memory_limit.h"
#include "kernels/cast.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// With few digits if those read back as the same number, and else with all.
template <class T>
std::string FormatReal(T value) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  if (std::isnan(value)) return "nan";
  const FixedLocale for_printf;
  char text[32];
  std::snprintf(text, sizeof(text), "%.*g", kIsFloat ? 6 : 15, value);
  if (static_cast<T>(std::strtod(text, nullptr)) != value) {
    std::snprintf(text, sizeof(text), "%.*g", kIsFloat ? 9 : 17, value);
  }
  return text;
}

std::string FormatElement(const Tensor& x, int64_t i) {
  const Tensor element = x.View(i, {});
  switch (WidenedDType(x.dtype())) {
    case DType::kString:
      return Cat("\"", absl::Utf8SafeCEscape(element.scalar<std::string>()), "\"");
    case DType::kFloat:
      return FormatReal(WidenFloat16(element).scalar<float>());
    case DType::kDouble:
      return FormatReal(element.scalar<double>());
    case DType::kBool:
      return element.scalar<bool>() ? "1" : "0";
    default:
      return FormatElements(element, 1);
  }
}

// Shows `ends` items at each end of every axis.
void AppendAxis(const Tensor& x, int axis, int64_t first, int64_t ends, std::string& text) {
  if (axis == x.rank()) return AppendWithinLimit(text, ends > 0 ? FormatElement(x, first) : "...");
  const int inner = x.rank() - 1 - axis;
  const std::string gap = inner == 0 ? " " : std::string(inner, '\n') + std::string(axis + 1, ' ');
  const int64_t count = x.dim(axis);
  text += '[';
  for (int64_t i = 0; i < count; ++i) {
    if (i == ends && count - ends > ends) {
      text += gap + "...";
      i = count - ends - 1;
      continue;
    }
    if (i > 0) AppendWithinLimit(text, gap);
    AppendAxis(x, axis + 1, first * count + i, ends, text);
  }
  text += ']';
}

class StringFormat : public Kernel {
 public:
  explicit StringFormat(const KernelSetup& setup) : ends_(setup.attrs.Int("summarize")) {
    const std::string& placeholder = setup.attrs.String("placeholder");
    Require(!placeholder.empty(), "the placeholder must not be empty");
    std::string_view rest = setup.attrs.String("template");
    for (size_t at = 0; (at = rest.find(placeholder)) != rest.npos;
         rest.remove_prefix(at + placeholder.size())) {
      pieces_.emplace_back(rest.substr(0, at));
    }
    Require(pieces_.size() == setup.input_types.size(),
            "num placeholders in template and num inputs must match: ", pieces_.size(), " vs. ",
            setup.input_types.size());
    pieces_.emplace_back(rest);
  }

  void Run(KernelContext& c) const override {
    std::string text = pieces_[0];
    for (int i = 0; i < c.num_inputs(); ++i) {
      const Tensor& x = c.input(i);
      AppendAxis(x, 0, 0, ends_ < 0 ? x.elements() : std::min(ends_, x.elements()), text);
      text += pieces_[i + 1];
    }
    c.SetOutput(0, Tensor::Scalar(std::move(text)));
  }

 private:
  int64_t ends_;
  std::vector<std::string> pieces_;
};

}  // namespace

void AddFormatOps(OpRegistry& ops) {
  ops.Add<StringFormat>(
      "StringFormat(inputs: T) -> (output: string) where T: list(type), template: string = '%s', "
      "placeholder: string = '%s', summarize: int = 3 => {}");
}

}  // namespace runnel
