#include "ops/state/dense_table.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <span>

#include "base/hash.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/state/handles.h"

namespace runnel {
namespace {

constexpr int64_t kNearSteps = 8;

// Strides of 1, 2, 3 and so on reach each of a power of two of buckets once.
int64_t BucketAt(uint64_t hash, int64_t step, int64_t buckets) {
  return (hash + static_cast<uint64_t>(step) * (step + 1) / 2) & (buckets - 1);
}

void CheckBucketCount(int64_t buckets) {
  Require(buckets >= 4 && std::has_single_bit(static_cast<uint64_t>(buckets)),
          "Number of buckets must be at least 4 and a power of 2, got: ", buckets);
}

uint64_t HashElement(const Tensor& keys, int64_t index) {
  if (keys.dtype() == DType::kString) return WireHash(keys.data<std::string>()[index]);
  return keys.dtype() == DType::kInt32 ? keys.data<int32_t>()[index] : keys.data<int64_t>()[index];
}

}  // namespace

DenseTable::DenseTable(Layout layout, Options options)
    : Table(std::move(layout)), options_(std::move(options)), key_width_(options_.empty_key.elements()) {
  const Tensor& empty = options_.empty_key;
  const Tensor& deleted = options_.deleted_key;
  Require(options_.max_load > 0 && options_.max_load < 1,
          "max_load_factor must be between 0 and 1, got: ", options_.max_load);
  Require(layout_.value_shape.rank() <= 1, "Empty value must be a scalar or a vector, got shape ",
          layout_.value_shape);
  Require(empty.rank() <= 1 && key_width_ > 0,
          "Empty key must be a scalar or a vector with elements, got shape ", empty.shape());
  if (deleted.has_value()) {
    Require(deleted.shape() == empty.shape(),
            "Empty and deleted keys must have same shape, got shapes: ", empty.shape(), " and ",
            deleted.shape());
    Require(!SameKey(empty, 0, deleted, 0), "Empty and deleted keys cannot be equal");
  }
  CheckBucketCount(options_.buckets);
  Rebuild(options_.buckets);
}

int64_t DenseTable::size() const {
  const std::shared_lock lock(mutex_);
  return size_;
}

Shape DenseTable::BatchShape(const Tensor& keys) const {
  CheckKeys(keys);
  const Shape& key_shape = options_.empty_key.shape();
  const int batch_rank = keys.rank() - key_shape.rank();
  Require(batch_rank >= 0 && keys.shape().Sub(batch_rank, keys.rank()) == key_shape, "Input key shape ",
          keys.shape(), " must end with the table's key shape ", key_shape);
  const int64_t count = keys.rank() == 0 ? 1 : keys.dim(0);
  Require(keys.elements() == Shape{count, key_width_}.elements(), "Expected key shape ",
          JoinShapes({count}, key_shape, 0), " got ", keys.shape());
  for (int64_t row = 0; row < count; ++row) {
    if (IsEntry(keys, row)) continue;
    throw InvalidArgument("Using the ",
                          SameKey(keys, row, options_.empty_key, 0) ? "empty_key" : "deleted_key",
                          " as a table key is not allowed; reserve a key that never occurs");
  }
  return keys.shape().Sub(0, batch_rank);
}

bool DenseTable::SameKey(const Tensor& a, int64_t in_a, const Tensor& b, int64_t in_b) const {
  if (key_width_ == 1 && a.dtype() == DType::kInt64)
    return a.data<int64_t>()[in_a] == b.data<int64_t>()[in_b];
  if (a.dtype() == DType::kString) {
    const std::string* first = a.data<std::string>() + in_a * key_width_;
    return std::equal(first, first + key_width_, b.data<std::string>() + in_b * key_width_);
  }
  const size_t size = key_width_ * PlainSize(a.dtype());
  return std::memcmp(static_cast<const char*>(a.raw()) + in_a * size,
                     static_cast<const char*>(b.raw()) + in_b * size, size) == 0;
}

bool DenseTable::IsEntry(const Tensor& keys, int64_t row) const {
  return !SameKey(keys, row, options_.empty_key, 0) &&
         !(options_.deleted_key.has_value() && SameKey(keys, row, options_.deleted_key, 0));
}

uint64_t DenseTable::Hash(const Tensor& keys, int64_t row) const {
  if (key_width_ == 1) return HashElement(keys, row);
  uint64_t hash = 0;
  for (int64_t i = 0; i < key_width_; ++i)
    hash = WireHashCombine(hash, HashElement(keys, row * key_width_ + i));
  return hash;
}

DenseTable::Place DenseTable::Probe(const Tensor& keys, int64_t row) const {
  const int64_t buckets = keys_.dim(0);
  const uint64_t hash = Hash(keys, row);
  Place vacancy;
  for (int64_t step = 0; step < kNearSteps; ++step) {
    const int64_t bucket = BucketAt(hash, step, buckets);
    if (SameKey(keys_, bucket, keys, row)) return {bucket, true};
    if (vacancy.bucket < 0 && !IsEntry(keys_, bucket)) vacancy.bucket = bucket;
    if (vacancy.bucket >= 0 && SameKey(keys_, bucket, options_.empty_key, 0)) return vacancy;
  }
  const auto far = far_buckets_.find(FarKey(keys, row));
  return far != far_buckets_.end() ? Place{far->second, true} : vacancy;
}

std::string DenseTable::FarKey(const Tensor& keys, int64_t row) const {
  if (keys.dtype() != DType::kString) {
    const size_t size = key_width_ * PlainSize(keys.dtype());
    return {static_cast<const char*>(keys.raw()) + row * size, size};
  }
  std::string key;
  for (const std::string& part : std::span(keys.data<std::string>() + row * key_width_, key_width_))
    key += Cat(part.size(), ":", part);
  return key;
}

// The load factor leaves one.
int64_t DenseTable::FarVacancy(uint64_t hash) {
  const int64_t buckets = keys_.dim(0);
  int64_t& step = taken_steps_.try_emplace(BucketAt(hash, 0, buckets), kNearSteps).first->second;
  while (IsEntry(keys_, BucketAt(hash, step, buckets))) ++step;
  return BucketAt(hash, step, buckets);
}

void DenseTable::Put(const Tensor& keys, const Tensor& values, int64_t row) {
  Place place = Probe(keys, row);
  if (place.bucket < 0) far_buckets_[FarKey(keys, row)] = place.bucket = FarVacancy(Hash(keys, row));
  CopyElements(keys, row * key_width_, keys_, place.bucket * key_width_, key_width_);
  CopyElements(values, row * width_, values_, place.bucket * width_, width_);
  if (!place.is_found) ++size_;
}

void DenseTable::Rebuild(int64_t buckets) {
  Tensor keys = ReadStrided({buckets, key_width_}, options_.empty_key, {0, {0, 1}});
  Tensor values = Tensor::Zeros(layout_.value_dtype, {buckets, width_});
  std::swap(keys, keys_);
  std::swap(values, values_);
  size_ = 0;
  far_buckets_.clear();
  taken_steps_.clear();
  for (int64_t row = 0; keys.has_value() && row < keys.dim(0); ++row) {
    if (IsEntry(keys, row)) Put(keys, values, row);
  }
}

void DenseTable::StopSharing() {
  for (Tensor* buckets : {&keys_, &values_}) {
    if (!buckets->IsExclusive()) *buckets = buckets->Clone();
  }
}

Tensor DenseTable::Find(const Tensor& keys, const Tensor& missing) const {
  const Shape batch = BatchShape(keys);
  Tensor found(layout_.value_dtype, JoinShapes(batch, layout_.value_shape, 0));
  const bool is_shared = CheckDefault(missing, found);
  const std::shared_lock lock(mutex_);
  for (int64_t row = 0; row < batch.elements(); ++row) {
    if (const Place place = Probe(keys, row); place.is_found) {
      CopyElements(values_, place.bucket * width_, found, row * width_, width_);
    } else {
      CopyElements(missing, is_shared ? 0 : row * width_, found, row * width_, width_);
    }
  }
  return found;
}

std::pair<Tensor, Tensor> DenseTable::Export() const {
  const std::shared_lock lock(mutex_);
  return {keys_, values_};
}

void DenseTable::Insert(const Tensor& keys, const Tensor& values) {
  const Shape batch = BatchShape(keys);
  CheckValues(values, JoinShapes(batch, layout_.value_shape, 0));
  const std::lock_guard lock(mutex_);
  int64_t buckets = keys_.dim(0);
  while (static_cast<float>(size_ + batch.elements()) > static_cast<float>(buckets) * options_.max_load) {
    buckets = Shape{buckets, 2}.elements();
  }
  if (buckets > keys_.dim(0)) Rebuild(buckets);
  StopSharing();
  for (int64_t row = 0; row < batch.elements(); ++row) Put(keys, values, row);
}

void DenseTable::Remove(const Tensor& keys) {
  Require(options_.deleted_key.has_value(), "this table has no deleted_key; use MutableDenseHashTableV2");
  const int64_t count = BatchShape(keys).elements();
  const std::lock_guard lock(mutex_);
  StopSharing();
  for (int64_t row = 0; row < count; ++row) {
    const Place place = Probe(keys, row);
    if (!place.is_found) continue;
    CopyElements(options_.deleted_key, 0, keys_, place.bucket * key_width_, key_width_);
    if (!far_buckets_.empty()) far_buckets_.erase(FarKey(keys, row));
    --size_;
  }
  taken_steps_.clear();
}

void DenseTable::Import(const Tensor& keys, const Tensor& values) {
  CheckKeys(keys);
  Require(keys.rank() == 2 && keys.dim(1) == key_width_, "the keys must be a matrix of ", key_width_,
          " columns, but have shape ", keys.shape(), "; import what a dense table exported");
  CheckBucketCount(keys.dim(0));
  CheckValues(values, {keys.dim(0), width_});
  const std::lock_guard lock(mutex_);
  Tensor own_values = Stable(values);
  keys_ = Stable(keys);
  values_ = std::move(own_values);
  size_ = 0;
  far_buckets_.clear();
  taken_steps_.clear();
  for (int64_t row = 0; row < keys_.dim(0); ++row) {
    if (!IsEntry(keys_, row)) continue;
    ++size_;
    if (!Probe(keys_, row).is_found) far_buckets_[FarKey(keys_, row)] = row;
  }
}

}  // namespace runnel
