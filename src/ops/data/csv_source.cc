// A dataset of the rows of CSV files, which follow RFC 4180.
#include <algorithm>

#include "base/log.h"
#include "formats/byte_order_mark.h"
#include "ops/arguments.h"
#include "ops/data/file_source.h"
#include "ops/text/csv_field.h"

namespace runnel::data {
namespace {

struct CsvRow {
  struct Field {
    std::string_view text;
    bool is_quoted;
  };

  std::vector<Field> fields;
  // With the line end.
  size_t length = 0;
  // The first that was found. The row still ends where it would have.
  std::string_view flaw;
};

class CsvFormat {
 public:
  explicit CsvFormat(const Dataset& dataset)
      : has_header_(dataset.Flag(3, "header")),
        quotes_(dataset.Flag(5, "use_quote_delim")),
        missing_(dataset.Text(6, "na_value")),
        selected_(WithRank(dataset.Argument(7), 1, "select_cols").ToInts()) {
    Require(dataset.Int(2, "buffer_size") > 0, "buffer_size should be positive");
    Require(dataset.Text(4, "field_delim").size() == 1, "field_delim should be only 1 char");
    delimiter_ = dataset.Text(4, "field_delim")[0];
    const auto first = dataset.recipe.inputs.begin() + 8;
    defaults_.assign(first, first + std::ssize(dataset.structure.types));
    for (const Tensor& fallback : defaults_) columns_.emplace_back(std::ssize(columns_), fallback, missing_);
    if (dataset.recipe.op.ends_with("V2"))
      excluded_ = WithRank(dataset.Argument(-1), 1, "exclude_cols").ToInts();
    Require(selected_.empty() || selected_.size() == columns_.size(), "select_cols should match output size");
    Require(selected_.empty() || excluded_.empty(), "Either select_cols or exclude_cols should be empty");
    CheckCsvColumns(selected_, "select_cols");
    CheckCsvColumns(excluded_, "exclude_cols");
  }

  bool Read(const FileSource::Place& place, Element& out, Status& flaw) const {
    if (place.file.offset() == 0) Begin(place);
    const CsvRow row = NextRow(place.file);
    if (row.length == 0) return false;
    flaw = Capture(
        [&] { InContext([&] { Store(row, out); }, "line ", place.lines + 1, " of '", place.name, "'"); });
    Pass(place, row);
    return true;
  }

 private:
  void Begin(const FileSource::Place& place) const {
    const std::string_view start = place.file.Peek(kUtf8Mark.size());
    const std::string_view mark = ExplainByteOrderMark(start);
    if (has_header_ && start == kUtf8Mark) {
      place.file.Skip(kUtf8Mark.size());
    } else if (!mark.empty()) {
      LogWarningOnce(Cat("'", place.name, "' is read byte for byte, as in TensorFlow, but ", mark));
    }
    if (!has_header_) return;
    const CsvRow header = NextRow(place.file);
    Require(header.length > 0 && header.flaw.empty(), "Can't read header of file '", place.name,
            "': ", header.length > 0 ? header.flaw : "it is empty");
    Pass(place, header);
  }

  static void Pass(const FileSource::Place& place, const CsvRow& row) {
    place.lines += std::max<int64_t>(std::ranges::count(place.file.Peek(row.length), '\n'), 1);
    place.file.Skip(row.length);
  }

  // Leaves the row in the file, where its fields point.
  CsvRow NextRow(RecordFile& file) const {
    for (uint64_t window = 1 << 12;; window *= 2) {
      const std::string_view text = file.Peek(window);
      CsvRow row = Split(text);
      if (row.length < text.size() || text.size() < window) return row;
    }
  }

  bool EndsField(char letter) const { return letter == delimiter_ || letter == '\n' || letter == '\r'; }

  CsvRow Split(std::string_view text) const {
    CsvRow row;
    row.fields.reserve(columns_.size());
    const auto complain = [&](std::string_view flaw) { row.flaw = row.flaw.empty() ? flaw : row.flaw; };
    size_t& at = row.length;
    for (bool has_more = !text.empty(); has_more;) {
      const size_t first = at;
      if (quotes_ && at < text.size() && text[at] == '"') {
        for (++at; (at = text.find('"', at)) != std::string_view::npos && ++at < text.size() &&
                   !EndsField(text[at]);
             ++at) {
          if (text[at] != '"') complain("Quote inside a string has to be escaped by another quote");
        }
        if (at == std::string_view::npos) {
          complain("Reached end of file without closing quoted field in record");
          at = text.size();
          break;
        }
        row.fields.push_back({text.substr(first + 1, at - first - 2), true});
      } else {
        for (; at < text.size() && !EndsField(text[at]); ++at) {
          if (quotes_ && text[at] == '"') complain("Unquoted fields cannot have quotes inside");
        }
        row.fields.push_back({text.substr(first, at - first), false});
      }
      has_more = at < text.size() && text[at] == delimiter_;
      at = std::min(at + (!has_more && text.substr(at).starts_with("\r\n") ? 2 : 1), text.size());
    }
    return row;
  }

  void Store(const CsvRow& row, Element& out) const {
    Require(row.flaw.empty(), row.flaw,
            row.fields.empty()                                 ? ""
            : ExplainByteOrderMark(row.fields[0].text).empty() ? ""
                                                               : ", as it begins with a byte-order mark");
    out.clear();
    out.reserve(columns_.size());
    std::string scratch;
    for (int64_t index = 0; index < std::ssize(row.fields); ++index) {
      if (selected_.empty() ? std::ranges::binary_search(excluded_, index)
                            : out.size() == selected_.size() || selected_[out.size()] != index)
        continue;
      const size_t column = out.size();
      Require(column < columns_.size(), "Expect ", columns_.size(), " fields but have more in record");
      const auto& [text, is_quoted] = row.fields[index];
      Tensor& value = out.emplace_back(defaults_[column].dtype(), Shape());
      columns_[column].Store(is_quoted ? UnescapeCsv(text, scratch) : text, value.mutable_raw(), 0);
      value.CountText();
    }
    Require(out.size() == columns_.size(), "Expect ", columns_.size(), " fields but have ", out.size(),
            " in record");
  }

  bool has_header_;
  bool quotes_;
  char delimiter_;
  std::string missing_;
  std::vector<int64_t> selected_;
  std::vector<int64_t> excluded_;
  std::vector<Tensor> defaults_;
  std::vector<CsvColumn> columns_;
};

Opener CsvRows(Dataset& dataset) {
  const auto source = FileSource::Of(dataset, 1);
  source->read = std::bind_front(&CsvFormat::Read, std::make_shared<const CsvFormat>(dataset));
  return Reading(source);
}

}  // namespace

void AddCsvSourceOps(OpRegistry& ops) {
  constexpr std::string_view kInputs =
      "(filenames: string, compression_type: string, buffer_size: int64, header: bool, field_delim: string, "
      "use_quote_delim: bool, na_value: string, select_cols: int64, record_defaults: output_types";
  AddDataset<CsvRows>(ops, Cat("CSVDataset", kInputs, ")"), {kTyped});
  AddDataset<CsvRows>(ops, Cat("CSVDatasetV2", kInputs, ", exclude_cols: int64)"), {kTyped});
}

}  // namespace runnel::data
