#include "graph/signature.h"

#include "base/error.h"

namespace runnel {

int64_t ArgLength(const ArgSpec& arg, const Attrs& attrs) {
  constexpr int64_t kMaxLength = 1 << 20;
  if (!arg.type_list_attr.empty()) return std::ssize(attrs.TypeList(arg.type_list_attr));
  if (arg.number_attr.empty()) return 1;
  const int64_t length = attrs.Int(arg.number_attr);
  Require(length >= 0 && length <= kMaxLength, "attribute '", arg.number_attr, "' is ", length,
          "; it must be between 0 and ", kMaxLength);
  return length;
}

std::vector<PortType> PortTypes(const std::vector<ArgSpec>& args, const Attrs& attrs) {
  std::vector<PortType> types;
  for (const ArgSpec& arg : args) {
    if (!arg.type_list_attr.empty()) {
      for (DType dtype : attrs.TypeList(arg.type_list_attr)) types.push_back({dtype, arg.is_ref});
    } else {
      const DType dtype = arg.type_attr.empty() ? arg.type : attrs.Type(arg.type_attr);
      types.insert(types.end(), ArgLength(arg, attrs), {dtype, arg.is_ref});
    }
  }
  return types;
}

void FillDefaults(const Signature& signature, Attrs& attrs) {
  for (const AttrSpec& spec : signature.attrs) {
    if (spec.default_value && !attrs.Has(spec.name)) attrs.Set(spec.name, *spec.default_value);
  }
}

void CheckAttrs(const Signature& signature, const Attrs& attrs) {
  for (const AttrSpec& spec : signature.attrs) {
    const Attr* attr = attrs.Find(spec.name);
    Require(attr != nullptr, "attribute '", spec.name, "' is missing; set it to a value of kind ", spec.kind);
    if (const auto* opaque = std::get_if<OpaqueAttr>(attr)) {
      throw InvalidArgument("attribute '", spec.name, "' is unusable: ", opaque->problem);
    }
    const std::string kind = AttrKind(*attr);
    Require(kind == spec.kind || (kind == "list" && spec.kind.starts_with("list")), "attribute '", spec.name,
            "' is of kind ", kind, "; it must be of kind ", spec.kind);
  }
}

const OpTraits& SignatureSource::TraitsOf(std::string_view op) const {
  static constexpr OpTraits kNoTraits;
  const Signature* signature = FindSignature(op);
  return signature != nullptr ? signature->traits : kNoTraits;
}

}  // namespace runnel
