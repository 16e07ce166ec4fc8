#include "ops/state/lookup_table.h"

#include <algorithm>
#include <mutex>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// Calls visit(map, key, position) for each key, with the map that suits its dtype.
template <class Contents, class Visit>
void ForEachKey(Contents& contents, const Tensor& keys, const Visit& visit) {
  int64_t position = 0;
  if (keys.dtype() == DType::kString) {
    for (const std::string& key : keys.span<std::string>()) visit(contents.by_text, key, position++);
  } else {
    for (const int64_t key : ReadIndices(keys)) visit(contents.by_number, key, position++);
  }
}

// A hash table is about half full.
size_t EntryBytes(int64_t key) { return 2 * (sizeof(key) + sizeof(int64_t)); }
size_t EntryBytes(const std::string& key) {
  return 2 * (sizeof(std::string) + sizeof(int64_t)) + HeapBytesOfText(key.size());
}

bool SameElement(const Tensor& a, int64_t in_a, const Tensor& b, int64_t in_b) {
  if (a.dtype() == DType::kString) return a.data<std::string>()[in_a] == b.data<std::string>()[in_b];
  const size_t size = ElementSize(a.dtype());
  return std::memcmp(static_cast<const char*>(a.raw()) + in_a * size,
                     static_cast<const char*>(b.raw()) + in_b * size, size) == 0;
}

}  // namespace

Table::Table(Layout layout) : layout_(std::move(layout)), width_(layout_.value_shape.elements()) {
  const DType key = layout_.key_dtype;
  if ((key != DType::kString && key != DType::kInt32 && key != DType::kInt64) ||
      (!layout_.is_mutable && !IsPlain(layout_.value_dtype) && layout_.value_dtype != DType::kString)) {
    throw Unimplemented(
        "a table from ", key, " to ", layout_.value_dtype,
        " is not supported; use string, int32 or int64 keys and numbers or strings as values");
  }
}

void Table::CheckKeys(const Tensor& keys) const {
  Require(keys.dtype() == layout_.key_dtype, "Key must be type ", layout_.key_dtype, " but got ",
          keys.dtype());
}

void Table::CheckValues(const Tensor& values, const Shape& expected) const {
  Require(values.dtype() == layout_.value_dtype, "Value must be type ", layout_.value_dtype, " but got ",
          values.dtype());
  Require(values.shape() == expected, "Expected shape ", expected, " for value, got ", values.shape());
}

bool Table::CheckDefault(const Tensor& missing, const Tensor& found) const {
  const bool is_shared = missing.shape() == layout_.value_shape;
  Require(missing.dtype() == found.dtype(), "Value must be type ", found.dtype(), " but got ",
          missing.dtype());
  Require(is_shared || missing.shape() == found.shape(), "Expected shape ", layout_.value_shape, " or ",
          found.shape(), " for default value, got ", missing.shape());
  return is_shared;
}

LookupTable::LookupTable(Layout layout) : Table(std::move(layout)), is_initialized_(layout_.is_mutable) {
  contents_.values = Tensor(layout_.value_dtype, {0, width_});
}

int64_t LookupTable::size() const {
  const std::shared_lock lock(mutex_);
  return contents_.size();
}

bool LookupTable::is_initialized() const {
  const std::shared_lock lock(mutex_);
  return is_initialized_;
}

void LookupTable::CheckEntries(const Tensor& keys, const Tensor& values) const {
  CheckKeys(keys);
  CheckValues(values, JoinShapes(keys.shape(), layout_.value_shape, 0));
}

void LookupTable::CheckMutable() const {
  if (!layout_.is_mutable) throw Unimplemented("this table cannot be changed; use a MutableHashTable");
}

Tensor LookupTable::Find(const Tensor& keys, const Tensor& missing) const {
  CheckKeys(keys);
  Tensor found(layout_.value_dtype, JoinShapes(keys.shape(), layout_.value_shape, 0));
  const bool is_shared = CheckDefault(missing, found);
  const std::shared_lock lock(mutex_);
  if (!is_initialized_) throw FailedPrecondition("Table not initialized; run its initializer first");
  ForEachKey(contents_, keys, [&](const auto& map, const auto& key, int64_t position) {
    if (const auto entry = map.find(key); entry != map.end()) {
      CopyElements(contents_.values, entry->second * width_, found, position * width_, width_);
    } else {
      CopyElements(missing, is_shared ? 0 : position * width_, found, position * width_, width_);
    }
  });
  return found;
}

