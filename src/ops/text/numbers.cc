#include <cstdio>

#include "base/fixed_locale.h"
#include "ops/text/map_elements.h"
#include "ops/text/parse_number.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

class AsString : public Kernel {
 public:
  explicit AsString(const KernelSetup& setup) {
    const Attrs& attrs = setup.attrs;
    const DType dtype = attrs.Type("T");
    const int64_t width = attrs.Int("width");
    const int64_t precision = attrs.Int("precision");
    const std::string& fill = attrs.String("fill");
    const bool scientific = attrs.Bool("scientific");
    const bool shortest = attrs.Bool("shortest");
    const char conversion = Dispatch<Supported>(dtype, []<class T>() {
      if constexpr (std::is_same_v<T, std::string>) return 's';
      return !std::is_integral_v<T> ? 'f' : std::is_signed_v<T> ? 'd' : 'u';
    });
    Require(conversion == 'f' || (!scientific && !shortest),
            "scientific and shortest format not supported for datatype ", dtype);
    Require(conversion == 'f' || precision < 0, "precision not supported for datatype ", dtype);
    Require(!(scientific && shortest), "Cannot select both scientific and shortest notation");
    Require(fill.empty() ||
                (fill.size() == 1 && std::string_view(" +-0#").find(fill[0]) != std::string_view::npos),
            "Fill string must be one or fewer characters: one of ' ', '+', '-', '0' and '#', not '", fill,
            "'");
    Require(width <= kMaxDigits && precision <= kMaxDigits, "width and precision must be at most ",
            kMaxDigits);
    width_ = std::max<int64_t>(width, 0);
    pads_right_ = fill == "-";
    format_ = Cat("%", fill, width > 0 ? Cat(width) : "", precision >= 0 ? Cat(".", precision) : "",
                  conversion == 'f' ? "" : "ll",
                  std::string(1, scientific ? 'e'
                                 : shortest ? 'g'
                                            : conversion));
  }

  void Run(KernelContext& c) const override {
    const FixedLocale for_printf;
    Dispatch<Supported>(c.input(0).dtype(),
                        [&]<class T>() { MapElements<T>(c, [&](const T& value) { return Format(value); }); });
  }

 private:
  using Supported = Join<NumericTypes, Types<bool, std::string>>;
  static constexpr int64_t kMaxDigits = 1 << 12;

  template <class T>
  std::string Format(const T& value) const {
    if constexpr (std::is_same_v<T, bool>) {
      return value ? "true" : "false";
    } else if constexpr (std::is_same_v<T, std::string>) {
      const std::string padding(width_ - std::min(width_, value.size()), ' ');
      return pads_right_ ? value + padding : padding + value;
    } else if constexpr (kIsComplex<T>) {
      return Cat("(", Print<double>(value.real()), ",", Print<double>(value.imag()), ")");
    } else if constexpr (std::is_integral_v<T>) {
      return Print<std::conditional_t<std::is_signed_v<T>, long long, unsigned long long>>(value);
    } else {
      return Print<double>(value);
    }
  }

  template <class Number>
  std::string Print(Number value) const {
    char text[2 * kMaxDigits];  // A double has up to 309 digits before its point.
    return {text, static_cast<size_t>(std::snprintf(text, sizeof(text), format_.c_str(), value))};
  }

  std::string format_;
  size_t width_;
  bool pads_right_;
};

void StringToNumber(KernelContext& c) {
  Dispatch<Types<float, double, int32_t, int64_t, uint32_t, uint64_t>>(c.output_dtype(0), [&]<class T>() {
    MapElements<std::string>(c, [](std::string_view text) {
      constexpr size_t kLongestQuote = 100;
      return InContext(
          [&] { return ParseNumber<T>(text); },
          "StringToNumberOp could not correctly convert string: ", text.substr(0, kLongestQuote));
    });
  });
}

}  // namespace

void AddNumberTextOps(OpRegistry& ops) {
  ops.Add<AsString>(
      "AsString(input: T) -> (output: string) where T: type, precision: int = -1, scientific: bool = false, "
      "shortest: bool = false, width: int = -1, fill: string = '' => {a}");
  ops.Add("StringToNumber(string_tensor: string) -> (output: out_type) where out_type: type = float => {a}",
          StringToNumber);
}

}  // namespace runnel
