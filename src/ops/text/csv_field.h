#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tensor/tensor.h"

namespace runnel {

// What tf.io.decode_csv and CsvDataset share. They split records by rules of their own.

// Throws unless the columns rise and are not negative.
void CheckCsvColumns(std::span<const int64_t> columns, std::string_view name);

// How the fields of one column become values.
class CsvColumn {
 public:
  // `fallback` has one value, or none if the field is required. It and `missing` must outlive the column.
  // With `numbers_records`, errors give the row as the number of the record.
  CsvColumn(int number, const Tensor& fallback, std::string_view missing, bool numbers_records = false);

  // Sets element `row` of `values`, which are of the fallback's dtype.
  void Store(std::string_view field, void* values, int64_t row) const { store_(*this, field, values, row); }

 private:
  template <class T>
  static void StoreAs(const CsvColumn& column, std::string_view field, void* values, int64_t row);

  int number_;
  bool numbers_records_;
  const Tensor* fallback_;
  std::string_view missing_;
  void (*store_)(const CsvColumn&, std::string_view, void*, int64_t);
};

// The text between a field's quotes, in which two quotes stand for one. It may lie in `scratch`.
std::string_view UnescapeCsv(std::string_view quoted, std::string& scratch);

}  // namespace runnel
