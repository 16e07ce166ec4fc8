#include "ops/text/csv_field.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "ops/text/parse_number.h"
#include "tensor/dispatch.h"

namespace runnel {

void CheckCsvColumns(std::span<const int64_t> columns, std::string_view name) {
  Require(std::ranges::adjacent_find(columns, std::greater_equal()) == columns.end(), name,
          " should be strictly increasing indices");
  Require(columns.empty() || columns[0] >= 0, name, " should be non-negative indices");
}

CsvColumn::CsvColumn(int number, const Tensor& fallback, std::string_view missing, bool numbers_records)
    : number_(number), numbers_records_(numbers_records), fallback_(&fallback), missing_(missing) {
  Require(fallback.rank() <= 1, "Each record default should be at most rank 1, but that of field ", number,
          " has shape ", fallback.shape());
  Require(fallback.elements() <= 1, "There should only be 1 default per field but field ", number, " has ",
          fallback.elements());
  Dispatch<Types<float, double, int32_t, int64_t, std::string>>(fallback.dtype(),
                                                                [&]<class T>() { store_ = StoreAs<T>; });
}

template <class T>
void CsvColumn::StoreAs(const CsvColumn& column, std::string_view field, void* values, int64_t row) {
  constexpr size_t kLongestQuote = 100;
  T& value = static_cast<T*>(values)[row];
  if (field.empty() || field == column.missing_) {
    if (column.fallback_->elements() != 1)
      throw InvalidArgument("Field ", column.number_, " is required but missing in ",
                            column.numbers_records_ ? Cat("record ", row) : "record", "! Give it a default");
    value = *column.fallback_->data<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = field;
  } else {
    const auto parse = [&] { return ParseNumber<T>(field); };
    value = column.numbers_records_
                ? InContext(parse, "Field ", column.number_, " in record ", row, " is not a valid ",
                            kDTypeOf<T>, ": ", field.substr(0, kLongestQuote))
                : InContext(parse, "Field ", column.number_, " in record is not a valid ", kDTypeOf<T>);
  }
}

std::string_view UnescapeCsv(std::string_view quoted, std::string& scratch) {
  if (quoted.find('"') == std::string_view::npos) return quoted;
  return scratch = absl::StrReplaceAll(ToAbsl(quoted), {{"\"\"", "\""}});
}

}  // namespace runnel
