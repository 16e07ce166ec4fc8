#pragma once

// A StableHLO portable artifact: MLIR bytecode of the versioned VHLO dialect. The structure is read at once.
// Attributes and types are decoded when they are asked for, so locations and shardings cost nothing.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace runnel::stablehlo {

inline constexpr int kNewestMajorVersion = 1;
inline constexpr int kNewestMinorVersion = 20;
inline constexpr int kMostNestedRegions = 64;
inline constexpr size_t kMostOperations = 2'000'000;

// real = (stored - zero_point) * scale, with one pair for the tensor or for each index along `axis`.
struct Quantization {
  DType real_dtype = DType::kInvalid;
  std::optional<int64_t> axis;
  std::vector<double> scales;
  std::vector<int64_t> zero_points;
  int64_t lowest = 0;
  int64_t highest = 0;
};

// A ranked tensor's type, or a token's or a tuple's, which have no dtype. An open size is -1.
struct Type {
  enum Kind : uint8_t { kTensor, kToken, kTuple };

  Kind kind = kTensor;
  DType dtype = DType::kInvalid;
  std::vector<int64_t> sizes;
  std::optional<Quantization> quantization;
};

class Module;

// A handle on one of a module's attributes. Reading it as another kind than its own is DATA_LOSS.
class Attribute {
 public:
  Attribute(const Module& module, uint64_t index) : module_(&module), index_(index) {}

  uint64_t index() const { return index_; }

  // An integer, a bool or an enumerator.
  int64_t Int() const;
  double Float() const;
  std::string_view String() const;
  // A tensor whose elements are all the same may come as a scalar.
  Tensor Elements() const;
  // The elements of a small tensor of integers or bools.
  std::vector<int64_t> Ints() const;
  std::vector<Attribute> List() const;
  // An entry of a dictionary. Any other attribute has none.
  std::optional<Attribute> Find(std::string_view name) const;

 private:
  const Module* module_;
  uint64_t index_;
};

// Values are numbered through the whole module.
using ValueId = uint32_t;

struct Operation;

// Each region of StableHLO is one block.
struct Region {
  std::vector<ValueId> arguments;
  std::vector<Operation> operations;
};

struct Operation {
  std::optional<Attribute> Find(std::string_view attribute) const;
  // Throws DATA_LOSS if there is none.
  Attribute At(std::string_view attribute) const;

  std::string_view dialect;
  // Without the version: "gather" for vhlo.gather_v2.
  std::string_view name;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
  std::vector<Region> regions;
  std::vector<std::pair<std::string_view, Attribute>> properties;
  std::optional<Attribute> dictionary;
};

// Not thread-safe. `bytes` must outlive it. Damage is DATA_LOSS, a newer version or an unknown type
// UNIMPLEMENTED, and a module past a limit RESOURCE_EXHAUSTED.
class Module {
 public:
  explicit Module(std::string_view bytes);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  const Region& Function(std::string_view name) const;
  const Type& TypeOf(ValueId value) const { return DecodeType(value_types_.at(value)); }

 private:
  friend class Attribute;
  friend class BytecodeReader;
  friend class Encoding;

  // An attribute or a type, in its dialect's encoding.
  struct Entry {
    std::string_view dialect;
    std::string_view bytes;
    bool is_text = false;
  };

  const Type& DecodeType(uint64_t index) const;

  std::vector<std::string_view> strings_;
  std::vector<Entry> attributes_;
  std::vector<Entry> types_;
  std::vector<uint64_t> value_types_;
  Region top_;
  std::map<std::string_view, const Region*> functions_;
  mutable std::map<uint64_t, Type> decoded_types_;
};

}  // namespace runnel::stablehlo
