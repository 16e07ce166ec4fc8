#include <algorithm>

#include "base/memory_limit.h"
#include "formats/byte_order_mark.h"
#include "ops/text/parse_number.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// Consumes a field in quotes, within which two quotes stand for one.
std::string TakeQuoted(std::string_view& text) {
  std::string field;
  while (true) {
    const size_t end = text.find('"', 1);
    Require(end != std::string_view::npos,
            "Quoted field has to end with quote, and one has no closing quote");
    field += text.substr(1, end - 1);
    text.remove_prefix(end + 1);
    if (!text.starts_with('"')) return field;
    field += '"';
  }
}

class DecodeCsv : public Kernel {
 public:
  explicit DecodeCsv(const KernelSetup& setup)
      : quotes_(setup.attrs.Bool("use_quote_delim")),
        missing_(setup.attrs.String("na_value")),
        selected_(setup.attrs.Ints("select_cols")) {
    const std::string& delimiter = setup.attrs.String("field_delim");
    Require(delimiter.size() == 1, "field_delim must be one byte, not '", delimiter, "'");
    delimiter_ = delimiter[0];
    Require(selected_.empty() || selected_.size() == setup.output_types.size(),
            "select_cols must have one entry for each output");
    Require(
        (selected_.empty() || selected_[0] >= 0) &&
            std::adjacent_find(selected_.begin(), selected_.end(), std::greater_equal()) == selected_.end(),
        "select_cols must rise and not be negative");
  }

  void Run(KernelContext& c) const override {
    for (int column = 0; column < c.num_outputs(); ++column) {
      const Tensor& fallback = c.input(1 + column);
      Require(fallback.rank() <= 1 && fallback.elements() <= 1, "the default of field ", column,
              " must have one value or none, not shape ", fallback.shape());
      c.Allocate(column, c.input(0).shape());
    }
    const std::span<const std::string> records = c.input(0).span<std::string>();
    MemoryCharge text;
    for (size_t row = 0; row < records.size(); ++row) {
      InContext([&] { Store(c, row, Split(records[row], c.num_outputs()), text); }, "record ", row);
    }
  }

 private:
  std::vector<std::string> Split(std::string_view text, size_t wanted) const {
    std::vector<std::string> fields;
    const bool ends_with_empty_field = text.ends_with(delimiter_);
    int64_t column = 0;
    size_t count = 0;
    const auto has_all = [&] { return !selected_.empty() && fields.size() == selected_.size(); };
    const auto add = [&](std::string field) {
      if (!selected_.empty() && selected_[fields.size()] != column++) return;
      if (++count <= wanted) fields.push_back(std::move(field));
    };
    while (!has_all()) {
      text.remove_prefix(std::min(text.find_first_not_of("\r\n"), text.size()));
      if (text.empty()) break;
      add(TakeField(text));
    }
    if (ends_with_empty_field && !has_all()) add("");
    Require(count == wanted, "Expect ", wanted, " fields but have ", count);
    return fields;
  }

  // Consumes the delimiter too.
  std::string TakeField(std::string_view& text) const {
    std::string field;
    if (quotes_ && text.starts_with('"')) {
      field = TakeQuoted(text);
      Require(text.empty() || text.starts_with(delimiter_),
              "Quote inside a string has to be escaped: it must be doubled");
    } else {
      field = text.substr(0, text.find(delimiter_));
      text.remove_prefix(field.size());
      if (field.find_first_of(quotes_ ? "\r\n\"" : "\r\n") != std::string::npos) {
        const std::string_view mark = ExplainByteOrderMark(field);
        throw InvalidArgument("Unquoted fields cannot have quotes/CRLFs inside", mark.empty() ? "; " : ": ",
                              mark.empty() ? "quote them, and strip each record's own line end" : mark);
      }
    }
    if (!text.empty()) text.remove_prefix(1);
    return field;
  }

  void Store(KernelContext& c, size_t row, std::vector<std::string> fields, MemoryCharge& text) const {
    for (int column = 0; column < c.num_outputs(); ++column) {
      std::string& field = fields[column];
      Dispatch<Types<float, double, int32_t, int64_t, std::string>>(c.output_dtype(column), [&]<class T>() {
        T& value = c.output(column).mutable_data<T>()[row];
        if (field.empty() || field == missing_) {
          Require(c.input(1 + column).elements() == 1, "Field ", column,
                  " is required but missing; give it a default");
          value = c.input(1 + column).scalar<T>();
        } else if constexpr (std::is_same_v<T, std::string>) {
          value = std::move(field);
        } else {
          value = ParseNumber<T>(field);
        }
        if constexpr (std::is_same_v<T, std::string>) text.AddText(value.capacity());
      });
    }
  }

  char delimiter_;
  bool quotes_;
  std::string missing_;
  std::vector<int64_t> selected_;
};

}  // namespace

void AddCsvOps(OpRegistry& ops) {
  ops.Add<DecodeCsv>(
      "DecodeCSV(records: string, record_defaults: OUT_TYPE) -> (output: OUT_TYPE) "
      "where OUT_TYPE: list(type), field_delim: string = ',', use_quote_delim: bool = true, "
      "na_value: string = '', select_cols: list(int) = [] => {a}");
}

}  // namespace runnel
