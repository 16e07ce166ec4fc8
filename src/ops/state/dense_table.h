#pragma once

#include <absl/container/flat_hash_map.h>

#include "ops/state/lookup_table.h"

namespace runnel {

// A table of scalar or vector keys in open addressing. Checkpoints hold its buckets as they are, so it
// hashes and probes as TensorFlow does. Integers are their own hashes, so keys with a stride pile up in a
// few long chains. An index of the entries that lie far along a chain keeps those as quick as others.
class DenseTable : public Table {
 public:
  struct Options {
    Tensor empty_key;
    // The oldest op has none, and so its table cannot remove keys.
    Tensor deleted_key;
    int64_t buckets;
    float max_load;
  };

  DenseTable(Layout layout, Options options);

  int64_t size() const override;
  Tensor Find(const Tensor& keys, const Tensor& missing) const override;
  std::pair<Tensor, Tensor> Export() const override;
  void Insert(const Tensor& keys, const Tensor& values) override;
  void Remove(const Tensor& keys) override;
  void Import(const Tensor& keys, const Tensor& values) override;

 private:
  struct Place {
    // Where the key is, or else the first near bucket that could take it, or else -1.
    int64_t bucket = -1;
    bool is_found = false;
  };

  // Checks `keys` and returns their shape without the axis of a vector key.
  Shape BatchShape(const Tensor& keys) const;
  bool SameKey(const Tensor& a, int64_t in_a, const Tensor& b, int64_t in_b) const;
  bool IsEntry(const Tensor& keys, int64_t row) const;
  uint64_t Hash(const Tensor& keys, int64_t row) const;
  Place Probe(const Tensor& keys, int64_t row) const;
  std::string FarKey(const Tensor& keys, int64_t row) const;
  int64_t FarVacancy(uint64_t hash);
  void Put(const Tensor& keys, const Tensor& values, int64_t row);
  void Rebuild(int64_t buckets);
  void StopSharing();

  const Options options_;
  const int64_t key_width_;
  // One row for each bucket.
  Tensor keys_;
  Tensor values_;
  int64_t size_ = 0;
  absl::flat_hash_map<std::string, int64_t> far_buckets_;
  // By a long chain's first bucket: how many steps of it are known to be taken.
  absl::flat_hash_map<int64_t, int64_t> taken_steps_;
};

}  // namespace runnel
