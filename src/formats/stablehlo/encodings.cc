// How VHLO encodes its attributes and types, and MLIR the dictionaries and strings that name them.

#include <algorithm>

#include "formats/stablehlo/cursor.h"
#include "formats/stablehlo/module.h"

namespace runnel::stablehlo {
namespace {

enum AttributeCode : uint8_t {
  kArrayAttribute = 1,
  kDictionaryAttribute = 6,
  kFloatAttribute = 8,
  kIntegerAttribute = 9,
  kStringAttribute = 14,
  kTensorAttribute = 15,
};
// Bools and enumerators, each one varint.
constexpr uint64_t kEnumAttributes[] = {2, 3, 4, 5, 7, 11, 12, 13, 16};
enum BuiltinCode : uint8_t { kBuiltinDictionary = 1, kBuiltinString = 2 };

enum TypeCode : uint8_t {
  kComplexType = 1,
  kRankedType = 20,
  kBoundedType = 21,
  kTokenType = 22,
  kTupleType = 23,
  kQuantizedType = 24,
  kPerAxisType = 30,
};

constexpr std::pair<uint64_t, DType> kScalarTypes[] = {{0, DType::kBool},
                                                       {2, DType::kBFloat16},
                                                       {3, DType::kHalf},
                                                       {4, DType::kFloat},
                                                       {5, DType::kDouble},
                                                       {6, DType::kFloat8E4M3FN},
                                                       {7, DType::kFloat8E5M2},
                                                       {9, DType::kInt64},
                                                       {10, DType::kInt4},
                                                       {11, DType::kInt8},
                                                       {12, DType::kInt16},
                                                       {13, DType::kInt32},
                                                       {14, DType::kInt64},
                                                       {15, DType::kUInt4},
                                                       {16, DType::kUInt8},
                                                       {17, DType::kUInt16},
                                                       {18, DType::kUInt32},
                                                       {19, DType::kUInt64},
                                                       {27, DType::kFloat8E4M3FNUZ},
                                                       {28, DType::kFloat8E5M2FNUZ},
                                                       {29, DType::kFloat8E4M3B11FNUZ}};

constexpr std::pair<uint64_t, std::string_view> kMissingTypes[] = {
    {25, "unranked tensor"}, {31, "i2"},        {32, "ui2"},      {34, "tf32"},
    {35, "f8E4M3"},          {36, "f8E3M4"},    {37, "f4E2M1FN"}, {38, "f6E2M3FN"},
    {39, "f6E3M2FN"},        {40, "f8E8M0FNU"}, {41, "buffer"},   {42, "future"}};

// Bools may be packed eight to a byte. A lone byte of all ones stands for any number of them.
Tensor DecodeBools(const Shape& shape, std::string_view bytes) {
  if (bytes == "\xff") return Tensor::Scalar(true);
  const auto count = static_cast<size_t>(shape.elements());
  const bool is_packed = bytes.size() != count && bytes.size() == (count + 7) / 8;
  if (!is_packed && bytes.size() == 1) return Tensor::Scalar(bytes[0] != 0);
  RequireSound(is_packed || bytes.size() == count, "a constant has the wrong length");
  Tensor result(DType::kBool, shape);
  bool* const out = result.mutable_data<bool>();
  for (size_t i = 0; i < count; ++i) out[i] = (is_packed ? bytes[i / 8] >> i % 8 & 1 : bytes[i]) != 0;
  return result;
}

}  // namespace

// One attribute or type, read from the front.
class Encoding : public Cursor {
 public:
  static Encoding OfAttribute(const Module& module, uint64_t index) {
    return {module, module.attributes_, index};
  }
  static Encoding OfType(const Module& module, uint64_t index) { return {module, module.types_, index}; }

