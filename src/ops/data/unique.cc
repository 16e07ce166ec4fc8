// A dataset that leaves out the elements that it has yielded before.
#include <unordered_set>

#include "base/memory_limit.h"
#include "formats/tensor_bytes.h"
#include "ops/data/dataset.h"

namespace runnel::data {
namespace {

class UniqueIterator : public Iterator {
 public:
  explicit UniqueIterator(const DatasetPtr& input) : input_(input->Open()) {}

  void Transfer(State& state) override {
    Tensor seen = Tensor::Vector(std::vector(seen_.begin(), seen_.end()));
    state.Of("unique").Keep(seen).Input(input_);
    if (!state.is_restoring()) return;
    for (const std::string& key : seen.span<std::string>()) Remember(key);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    Pull pull = Pull::kElement;
    while ((pull = input_->Next(pump, out)) == Pull::kElement && !Remember(KeyOf(out.at(0)))) {
    }
    return pull;
  }

  // The first byte keeps the two forms apart.
  static std::string KeyOf(const Tensor& value) {
    if (value.rank() > 0) return "t" + SerializeTensor(value);
    return Cat("s", value.dtype() == DType::kString ? value.scalar<std::string>() : PlainBytes(value));
  }

  // Returns whether it is new.
  bool Remember(const std::string& key) {
    constexpr size_t kEntryBytes = 64;
    if (seen_.contains(key)) return false;
    charge_.Add(kEntryBytes + key.size());
    seen_.insert(key);
    return true;
  }

  IteratorPtr input_;
  std::unordered_set<std::string> seen_;
  MemoryCharge charge_;
};

Opener Unique(Dataset& dataset) {
  const std::vector<DType>& types = dataset.Input()->structure.types;
  Require(
      types.size() == 1 &&
          (types[0] == DType::kInt32 || types[0] == DType::kInt64 || types[0] == DType::kString),
      "UniqueDataset only supports inputs with a single `tf.int32`, `tf.int64`, or `tf.string` component");
  return Opens<UniqueIterator>(dataset.Input());
}

}  // namespace

void AddUniqueDatasetOp(OpRegistry& ops) {
  AddDataset<Unique>(ops, "UniqueDataset(input_dataset: variant)", {kTyped, kNamed});
}

}  // namespace runnel::data
