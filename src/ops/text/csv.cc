#include <algorithm>

#include "base/memory_limit.h"
#include "base/parallel.h"
#include "formats/byte_order_mark.h"
#include "ops/text/csv_field.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Consumes a field in quotes, and returns what lies between them.
std::string_view TakeQuoted(std::string_view& text) {
  for (size_t end = 0;; ++end) {
    end = text.find('"', end + 1);
    Require(end != std::string_view::npos,
            "Quoted field has to end with quote followed by delim or end, and one has no closing quote");
    if (end + 1 < text.size() && text[end + 1] == '"') continue;
    const std::string_view field = text.substr(1, end - 1);
    text.remove_prefix(end + 1);
    return field;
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
    CheckCsvColumns(selected_, "select_cols");
    for (const char stop : {delimiter_, '\r', '\n', quotes_ ? '"' : delimiter_})
      ends_plain_text_[static_cast<uint8_t>(stop)] = true;
  }

  void Run(KernelContext& c) const override {
    const std::span<const std::string> records = c.input(0).span<std::string>();
    std::vector<CsvColumn> columns;
    std::vector<void*> outputs;
    size_t default_bytes = 0;
    for (int column = 0; column < c.num_outputs(); ++column) {
      columns.emplace_back(column, c.input(1 + column), missing_, true);
      outputs.push_back(c.Allocate(column, c.input(0).shape()).mutable_raw());
      default_bytes += TextBytes(c.input(1 + column));
    }
    // A long default may be copied for every record.
    if (!HasRoomFor(static_cast<double>(default_bytes) * static_cast<double>(records.size())))
      CheckRoomFor(CopiedDefaultBytes(c));
    constexpr double kFieldNs = 25;
    ParallelFor(std::ssize(records), kFieldNs * c.num_outputs(), [&](int64_t begin, int64_t end) {
      std::vector<Field> fields;
      std::string scratch;
      for (int64_t row = begin; row < end; ++row) {
        Split(records[row], row, columns.size(), fields);
        for (size_t column = 0; column < columns.size(); ++column) {
          const auto& [text, is_quoted] = fields[column];
          columns[column].Store(is_quoted ? UnescapeCsv(text, scratch) : text, outputs[column], row);
        }
      }
    });
  }

 private:
  struct Field {
    std::string_view text;
    bool is_quoted = false;
  };

  double CopiedDefaultBytes(const KernelContext& c) const {
    double bytes = 0;
    std::vector<Field> fields;
    for (int64_t row = 0; const std::string& record : c.input(0).span<std::string>()) {
      Split(record, row++, c.num_outputs(), fields);
      for (int column = 0; column < c.num_outputs(); ++column) {
        if (fields[column].text.empty() || fields[column].text == missing_)
          bytes += static_cast<double>(TextBytes(c.input(1 + column)));
      }
    }
    return bytes;
  }

  void Split(std::string_view text, int64_t row, size_t wanted, std::vector<Field>& fields) const {
    fields.clear();
    const bool ends_with_empty_field = text.ends_with(delimiter_);
    int64_t column = 0;
    size_t count = 0;
    const auto has_all = [&] { return !selected_.empty() && fields.size() == selected_.size(); };
    const auto add = [&](Field field) {
      if (!selected_.empty() && selected_[fields.size()] != column++) return;
      if (++count <= wanted) fields.push_back(field);
    };
    while (!has_all()) {
      while (text.starts_with('\r') || text.starts_with('\n')) text.remove_prefix(1);
      if (text.empty()) break;
      add(InContext([&] { return TakeField(text); }, "record ", row));
    }
    if (ends_with_empty_field && !has_all()) add({});
    Require(count == wanted, "Expect ", wanted, " fields but have ", count, " in record ", row);
  }

  // Consumes the delimiter too.
  Field TakeField(std::string_view& text) const {
    Field field{{}, quotes_ && text.starts_with('"')};
    if (field.is_quoted) {
      field.text = TakeQuoted(text);
      Require(text.empty() || text.starts_with(delimiter_),
              "Quote inside a string has to be escaped: it must be doubled");
    } else {
      size_t length = 0;
      while (length < text.size() && !ends_plain_text_[static_cast<uint8_t>(text[length])]) ++length;
      if (length < text.size() && text[length] != delimiter_) {
        const std::string_view mark = ExplainByteOrderMark(text);
        throw InvalidArgument("Unquoted fields cannot have quotes/CRLFs inside", mark.empty() ? "; " : ": ",
                              mark.empty() ? "quote them, and strip each record's own line end" : mark);
      }
      field.text = text.substr(0, length);
      text.remove_prefix(length);
    }
    if (!text.empty()) text.remove_prefix(1);
    return field;
  }

  char delimiter_;
  bool quotes_;
  bool ends_plain_text_[256] = {};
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
