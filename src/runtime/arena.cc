#include "runtime/arena.h"

#include <absl/container/btree_map.h>
#include <absl/hash/hash.h>

#include <mutex>
#include <optional>
#include <vector>

#include "base/allocator.h"
#include "runtime/offsets.h"

namespace runnel {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kMostSites = 4096;
constexpr int64_t kNever = INT64_MAX;

}  // namespace

// What one step took and when it gave it back. The step's tensors keep it, and its block, alive.
class Arena::Ledger {
 public:
  struct Entry {
    Key key;
    Lifetime lifetime;
    bool is_in_block;
  };

  class Loan {
   public:
    Loan(std::shared_ptr<Ledger> ledger, Key key, size_t bytes, const Site& site)
        : ledger_(std::move(ledger)) {
      const std::lock_guard lock(ledger_->mutex_);
      const bool fits = site.bytes == bytes && ledger_->IsFree(site);
      if (!fits) own_ = Tensor(DType::kUInt8, {static_cast<int64_t>(bytes)});
      data_ = fits ? ledger_->Occupy(site) : static_cast<char*>(own_.mutable_raw());
      index_ = ledger_->entries_.size();
      ledger_->entries_.push_back({key, {bytes, ledger_->clock_++, kNever, site.offset}, fits});
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      const std::lock_guard lock(ledger_->mutex_);
      Entry& entry = ledger_->entries_[index_];
      entry.lifetime.end = ledger_->clock_++;
      if (entry.is_in_block) ledger_->occupied_.erase(entry.lifetime.offset);
    }

    char* data() const { return data_; }

   private:
    std::shared_ptr<Ledger> ledger_;
    // A tensor, so that it can reuse the blocks of the tensors that were made without the arena.
    Tensor own_;
    char* data_;
    size_t index_;
  };

  explicit Ledger(size_t block_bytes) : block_bytes_(block_bytes) {}

  std::vector<Entry> entries() {
    const std::lock_guard lock(mutex_);
    return entries_;
  }

 private:
  bool IsFree(const Site& site) const {
    const auto after = occupied_.lower_bound(site.offset + site.bytes);
    return after == occupied_.begin() || std::prev(after)->second <= site.offset;
  }

  char* Occupy(const Site& site) {
    if (!block_) block_.emplace(block_bytes_);
    occupied_[site.offset] = site.offset + site.bytes;
    return block_->data() + site.offset;
  }

  const size_t block_bytes_;
  std::mutex mutex_;
  // Between steps it lies with the allocator, so idle plans hold no memory.
  std::optional<Scratch<char>> block_;
  absl::btree_map<size_t, size_t> occupied_;  // From first byte to end.
  std::vector<Entry> entries_;
  int64_t clock_ = 0;
};

Arena::Arena() = default;
Arena::~Arena() = default;

Tensor Arena::Allocate(Key key, DType dtype, const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 40;
  if (shape.elements() > kMostElements || (sites_.size() == kMostSites && !sites_.contains(key))) {
    return {dtype, shape};
  }
  Site& site = sites_[key];
  site.is_unfit |= std::exchange(site.last_step, step_) == step_;
  if (ledger_ == nullptr) ledger_ = std::make_shared<Ledger>(planned_bytes_);
  if (site.is_unfit) return {dtype, shape};
  auto loan = std::make_shared<Ledger::Loan>(ledger_, key, shape.elements() * PlainSize(dtype), site);
  char* const data = loan->data();
  return Tensor::Adopt(dtype, shape, data, std::move(loan));
}

void Arena::Review() {
  ++step_;
  std::vector<Key> keys;
  std::vector<Lifetime> lifetimes;
  size_t pattern = 0;
  for (const Ledger::Entry& entry : std::exchange(ledger_, nullptr)->entries()) {
    Site& site = sites_[entry.key];
    site.is_unfit |= entry.lifetime.end == kNever;
    if (site.is_unfit) continue;
    keys.push_back(entry.key);
    lifetimes.push_back(entry.lifetime);
    pattern += absl::Hash<std::pair<Key, size_t>>()({entry.key, entry.lifetime.bytes});
  }
  // Shapes that change in every step are never planned for.
  const bool is_steady = std::exchange(last_pattern_, pattern) == pattern;
  if (!is_steady || pattern == planned_pattern_) return;
  // The blocks that served until now would lie idle.
  if (planned_bytes_ == 0) ReleaseCachedBlocks();
  planned_pattern_ = pattern;
  planned_bytes_ = AssignOffsets(lifetimes, kAlignment);
  for (auto& [key, site] : sites_) site.bytes = 0;
  for (size_t index = 0; index < keys.size(); ++index) {
    Site& site = sites_[keys[index]];
    site.offset = lifetimes[index].offset;
    site.bytes = lifetimes[index].bytes;
  }
}

}  // namespace runnel