std::pair<Tensor, Tensor> LookupTable::Export() const {
  const std::shared_lock lock(mutex_);
  if (!is_initialized_) throw Aborted("the table is not initialized; run its initializer first");
  Tensor keys(layout_.key_dtype, {contents_.size()});
  Dims rows;
  MemoryCharge text;
  for (const auto& [key, row] : contents_.by_text) {
    text.AddText(key.size());
    keys.mutable_data<std::string>()[rows.size()] = key;
    rows.push_back(row);
  }
  for (const auto& entry : contents_.by_number) {
    Dispatch<IndexTypes>(
        keys.dtype(), [&]<class T>() { keys.mutable_data<T>()[rows.size()] = static_cast<T>(entry.first); });
    rows.push_back(entry.second);
  }
  Tensor values(layout_.value_dtype, JoinShapes(keys.shape(), layout_.value_shape, 0));
  GatherRows(contents_.values, 1, contents_.values.dim(0), width_, rows, values);
  return {keys, values};
}

void LookupTable::Add(Contents& contents, const Tensor& keys, const Tensor& values) const {
  const int64_t needed = contents.size() + keys.elements();
  if (needed > contents.values.dim(0)) {
    Tensor larger(layout_.value_dtype, {std::max(needed, 2 * contents.values.dim(0)), width_});
    CopyElements(contents.values, 0, larger, 0, contents.values.elements());
    contents.values = std::move(larger);
  }
  ForEachKey(contents, keys, [&](auto& map, const auto& key, int64_t position) {
    const bool reuses_row = !contents.free_rows.empty();
    const auto [entry, is_new] =
        map.try_emplace(key, reuses_row ? contents.free_rows.back() : contents.size());
    if (!is_new && !layout_.is_mutable && !SameElement(contents.values, entry->second, values, position)) {
      throw FailedPrecondition("HashTable has different value for same key '", key, "'; give each key once");
    }
    try {
      CopyElements(values, position * width_, contents.values, entry->second * width_, width_);
      if (is_new) contents.keys_charge.Add(EntryBytes(key));
    } catch (...) {
      if (is_new) map.erase(entry);
      throw;
    }
    if (is_new && reuses_row) contents.free_rows.pop_back();
  });
}

void LookupTable::Insert(const Tensor& keys, const Tensor& values) {
  CheckMutable();
  CheckEntries(keys, values);
  const std::lock_guard lock(mutex_);
  Add(contents_, keys, values);
}

void LookupTable::Remove(const Tensor& keys) {
  CheckMutable();
  CheckKeys(keys);
  const std::lock_guard lock(mutex_);
  ForEachKey(contents_, keys, [&](auto& map, const auto& key, int64_t /*position*/) {
    const auto entry = map.extract(key);
    if (!entry) return;
    contents_.free_rows.push_back(entry.mapped());
    contents_.keys_charge.Remove(EntryBytes(key));
  });
}

bool LookupTable::Holds(const Tensor& keys, const Tensor& values) const {
  bool holds = true;
  ForEachKey(contents_, keys, [&](const auto& map, const auto& key, int64_t position) {
    const auto entry = map.find(key);
    holds &= entry != map.end() && SameElement(contents_.values, entry->second, values, position);
  });
  return holds;
}

void LookupTable::Import(const Tensor& keys, const Tensor& values) {
  CheckEntries(keys, values);
  Contents fresh;
  fresh.values = Tensor(layout_.value_dtype, {0, width_});
  Add(fresh, keys, values);
  const std::lock_guard lock(mutex_);
  if (!layout_.is_mutable && is_initialized_ && (fresh.size() != contents_.size() || !Holds(keys, values))) {
    throw FailedPrecondition(
        "Table was already initialized with different data; give it another shared_name");
  }
  contents_ = std::move(fresh);
  is_initialized_ = true;
}

}  // namespace runnel