  bool Is(uint64_t vhlo_code) const { return dialect_ == "vhlo" && code_ == vhlo_code; }
  bool IsBuiltin(uint64_t code) const { return dialect_ == "builtin" && code_ == code; }
  void Expect(uint64_t vhlo_code) const { RequireSound(Is(vhlo_code), "an attribute is of the wrong kind"); }

  Attribute NextAttribute() { return {module_, Varint()}; }
  Encoding NextType() { return OfType(module_, Varint()); }
  double NextDouble() { return std::bit_cast<double>(SignedVarint()); }
  // The bits of a number of that dtype.
  int64_t NextBits(DType dtype) { return PlainSize(dtype) == 1 ? Byte() : SignedVarint(); }

  DType AsScalarType() const {
    for (const auto& [code, dtype] : kScalarTypes) {
      if (Is(code)) return dtype;
    }
    std::string name = dialect_ == "vhlo" ? Cat("number ", code_) : Cat("of the dialect ", dialect_);
    for (const auto& [code, known] : kMissingTypes) {
      if (Is(code)) name = known;
    }
    throw Unimplemented("Runnel does not implement StableHLO's type ", name, "; export with another type");
  }

  Type AsType() {
    if (Is(kTokenType)) return {.kind = Type::kToken};
    if (Is(kTupleType)) return {.kind = Type::kTuple};
    if (!Is(kRankedType) && !Is(kBoundedType)) return {.dtype = AsScalarType()};
    if (Is(kBoundedType)) Varint();
    const size_t rank = Count();
    RequireSound(rank <= Shape::kMaxRank, "a tensor has ", rank, " axes");
    Type type;
    for (size_t axis = 0; axis < rank; ++axis) type.sizes.push_back(std::max<int64_t>(SignedVarint(), -1));
    NextType().ReadElementType(type);
    return type;
  }

 private:
  Encoding(const Module& module, const std::vector<Module::Entry>& table, uint64_t index)
      : Cursor(index < table.size() ? table[index].bytes : ""), module_(module) {
    RequireSound(index < table.size(), "an index lies outside its table");
    dialect_ = table[index].dialect;
    if (!table[index].is_text) code_ = Varint();
  }

  void ReadElementType(Type& type) {
    if (Is(kComplexType)) {
      type.dtype = NextType().AsScalarType() == DType::kDouble ? DType::kComplex128 : DType::kComplex64;
    } else if (Is(kQuantizedType) || Is(kPerAxisType)) {
      ReadQuantization(type);
    } else {
      type.dtype = AsScalarType();
    }
  }

  void ReadQuantization(Type& type) {
    constexpr uint64_t kIsSigned = 1;
    const bool is_signed = (Varint() & kIsSigned) != 0;
    type.dtype = NextType().AsScalarType();
    // The stored type has no sign of its own.
    for (const auto& [with, without] : {std::pair(DType::kInt4, DType::kUInt4),
                                        {DType::kInt8, DType::kUInt8},
                                        {DType::kInt16, DType::kUInt16},
                                        {DType::kInt32, DType::kUInt32}}) {
      if (!is_signed && type.dtype == with) type.dtype = without;
    }
    Quantization& how = type.quantization.emplace(Quantization{.real_dtype = NextType().AsScalarType()});
    if (Is(kPerAxisType)) {
      how.axis = Varint();
    } else {
      how.scales = {NextDouble()};
      how.zero_points = {SignedVarint()};
    }
    how.lowest = SignedVarint();
    how.highest = SignedVarint();
    if (!how.axis) return;
    for (size_t count = Count(); count > 0; --count) how.scales.push_back(NextDouble());
    for (size_t count = Count(); count > 0; --count) how.zero_points.push_back(SignedVarint());
  }

