#pragma once

#include <absl/container/flat_hash_map.h>

#include <shared_mutex>

#include "base/memory_limit.h"
#include "runtime/resources.h"

namespace runnel {

// A map from string or integer keys to tensors of one shape. Thread-safe.
class Table : public Resource {
 public:
  static constexpr std::string_view kKind = "table";

  struct Layout {
    DType key_dtype;
    DType value_dtype;
    Shape value_shape;
    // If not, it is filled once, by Import, and cannot be read before that.
    bool is_mutable;

    friend bool operator==(const Layout&, const Layout&) = default;
  };

  explicit Table(Layout layout);

  const Layout& layout() const { return layout_; }
  virtual int64_t size() const = 0;

  // `missing` is one value for all the keys that are not there, or one for each key.
  virtual Tensor Find(const Tensor& keys, const Tensor& missing) const = 0;
  virtual std::pair<Tensor, Tensor> Export() const = 0;

  virtual void Insert(const Tensor& keys, const Tensor& values) = 0;
  virtual void Remove(const Tensor& keys) = 0;
  // Replaces the contents. An immutable table accepts only the same contents again.
  virtual void Import(const Tensor& keys, const Tensor& values) = 0;

 protected:
  void CheckKeys(const Tensor& keys) const;
  void CheckValues(const Tensor& values, const Shape& expected) const;
  // Whether `missing` is one value for all of `found`.
  bool CheckDefault(const Tensor& missing, const Tensor& found) const;

  const Layout layout_;
  const int64_t width_;
  mutable std::shared_mutex mutex_;
};

// A table of scalar keys, which exports only its entries.
class LookupTable : public Table {
 public:
  explicit LookupTable(Layout layout);

  bool is_initialized() const;
  int64_t size() const override;
  Tensor Find(const Tensor& keys, const Tensor& missing) const override;
  std::pair<Tensor, Tensor> Export() const override;
  void Insert(const Tensor& keys, const Tensor& values) override;
  void Remove(const Tensor& keys) override;
  void Import(const Tensor& keys, const Tensor& values) override;

 private:
  // Each key's row of `values`.
  struct Contents {
    absl::flat_hash_map<std::string, int64_t> by_text;
    absl::flat_hash_map<int64_t, int64_t> by_number;
    MemoryCharge keys_charge;
    Tensor values;
    std::vector<int64_t> free_rows;

    int64_t size() const { return static_cast<int64_t>(by_text.size() + by_number.size()); }
  };

  void CheckEntries(const Tensor& keys, const Tensor& values) const;
  void CheckMutable() const;
  void Add(Contents& contents, const Tensor& keys, const Tensor& values) const;
  bool Holds(const Tensor& keys, const Tensor& values) const;

  bool is_initialized_;
  Contents contents_;
};

}  // namespace runnel
