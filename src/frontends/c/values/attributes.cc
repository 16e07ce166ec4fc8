#include "frontends/c/values/attributes.h"

#include <algorithm>

#include "formats/graph_proto.h"
#include "frontends/c/values/tensor.h"

namespace runnel::c_api {
namespace {

template <class Element, class Given>
std::vector<Element> VectorOf(const Given* values, int count) {
  const std::span given = Array(values, count, "values");
  return {given.begin(), given.end()};
}

}  // namespace

PartialShape ToPartialShape(const int64_t* dims, int num_dims) {
  if (num_dims < 0) return {};
  PartialShape shape(VectorOf<int64_t>(dims, num_dims));
  Require(
      num_dims <= Shape::kMaxRank && std::ranges::all_of(shape.dims, [](int64_t size) { return size >= -1; }),
      "a shape has at most ", Shape::kMaxRank, " sizes, each of which is -1 or more");
  return shape;
}

Attr ParseAttr(std::string_view bytes) {
  auto message = Parse<proto::AttrValue>(bytes, "AttrValue");
  return TakeAttr(message);
}

std::string SerializeAttr(const Attr& attr) {
  proto::AttrValue message;
  AttrToProto(attr, message);
  return message.SerializeAsString();
}

AttrList ListOf(const int64_t* values, int count) { return {.ints = VectorOf<int64_t>(values, count)}; }
AttrList ListOf(const float* values, int count) { return {.floats = VectorOf<float>(values, count)}; }
AttrList ListOf(const unsigned char* values, int count) { return {.bools = VectorOf<bool>(values, count)}; }

AttrList ListOf(const TF_DataType* values, int count) {
  AttrList list;
  for (const TF_DataType type : Array(values, count, "values")) list.types.push_back(ToDType(type));
  return list;
}

AttrList ListOf(const void* const* strings, const size_t* lengths, int count) {
  AttrList list;
  auto length = Array(lengths, count, "lengths").begin();
  for (const void* bytes : Array(strings, count, "values"))
    list.strings.emplace_back(Bytes(bytes, *length++));
  return list;
}

AttrList ListOf(const int64_t* const* dims, const int* num_dims, int count) {
  AttrList list;
  auto rank = Array(num_dims, count, "ranks").begin();
  for (const int64_t* sizes : Array(dims, count, "shapes"))
    list.shapes.push_back(ToPartialShape(sizes, *rank++));
  return list;
}

TF_AttrType AttrTypeOfKind(std::string_view kind) {
  // In the order of TF_AttrType.
  constexpr std::string_view kKinds[] = {"string", "int",    "float",       "bool", "type",
                                         "shape",  "tensor", "placeholder", "func"};
  if (kind.starts_with("list(")) kind = kind.substr(5, kind.size() - 6);
  const auto* found = std::ranges::find(kKinds, kind);
  Require(found != std::end(kKinds), "the attribute has a value of no known kind");
  return static_cast<TF_AttrType>(found - kKinds);
}

const AttrSpec* FindAttrSpec(const Signature& signature, std::string_view name) {
  const auto found = std::ranges::find(signature.attrs, name, &AttrSpec::name);
  return found != signature.attrs.end() ? &*found : nullptr;
}

void InferAttrs(const ArgSpec& arg, const std::vector<DType>& given, Attrs& attrs) {
  const auto infer = [&](const std::string& name, Attr value) {
    if (!name.empty() && !attrs.Has(name)) attrs.Set(name, std::move(value));
  };
  infer(arg.number_attr, std::ssize(given));
  if (!arg.type_list_attr.empty()) infer(arg.type_list_attr, AttrList{.types = given});
  if (!given.empty()) infer(arg.type_attr, given[0]);
}

int LengthOfArgument(const std::vector<ArgSpec>& args, const char* name, const Attrs& attrs) {
  std::vector<std::string_view> known;
  for (const ArgSpec& arg : args) {
    if (arg.name == Text(name, "the argument's name")) return static_cast<int>(ArgLength(arg, attrs));
    known.push_back(arg.name);
  }
  throw InvalidArgument("the op has no such argument '", TextOrEmpty(name), "'; ",
                        SuggestNames(TextOrEmpty(name), known));
}

}  // namespace runnel::c_api
