// The container: MLIR's sections, tables and operations, in its bytecode versions 0 to 6.

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <array>

#include "formats/stablehlo/cursor.h"
#include "formats/stablehlo/module.h"
#include "formats/stablehlo/properties.h"

namespace runnel::stablehlo {

class BytecodeReader {
 public:
  BytecodeReader(std::string_view file, Module& module) : file_(file), module_(module) {}

  void Read() {
    Cursor in(file_);
    ReadHeader(in);
    std::array<std::optional<Cursor>, kSectionCount> sections;
    while (!in.empty()) {
      const auto [id, content] = ReadSection(in);
      RequireSound(id < kSectionCount && !sections[id], "it has a stray section");
      sections[id] = content;
    }
    const auto section = [&](Section id) {
      const std::optional<Cursor>& found = sections[id];
      RequireSound(found.has_value(), "it is truncated");
      return found.value_or(Cursor({}));
    };
    ReadStrings(section(kStrings));
    ReadDialects(section(kDialects));
    ReadEntries(section(kEntryOffsets), section(kEntries));
    if (version_ >= kHasProperties) ReadProperties(section(kProperties));
    Cursor operations = section(kOperations);
    Scope scope;
    ReadBlock(operations, module_.top_, scope, 0);
  }

 private:
  enum Section : uint8_t {
    kStrings,
    kDialects,
    kEntries,
    kEntryOffsets,
    kOperations,
    kProperties = 8,
    kSectionCount
  };
  // The bytecode version that brought each.
  enum Version : uint8_t {
    kHasDialectVersions = 1,
    kHasRegionSections = 2,
    kHasUseLists = 3,
    kHasOptionalLocations = 4,
    kHasProperties = 5,
    kNewest = 6,
  };
  // What follows an operation's name and location.
  enum Part : uint8_t {
    kAttributesPart = 0x01,
    kResultsPart = 0x02,
    kOperandsPart = 0x04,
    kSuccessorsPart = 0x08,
    kRegionsPart = 0x10,
    kUseListsPart = 0x20,
    kPropertiesPart = 0x40,
  };

  struct OpName {
    std::string_view dialect;
    std::string_view name;
    std::vector<std::string_view> properties;
  };

  // The values that operands can name. Each open region has reserved a run of them, and fills it in order.
  struct Scope {
    std::vector<std::optional<ValueId>> values;
    size_t next = 0;
  };

  template <class T>
  static const T& Pick(const std::vector<T>& table, uint64_t index) {
    RequireSound(index < table.size(), "an index lies outside its table");
    return table[index];
  }

  void ReadHeader(Cursor& in) {
    RequireSound(file_.starts_with("ML\xefR"), "it is not MLIR bytecode");
    in.Bytes(4);
    version_ = in.Varint();
    const std::string_view producer = in.Bytes(in.rest().find('\0'));
    in.Byte();
    constexpr std::string_view kPrefix = "StableHLO_v";
    const std::string_view release = producer.starts_with(kPrefix) ? producer.substr(kPrefix.size()) : "0.9";
    const std::vector<absl::string_view> parts = absl::StrSplit(ToAbsl(release), '.');
    std::pair<int, int> number;
    RequireSound(parts.size() >= 2 && absl::SimpleAtoi(parts[0], &number.first) &&
                     absl::SimpleAtoi(parts[1], &number.second),
                 "its version is no number");
    if (version_ <= kNewest && number <= std::pair(kNewestMajorVersion, kNewestMinorVersion)) return;
    throw Unimplemented("the module is of StableHLO ", number.first, ".", number.second,
                        " in bytecode version ", version_, ", and Runnel reads up to ", kNewestMajorVersion,
                        ".", kNewestMinorVersion, " in version ", int{kNewest},
                        "; upgrade Runnel, or export with an older JAX");
  }

  std::pair<uint8_t, Cursor> ReadSection(Cursor& in) const {
    constexpr uint8_t kIsAligned = 0x80;
    const uint8_t head = in.Byte();
    const uint64_t length = in.Varint();
    if ((head & kIsAligned) != 0) {
      const uint64_t alignment = in.Varint();
      RequireSound(std::has_single_bit(alignment), "a section's alignment is no power of two");
      in.Bytes(-static_cast<uint64_t>(in.rest().data() - file_.data()) % alignment);
    }
    return {head & ~kIsAligned, Cursor(in.Bytes(length))};
  }

