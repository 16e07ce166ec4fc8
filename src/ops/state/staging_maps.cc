// A staging area whose tuples have keys, and may be put and taken a few components at a time.
#include <algorithm>
#include <map>

#include "ops/arguments.h"
#include "ops/state/staging.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Always in the order of its keys, which suits the ops that promise no order too.
struct StagingMap : BoundedArea {
  static constexpr std::string_view kKind = "staging map";
  static constexpr std::string_view kTypeName = "N10tensorflow12_GLOBAL__N_110StagingMapE";

  // A component has no value before it is put and after it is taken.
  using Tuples = std::map<int64_t, std::vector<Tensor>>;

  size_t width = 0;
  Tuples incomplete;
  Tuples complete;
};

int64_t KeyOf(const KernelContext& c) {
  Require(c.input(0).elements() > 0, "key must not be empty");
  Require(c.input(0).elements() == 1,
          "key must be an int64 scalar, got tensor with shape: ", c.input(0).shape());
  return c.input(0).scalar<int64_t>();
}

Dims Components(const Tensor& indices, const StagingMap& map, int values) {
  Dims parts = ReadIndices(indices);
  Require(!parts.empty(), "Indices are empty");
  Require(std::adjacent_find(parts.begin(), parts.end(), std::greater_equal()) == parts.end(),
          "Indices are not strictly ordered");
  Require(parts.front() >= 0 && parts.back() < static_cast<int64_t>(map.width), "an index of ", parts,
          " is out of bounds for tuples of ", map.width);
  Require(std::ssize(parts) == values, "there are ", parts.size(), " indices for ", values, " values");
  return parts;
}

bool Put(KernelContext& c, StagingMap& map) {
  const int64_t key = KeyOf(c);
  const Dims parts = Components(c.input(1), map, c.num_inputs() - 2);
  int64_t bytes = 0;
  for (int index = 2; index < c.num_inputs(); ++index) bytes += StagedBytes(c.input(index));
  const bool is_whole = parts.size() == map.width;
  if (!map.HasRoomFor(bytes) || (is_whole && !map.HasRoomAfter(std::ssize(map.complete)))) return false;

  const auto begun = is_whole ? map.incomplete.end() : map.incomplete.find(key);
  std::vector<Tensor> tuple = begun != map.incomplete.end() ? begun->second : std::vector<Tensor>(map.width);
  for (int index = 0; index < std::ssize(parts); ++index) {
    Require(!tuple[parts[index]].has_value(), "component ", parts[index], " of key ", key,
            " was already initialized; put each once");
    tuple[parts[index]] = Stable(c.input(index + 2));
  }
  map.bytes += bytes;
  if (!std::all_of(tuple.begin(), tuple.end(), std::mem_fn(&Tensor::has_value))) {
    map.incomplete[key] = std::move(tuple);
    return true;
  }
  if (begun != map.incomplete.end()) map.incomplete.erase(begun);
  // As in TensorFlow, the first tuple of a key stays.
  if (map.complete.try_emplace(key, tuple).second) return true;
  for (const Tensor& value : tuple) map.bytes -= StagedBytes(value);
  return true;
}

// With no key among the inputs, it takes the first one, which becomes output 0.
template <bool kRemoves>
bool Get(KernelContext& c, StagingMap& map) {
  const int first_output = c.num_inputs() == 1 ? 1 : 0;
  const auto found = first_output == 1 ? map.complete.begin() : map.complete.find(KeyOf(c));
  const Dims parts = Components(c.input(c.num_inputs() - 1), map, c.num_outputs() - first_output);
  if (found == map.complete.end()) return false;
  auto& [key, tuple] = *found;
  if (first_output == 1) c.SetOutput(0, Tensor::Scalar(key));
  for (int index = 0; index < std::ssize(parts); ++index) {
    Require(tuple[parts[index]].has_value(), "Tensor at index '", parts[index], "' for key '", key,
            "' has already been removed.");
    SetStagedOutput(c, first_output + index, tuple[parts[index]]);
  }
  if (!kRemoves) return true;
  for (const int64_t part : parts) map.bytes -= StagedBytes(std::exchange(tuple[part], {}));
  if (std::none_of(tuple.begin(), tuple.end(), std::mem_fn(&Tensor::has_value))) map.complete.erase(found);
  return true;
}

template <StagingMap::Tuples StagingMap::*kTuples>
bool Size(KernelContext& c, StagingMap& map) {
  c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>((map.*kTuples).size())));
  return true;
}

bool Clear(KernelContext& /*c*/, StagingMap& map) {
  map.incomplete.clear();
  map.complete.clear();
  map.bytes = 0;
  return true;
}

template <bool (*kAttempt)(KernelContext&, StagingMap&)>
void AddBoth(OpRegistry& ops, std::string_view head, std::string_view shapes,
             std::string_view more_attrs = "") {
  for (const char* kind : {"Map", "OrderedMap"}) {
    ops.Add<StagingOp<StagingMap, kAttempt>>(StagingSignature(Cat(kind, head), more_attrs).append(shapes));
  }
}

}  // namespace

void AddStagingMapOps(OpRegistry& ops) {
  AddBoth<Put>(ops, "Stage(key: int64, indices: int32, values: fake_dtypes) -> ()", "",
               "fake_dtypes: list(type), ");
  AddBoth<Get<false>>(ops, "Peek(key: int64, indices: int32) -> (values: dtypes)", " => {...}");
  AddBoth<Get<true>>(ops, "Unstage(key: int64, indices: int32) -> (values: dtypes)", " => {...}");
  AddBoth<Get<true>>(ops, "UnstageNoKey(indices: int32) -> (key: int64, values: dtypes)", " => {} {...}");
  AddBoth<Size<&StagingMap::complete>>(ops, "Size() -> (size: int32)", " => {}");
  AddBoth<Size<&StagingMap::incomplete>>(ops, "IncompleteSize() -> (size: int32)", " => {}");
  AddBoth<Clear>(ops, "Clear() -> ()", "");
}

}  // namespace runnel