  const Module& module_;
  std::string_view dialect_;
  uint64_t code_ = UINT64_MAX;
};

const Type& Module::DecodeType(uint64_t index) const {
  const auto found = decoded_types_.find(index);
  if (found != decoded_types_.end()) return found->second;
  return decoded_types_.emplace(index, Encoding::OfType(*this, index).AsType()).first->second;
}

int64_t Attribute::Int() const {
  Encoding in = Encoding::OfAttribute(*module_, index_);
  if (std::ranges::any_of(kEnumAttributes, [&](uint64_t code) { return in.Is(code); }))
    return static_cast<int64_t>(in.Varint());
  in.Expect(kIntegerAttribute);
  const DType dtype = in.NextType().AsScalarType();
  const int64_t bits = in.NextBits(dtype);
  return dtype == DType::kInt32 ? static_cast<int32_t>(bits) : bits;
}

double Attribute::Float() const {
  Encoding in = Encoding::OfAttribute(*module_, index_);
  in.Expect(kFloatAttribute);
  const DType dtype = in.NextType().AsScalarType();
  RequireSound(dtype == DType::kFloat || dtype == DType::kDouble, "an attribute is of the wrong kind");
  return dtype == DType::kDouble ? in.NextDouble()
                                 : std::bit_cast<float>(static_cast<uint32_t>(in.SignedVarint()));
}

std::string_view Attribute::String() const {
  Encoding in = Encoding::OfAttribute(*module_, index_);
  if (!in.IsBuiltin(kBuiltinString)) in.Expect(kStringAttribute);
  const uint64_t string = in.Varint();
  RequireSound(string < module_->strings_.size(), "an index lies outside its table");
  return module_->strings_[string];
}

Tensor Attribute::Elements() const {
  Encoding in = Encoding::OfAttribute(*module_, index_);
  in.Expect(kTensorAttribute);
  const Type& type = module_->DecodeType(in.Varint());
  RequireSound(type.kind == Type::kTensor, "a constant is no tensor");
  const std::string_view bytes = in.Bytes(in.Varint());
  const Shape shape(type.sizes);
  if (shape.elements() == 0) return {type.dtype, shape};
  if (type.dtype == DType::kBool) return DecodeBools(shape, bytes);
  const size_t size = PlainSize(type.dtype);
  const bool is_whole = bytes.size() % size == 0 && std::cmp_equal(bytes.size() / size, shape.elements());
  RequireSound(is_whole || bytes.size() == size, "a constant has the wrong length");
  Tensor result(type.dtype, is_whole ? shape : Shape());
  std::memcpy(result.mutable_raw(), bytes.data(), bytes.size());
  return result;
}

std::vector<int64_t> Attribute::Ints() const {
  const Tensor elements = Elements();
  Encoding in = Encoding::OfAttribute(*module_, index_);
  const int64_t count = Shape(module_->DecodeType(in.Varint()).sizes).elements();
  RequireSound(count <= 2 * Shape::kMaxRank, "a list of axes has ", count, " entries");
  std::vector<int64_t> values;
  if (elements.dtype() == DType::kBool) {
    values.assign(elements.span<bool>().begin(), elements.span<bool>().end());
  } else if (count > 0) {
    values = elements.ToInts();
  }
  if (!values.empty()) values.resize(count, values.back());
  return values;
}

std::vector<Attribute> Attribute::List() const {
  Encoding in = Encoding::OfAttribute(*module_, index_);
  in.Expect(kArrayAttribute);
  std::vector<Attribute> items;
  for (size_t count = in.Count(); count > 0; --count) items.push_back(in.NextAttribute());
  return items;
}

std::optional<Attribute> Attribute::Find(std::string_view name) const {
  Encoding in = Encoding::OfAttribute(*module_, index_);
  if (!in.Is(kDictionaryAttribute) && !in.IsBuiltin(kBuiltinDictionary)) return std::nullopt;
  for (size_t count = in.Count(); count > 0; --count) {
    const Attribute key = in.NextAttribute();
    const Attribute value = in.NextAttribute();
    if (key.String() == name) return value;
  }
  return std::nullopt;
}

}  // namespace runnel::stablehlo