  // The lengths come last string first, and count a closing zero byte.
  void ReadStrings(Cursor in) {
    std::vector<uint64_t> lengths(in.Count());
    for (uint64_t& length : lengths) length = in.Varint();
    for (auto length = lengths.rbegin(); length != lengths.rend(); ++length)
      module_.strings_.push_back(in.Bytes(*length).substr(0, *length - 1));
  }

  void ReadDialects(Cursor in) {
    dialects_.resize(in.Count());
    for (std::string_view& dialect : dialects_) {
      const auto [name, has_version] = MaybeFlagged(in, kHasDialectVersions, false);
      dialect = Pick(module_.strings_, name);
      if (has_version) ReadSection(in);
    }
    if (version_ >= kHasOptionalLocations) in.Varint();  // How many op names follow.
    while (!in.empty()) {
      const std::string_view dialect = Pick(dialects_, in.Varint());
      for (size_t count = in.Count(); count > 0; --count) {
        const std::string_view name = Pick(module_.strings_, MaybeFlagged(in, kHasProperties, false).value);
        op_names_.push_back(dialect == "vhlo"
                                ? OpName{dialect, name.substr(0, name.rfind("_v")), PropertyNames(name)}
                                : OpName{dialect, name, {}});
      }
    }
  }

  Cursor::Flagged MaybeFlagged(Cursor& in, Version since, bool earlier_flag) const {
    return version_ >= since ? in.VarintWithFlag() : Cursor::Flagged{in.Varint(), earlier_flag};
  }

  void ReadEntries(Cursor offsets, Cursor content) {
    const size_t attributes = offsets.Count();
    const size_t types = offsets.Count();
    for (const auto& [table, size] :
         {std::pair(&module_.attributes_, attributes), {&module_.types_, types}}) {
      while (table->size() < size) {
        const std::string_view dialect = Pick(dialects_, offsets.Varint());
        for (size_t count = offsets.Count(); count > 0; --count) {
          const auto [length, is_encoded] = offsets.VarintWithFlag();
          table->push_back({dialect, content.Bytes(length), !is_encoded});
        }
      }
    }
  }

  void ReadProperties(Cursor in) {
    properties_.resize(in.Count());
    for (std::string_view& entry : properties_) entry = in.Bytes(in.Varint());
  }

  ValueId Define(uint64_t type, Scope& scope) {
    RequireSound(scope.next < scope.values.size(), "a region has more values than it declares");
    const auto id = static_cast<ValueId>(module_.value_types_.size());
    module_.value_types_.push_back(type);
    scope.values[scope.next++] = id;
    return id;
  }

  // The order in which a value's uses were listed, which changes no result.
  static void SkipUseLists(Cursor& in, size_t values) {
    for (size_t lists = values > 1 ? in.Count() : 1; lists > 0; --lists) {
      if (values > 1) in.Varint();
      for (uint64_t uses = in.VarintWithFlag().value; uses > 0; --uses) in.Varint();
    }
  }

  void ReadBlock(Cursor& in, Region& region, Scope& scope, int depth) {
    const auto [operations, has_arguments] = in.VarintWithFlag();
    if (has_arguments) {
      for (size_t count = in.Count(); count > 0; --count) {
        const auto [type, has_location] = MaybeFlagged(in, kHasOptionalLocations, true);
        if (has_location) in.Varint();
        region.arguments.push_back(Define(type, scope));
      }
      if (version_ >= kHasUseLists && in.Byte() != 0) SkipUseLists(in, region.arguments.size());
    }
    for (uint64_t index = 0; index < operations; ++index)
      region.operations.push_back(ReadOperation(in, scope, depth));
  }

  Region ReadRegion(Cursor& in, Scope& scope, int depth) {
    if (depth > kMostNestedRegions)
      throw ResourceExhausted("the module's regions are nested more than ", kMostNestedRegions, " deep");
    Region region;
    const uint64_t blocks = in.Varint();
    if (blocks == 0) return region;
    RequireSound(blocks == 1, "a region has several blocks");
    const size_t outer_size = scope.values.size();
    const size_t outer_next = std::exchange(scope.next, outer_size);
    const size_t count = in.Count();
    declared_values_ += count;
    RequireSound(declared_values_ <= file_.size(), "its regions declare more values than it can hold");
    scope.values.resize(outer_size + count);
    ReadBlock(in, region, scope, depth);
    scope.values.resize(outer_size);
    scope.next = outer_next;
    return region;
  }

