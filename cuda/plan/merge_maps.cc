#include <algorithm>
#include <set>
#include <utility>

#include "cuda/plan/passes.h"

namespace runnel::cuda {
namespace {

// It keeps compiling quick, and a kernel's pointers within CUDA's 4 KB of arguments.
constexpr size_t kLongestCode = 400;
// Up to this many points a launch costs more than the work, so even unrelated maps gain by merging.
constexpr int64_t kMostPointsToShare = 1 << 15;

// Sizes into which the axes of both maps split. The smaller map's points stand for the outer axes.
std::optional<Dims> CommonSizes(const Map& a, const Map& b) {
  std::set<int64_t> counts;
  for (const Map* map : {&a, &b}) {
    int64_t count = 1;
    for (const int64_t size : map->sizes) counts.insert(count *= size);
  }
  counts.erase(1);
  Dims sizes;
  for (int64_t outer = 1; const int64_t count : counts) {
    if (count % outer != 0) return std::nullopt;
    sizes.push_back(count / std::exchange(outer, count));
  }
  return sizes;
}

View Refined(View view, const Dims& sizes) {
  view.sizes.push_back(ProductOf(sizes) / view.elements());
  view.strides.push_back(0);
  return *view.Reshaped(sizes);
}

// `second` takes what `first` stores straight from its registers, and so must load it at the same points.
std::optional<Map> Merged(const Net& net, const Map& first, const Map& second) {
  const std::optional<Dims> sizes = CommonSizes(first, second);
  if (!sizes || first.code.size() + second.code.size() > kLongestCode) return std::nullopt;
  Map merged{*sizes, std::max(first.row_length, second.row_length), first.code};
  for (const Map* map : {&first, &second}) {
    if (map->Reduces() && (map->elements() != merged.elements() || map->row_length != merged.row_length))
      return std::nullopt;
  }
  std::vector<Instruction> stores;
  for (Instruction& instruction : merged.code) {
    if (HasView(instruction.op)) instruction.view = Refined(instruction.view, *sizes);
    if (instruction.op == Op::kStore) stores.push_back(instruction);
  }
  std::vector<int> numbers;
  for (Instruction instruction : second.code) {
    for (int& operand : instruction.operands) operand = numbers[operand];
    if (HasView(instruction.op)) instruction.view = Refined(instruction.view, *sizes);
    const auto shares_buffer = [&](const Instruction& store) {
      return store.view.buffer == instruction.view.buffer;
    };
    if (IsRead(instruction.op) && std::ranges::any_of(stores, shares_buffer)) {
      const auto store = std::ranges::find(stores, instruction.view, &Instruction::view);
      if (instruction.op == Op::kGather || store == stores.end()) return std::nullopt;
      if (net.TypeOf(store->view) != Type::kHalf) {
        numbers.push_back(store->operands[0]);
        continue;
      }
      instruction = {Op::kRoundToHalf, Type::kFloat, store->operands};
    }
    numbers.push_back(static_cast<int>(merged.code.size()));
    merged.code.push_back(std::move(instruction));
  }
  return merged;
}

// Takes the steps in order. One that has been merged into another leaves an empty map behind.
class Merger {
 public:
  explicit Merger(Net& net)
      : net_(net),
        is_fixed_(FindFixedBuffers(net)),
        writers_(net.buffers.size()),
        is_read_(net.steps.size()) {}

  void Run() {
    for (int index = 0; index < std::ssize(net_.steps); ++index) {
      const int place = MapAt(index) != nullptr ? Settle(index) : index;
      for (const int source : SourcesOf(place)) is_read_[source] = true;
      for (const int buffer : WritesOf(net_.steps[place].work)) writers_[buffer].insert(place);
      if (place == index) last_ = index;
    }
  }

 private:
  // What runs once stays apart from what runs in each step.
  const Map* MapAt(int index) const {
    const auto* map = std::get_if<Map>(&net_.steps[index].work);
    const auto changes = [&](int buffer) { return !is_fixed_[buffer]; };
    return map != nullptr && std::ranges::any_of(WritesOf(net_.steps[index].work), changes) ? map : nullptr;
  }

  // The latest first.
  std::set<int, std::greater<>> SourcesOf(int index) const {
    std::set<int, std::greater<>> sources;
    for (const int buffer : ReadsOf(net_.steps[index].work))
      sources.insert(writers_[buffer].begin(), writers_[buffer].end());
    return sources;
  }

  bool Merge(int first, int second, int place) {
    if (MapAt(first) == nullptr) return false;
    std::optional<Map> merged = Merged(net_, *MapAt(first), *MapAt(second));
    if (!merged) return false;
    for (const int buffer : WritesOf(net_.steps[first].work)) writers_[buffer].erase(first);
    std::string name = std::move(net_.steps[second].name);
    net_.steps[first] = net_.steps[second] = Step();
    net_.steps[place] = {std::move(name), "Fused", std::move(*merged)};
    return true;
  }

  // A source that nothing has read yet can move down to the map. The map can move up to its latest source.
  int Settle(int index) {
    const auto pull_down = [&](int source) { return !is_read_[source] && Merge(source, index, index); };
    while (std::ranges::any_of(SourcesOf(index), pull_down)) continue;
    if (const auto sources = SourcesOf(index);
        !sources.empty() && Merge(*sources.begin(), index, *sources.begin()))
      return *sources.begin();
    const auto is_small = [&](int step) {
      return MapAt(step) != nullptr && MapAt(step)->elements() <= kMostPointsToShare;
    };
    return last_ >= 0 && is_small(last_) && is_small(index) && Merge(last_, index, last_) ? last_ : index;
  }

  Net& net_;
  const std::vector<bool> is_fixed_;
  std::vector<std::set<int>> writers_;
  std::vector<bool> is_read_;
  int last_ = -1;
};

}  // namespace

void MergeMaps(Net& net) {
  Merger(net).Run();
  Prune(net);
}

}  // namespace runnel::cuda
