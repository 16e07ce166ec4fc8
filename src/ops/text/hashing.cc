#include "base/hash.h"
#include "formats/tensor_bytes.h"
#include "ops/arguments.h"
#include "ops/text/hashes.h"
#include "ops/text/map_elements.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class HashBucket : public Kernel {
 public:
  explicit HashBucket(const KernelSetup& setup)
      : buckets_(setup.attrs.Int("num_buckets")), hash_(setup.op.ends_with("Fast") ? Fingerprint : WireHash) {
    Require(buckets_ > 0, "num_buckets must be at least 1, not ", buckets_);
    if (!setup.op.ends_with("Strong")) return;
    key_ = setup.attrs.Ints("key");
    Require(key_.size() == 2, "Key must have 2 elements, but it is ", key_);
  }

  void Run(KernelContext& c) const override {
    MapElements<std::string>(c, [&](const std::string& text) {
      const uint64_t hash = key_.empty() ? hash_(text) : KeyedHash(key_[0], key_[1], text);
      return static_cast<int64_t>(hash % static_cast<uint64_t>(buckets_));
    });
  }

 private:
  int64_t buckets_;
  uint64_t (*hash_)(std::string_view);
  std::vector<int64_t> key_;
};

// A row of several strings is taken as the row of their fingerprints.
void FingerprintRows(KernelContext& c) {
  const std::string& method = WithRank(c.input(1), 0, "`method`").scalar<std::string>();
  Require(method == "farmhash64", "Unsupported method '", method, "'; use 'farmhash64'");
  Tensor data = WithRankAtLeast(c.input(0), 1, "`data`");
  const int64_t rows = data.dim(0);
  if (data.dtype() == DType::kString) {
    Tensor prints(DType::kUInt64, data.shape());
    uint64_t* next = prints.mutable_data<uint64_t>();
    for (const std::string& text : data.span<std::string>()) *next++ = Fingerprint(text);
    if (data.elements() == rows) return void(c.SetOutput(0, prints.Bitcast(DType::kUInt8, {rows, 8})));
    data = prints;
  }
  Require(IsPlain(data.dtype()), "Data type not supported: ", data.dtype());
  uint8_t* out = c.Allocate(0, {rows, 8}).mutable_data<uint8_t>();
  for (int64_t row = 0; row < rows; ++row) {
    const size_t length = data.byte_size() / rows;
    const uint64_t print = Fingerprint(PlainBytes(data).substr(row * length, length));
    std::memcpy(out + 8 * row, &print, 8);
  }
}

}  // namespace

void AddHashOps(OpRegistry& ops) {
  ops.Add<HashBucket>(
      "StringToHashBucket(string_tensor: string) -> (output: int64) where num_buckets: int => {a}");
  ops.Add<HashBucket>(
      "StringToHashBucketFast(input: string) -> (output: int64) where num_buckets: int => {a}");
  ops.Add<HashBucket>(
      "StringToHashBucketStrong(input: string) -> (output: int64) where num_buckets: int, key: list(int) "
      "=> {a}");
  ops.Add("Fingerprint(data: T, method: string) -> (fingerprint: uint8) where T: type => {a[0] ?}",
          FingerprintRows);
}

}  // namespace runnel