  Operation ReadOperation(Cursor& in, Scope& scope, int depth) {
    if (++operations_ > kMostOperations)
      throw ResourceExhausted("the module has more than ", kMostOperations,
                              " operations; use loops or functions");
    const OpName& name = Pick(op_names_, in.Varint());
    Operation operation{.dialect = name.dialect, .name = name.name};
    const uint8_t parts = in.Byte();
    in.Varint();  // Its location.
    if ((parts & kAttributesPart) != 0) operation.dictionary.emplace(module_, in.Varint());
    if ((parts & kPropertiesPart) != 0) {
      Cursor values(Pick(properties_, in.Varint()));
      for (const std::string_view property : name.properties)
        operation.properties.emplace_back(property, Attribute(module_, values.Varint()));
    }
    std::vector<uint64_t> result_types((parts & kResultsPart) != 0 ? in.Count() : 0);
    for (uint64_t& type : result_types) type = in.Varint();
    for (size_t count = (parts & kOperandsPart) != 0 ? in.Count() : 0; count > 0; --count) {
      const std::optional<ValueId> operand = Pick(scope.values, in.Varint());
      RequireSound(operand.has_value(), "a value is used before it is defined");
      operation.operands.push_back(operand.value_or(0));
    }
    RequireSound((parts & kSuccessorsPart) == 0, "an operation branches to another block");
    if ((parts & kUseListsPart) != 0) SkipUseLists(in, result_types.size());
    if ((parts & kRegionsPart) != 0) ReadRegions(in, operation, scope, depth + 1);
    for (const uint64_t type : result_types) operation.results.push_back(Define(type, scope));
    return operation;
  }

  // Regions that use no outer value are numbered afresh.
  void ReadRegions(Cursor& in, Operation& operation, Scope& scope, int depth) {
    const auto [count, is_isolated] = in.VarintWithFlag();
    const bool has_section = is_isolated && version_ >= kHasRegionSections;
    Cursor section = has_section ? ReadSection(in).second : Cursor({});
    Scope fresh;
    for (uint64_t index = 0; index < count; ++index)
      operation.regions.push_back(ReadRegion(has_section ? section : in, is_isolated ? fresh : scope, depth));
  }

  const std::string_view file_;
  Module& module_;
  uint64_t version_ = 0;
  std::vector<std::string_view> dialects_;
  std::vector<OpName> op_names_;
  std::vector<std::string_view> properties_;
  size_t operations_ = 0;
  size_t declared_values_ = 0;
};

Module::Module(std::string_view bytes) {
  BytecodeReader(bytes, *this).Read();
  RequireSound(top_.operations.size() == 1 && top_.operations[0].regions.size() == 1, "it holds no module");
  for (const Operation& operation : top_.operations[0].regions[0].operations) {
    if (operation.name != "func") continue;
    if (operation.dialect != "vhlo") {
      throw Unimplemented(
          "the module is plain MLIR, which has no stable form, and not a StableHLO portable "
          "artifact; export it again with JAX 0.4.8 or later");
    }
    RequireSound(operation.regions.size() == 1, "a function has no body");
    functions_[operation.At("sym_name").String()] = operation.regions.data();
  }
}

const Region& Module::Function(std::string_view name) const {
  const auto found = functions_.find(name);
  RequireSound(found != functions_.end(), "it has no function '", name, "'");
  return *found->second;
}

std::optional<Attribute> Operation::Find(std::string_view attribute) const {
  for (const auto& [property, value] : properties) {
    if (property == attribute) return value;
  }
  return dictionary ? dictionary->Find(attribute) : std::nullopt;
}

Attribute Operation::At(std::string_view attribute) const {
  if (const std::optional<Attribute> found = Find(attribute)) return *found;
  throw DataLoss("the StableHLO module is damaged: ", name, " has no ", attribute,
                 "; export the model again");
}

}  // namespace runnel::stablehlo
