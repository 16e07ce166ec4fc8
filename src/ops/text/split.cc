#include <absl/functional/function_ref.h>

#include <algorithm>

#include "base/memory_limit.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using TakeToken = absl::FunctionRef<void(std::string_view)>;

// Splits each string of input 0 at input 1, into the three tensors of a sparse matrix.
class SplitKernel : public Kernel {
 public:
  void Run(KernelContext& c) const final {
    const Tensor& input = c.input(0);
    Require(input.rank() == 1, "input must be a vector, not ", input.shape());
    Require(c.input(1).rank() == 0, "the separator must be a scalar, not ", c.input(1).shape());
    const std::string& separator = c.input(1).scalar<std::string>();
    // A token takes 48 bytes however short it is, so they are counted before any is kept.
    int64_t total = 0;
    size_t text_bytes = 0;
    for (const std::string& text : input.span<std::string>()) {
      Split(text, separator, [&](std::string_view token) {
        ++total;
        text_bytes += HeapBytesOfText(token.size());
      });
    }
    CheckRoomFor(static_cast<double>(total * (2 * sizeof(int64_t) + sizeof(std::string)) + text_bytes));
    int64_t* index = c.Allocate(0, {total, 2}).mutable_data<int64_t>();
    std::string* value = c.Allocate(1, {total}).mutable_data<std::string>();
    int64_t widest = 0;
    for (int64_t row = 0; row < input.elements(); ++row) {
      int64_t column = 0;
      Split(input.data<std::string>()[row], separator, [&](std::string_view token) {
        // Another step may have changed a ref variable's text.
        if (total-- == 0) throw Aborted("the input changed while it was split; run the step again");
        *index++ = row;
        *index++ = column++;
        *value++ = std::string(token);
      });
      widest = std::max(widest, column);
    }
    c.SetOutput(2, Tensor::Vector<int64_t>({input.elements(), widest}));
  }

 private:
  virtual void Split(std::string_view text, std::string_view separator, TakeToken take) const = 0;
};

// Any one byte of the separator splits. With none, every byte is a token.
class StringSplit : public SplitKernel {
 public:
  explicit StringSplit(const KernelSetup& setup) : skip_empty_(setup.attrs.Bool("skip_empty")) {}

 private:
  void Split(std::string_view text, std::string_view separator, TakeToken take) const override {
    if (separator.empty()) {
      for (size_t i = 0; i < text.size(); ++i) take(text.substr(i, 1));
      return;
    }
    for (size_t start = 0; !text.empty() && start <= text.size();) {
      const size_t end = std::min(text.find_first_of(separator, start), text.size());
      if (end > start || !skip_empty_) take(text.substr(start, end - start));
      start = end + 1;
    }
  }

  bool skip_empty_;
};

// As Python's bytes.split, except for the whitespace that is left when maxsplit is reached.
class StringSplitV2 : public SplitKernel {
 public:
  explicit StringSplitV2(const KernelSetup& setup) : max_splits_(setup.attrs.Int("maxsplit")) {}

 private:
  void Split(std::string_view text, std::string_view separator, TakeToken take) const override {
    constexpr std::string_view kWhitespace = " \t\n\v\f\r";
    if (max_splits_ == 0) return take(text);
    for (int64_t splits = 0;; ++splits) {
      const bool is_last = splits == max_splits_;
      if (separator.empty()) {
        text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
        // At the limit TensorFlow keeps the rest even when it is empty.
        if (text.empty() && !is_last) return;
      }
      const size_t end = separator.empty() ? text.find_first_of(kWhitespace) : text.find(separator);
      if (is_last || (end == std::string_view::npos && !separator.empty())) return take(text);
      take(text.substr(0, end));
      text.remove_prefix(std::min(end, text.size()) + separator.size());
    }
  }

  int64_t max_splits_;
};

}  // namespace

void AddStringSplitOps(OpRegistry& ops) {
  ops.Add<StringSplit>(
      "StringSplit(input: string, delimiter: string) -> (indices: int64, values: string, shape: int64) "
      "where skip_empty: bool = true => {? 2} {?} {2}");
  ops.Add<StringSplitV2>(
      "StringSplitV2(input: string, sep: string) -> (indices: int64, values: string, shape: int64) "
      "where maxsplit: int = -1 => {? 2} {?} {2}");
}

}  // namespace runnel
