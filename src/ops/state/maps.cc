// The TensorMap ops. Like a list, a map is a value.
#include <map>

#include "formats/tensor_bytes.h"
#include "ops/math/add.h"
#include "ops/state/containers.h"
#include "ops/state/handles.h"
#include "ops/state/sequences.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct TensorMap : VariantValue {
  static constexpr std::string_view kTypeName = "tensorflow::TensorMap";

  struct Entry {
    Tensor key;
    Tensor value;
  };

  // Keys and values take turns.
  static Variant Decode(const EncodedVariant& encoded) {
    Require(encoded.tensors.size() % 2 == 0, "a map must have a value for each key");
    auto map = std::make_shared<TensorMap>();
    for (size_t i = 0; i < encoded.tensors.size(); i += 2) {
      map->entries[SerializeTensor(encoded.tensors[i])] = {encoded.tensors[i], encoded.tensors[i + 1]};
    }
    return map;
  }

  EncodedVariant Encode() const override {
    EncodedVariant encoded{std::string(kTypeName), {}, {}};
    for (const auto& [bytes, entry] : entries)
      encoded.tensors.insert(encoded.tensors.end(), {entry.key, entry.value});
    return encoded;
  }

  // In a gradient, a missing key stands for zeros.
  Variant ZerosLike() const override { return std::make_shared<TensorMap>(); }

  Variant Plus(const VariantValue& other) const override {
    auto sum = std::make_shared<TensorMap>(*this);
    for (const auto& [bytes, term] : VariantAs<TensorMap>(&other).entries) {
      const auto [place, is_new] = sum->entries.try_emplace(bytes, term);
      if (!is_new) place->second.value = AddTensors(place->second.value, term.value);
    }
    return sum;
  }

  // By the serialised key.
  std::map<std::string, Entry> entries;
};

const TensorMap& InputMap(KernelContext& c) {
  return VariantAs<TensorMap>(c.input(0).scalar<Variant>().get());
}

void MakeEmpty(KernelContext& c) { c.SetOutput(0, Tensor::Scalar<Variant>(std::make_shared<TensorMap>())); }
void Size(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>(InputMap(c).entries.size())));
}

void HasKey(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(InputMap(c).entries.contains(SerializeTensor(c.input(1)))));
}

void Insert(KernelContext& c) {
  const TensorMap::Entry entry{Stable(c.input(1)), Stable(c.input(2))};
  VariantToChange<TensorMap>(c).entries[SerializeTensor(entry.key)] = entry;
}

void Erase(KernelContext& c) {
  const Tensor key = c.input(1);
  if (VariantToChange<TensorMap>(c).entries.erase(SerializeTensor(key)) == 0) {
    throw InvalidArgument("Trying to erase non-existent item. The key is ", FormatElements(key, 10));
  }
}

void Lookup(KernelContext& c) {
  const auto& entries = InputMap(c).entries;
  const auto found = entries.find(SerializeTensor(c.input(1)));
  if (found == entries.end()) {
    throw InvalidArgument("Trying to lookup non-existent key. The key is ", FormatElements(c.input(1), 10));
  }
  const Tensor& value = found->second.value;
  Require(value.dtype() == c.output_dtype(0), "the map holds ", value, " for this key, not ",
          c.output_dtype(0));
  c.SetOutput(0, value);
}

void StackKeys(KernelContext& c) {
  std::vector<Tensor> keys;
  for (const auto& [bytes, entry] : InputMap(c).entries) {
    const Tensor& key = keys.emplace_back(entry.key);
    Require(key.dtype() == c.output_dtype(0), "Key does not match requested dtype: one is ", key);
    Require(key.shape() == keys[0].shape(), "Keys must all have the same shape, but there are ", keys[0],
            " and ", key);
  }
  Require(!keys.empty(), "TensorMapStackKeys cannot be called on empty map; check its size first");
  c.SetOutput(0, StackElements(keys, c.output_dtype(0), PartialShape()));
}

// As the library loads, since a graph's constants are decoded before any op is looked up.
[[gnu::constructor]] void RegisterDecoderOfMaps() {
  RegisterVariantDecoder(std::string(TensorMap::kTypeName), TensorMap::Decode);
}

}  // namespace

void AddMapOps(OpRegistry& ops) {
  const auto keyed = [](std::string_view name, std::string_view rest) {
    return Cat("TensorMap", name, "(input_handle: variant, key: key_dtype", rest, " where key_dtype: type",
               name == "HasKey" ? "" : ", value_dtype: type", name == "Lookup" ? " => {...}" : " => {}");
  };
  ops.Add("EmptyTensorMap() -> (handle: variant) => {}", MakeEmpty);
  ops.Add("TensorMapSize(input_handle: variant) -> (size: int32) => {}", Size);
  ops.Add("TensorMapStackKeys(input_handle: variant) -> (keys: key_dtype) where key_dtype: type => {...}",
          StackKeys);
  ops.Add(keyed("HasKey", ") -> (has_key: bool)"), HasKey);
  ops.Add(keyed("Insert", ", value: value_dtype) -> (output_handle: variant)"), Insert);
  ops.Add(keyed("Erase", ") -> (output_handle: variant)"), Erase);
  ops.Add(keyed("Lookup", ") -> (value: value_dtype)"), Lookup);
}

}  // namespace runnel
