#pragma once

#include "frontends/c/values/boundary.h"
#include "graph/signature.h"

// Attributes as callers give them, for graphs and eager ops alike.

namespace runnel::c_api {

// An op that is being described, through calls of which many have no status.
struct Draft {
  // As in TensorFlow, an eager op keeps an attribute's first value, and bindings count on that.
  bool keeps_first_values = false;
  Attrs attrs;
  // The first, to be reported when the op is finished or run.
  Status mistake;
};

template <class Body>
void Defer(Draft* draft, Body&& body) noexcept {
  Logged([&] { Need(draft, "the op").mistake.Update(Capture(body)); });
}

template <class Make>
void SetAttr(Draft* draft, const char* name, Make&& make) {
  const std::string_view key = Text(name, "the attribute's name");
  if (Need(draft, "the op").keeps_first_values && draft->attrs.Has(key)) return;
  draft->attrs.Set(key, InContext(make, "attribute '", key, "'"));
}

template <class Make>
void DeferAttr(Draft* draft, const char* name, Make&& make) noexcept {
  Defer(draft, [&] { SetAttr(draft, name, make); });
}

template <class Make>
void ReportAttr(Draft* draft, const char* name, TF_Status* status, Make&& make) noexcept {
  Report(status, [&] { SetAttr(draft, name, make); });
}

// A negative `num_dims` is an unknown rank.
PartialShape ToPartialShape(const int64_t* dims, int num_dims);
Attr ParseAttr(std::string_view bytes);
std::string SerializeAttr(const Attr& attr);

AttrList ListOf(const int64_t* values, int count);
AttrList ListOf(const float* values, int count);
AttrList ListOf(const unsigned char* values, int count);
AttrList ListOf(const TF_DataType* values, int count);
AttrList ListOf(const void* const* strings, const size_t* lengths, int count);
AttrList ListOf(const int64_t* const* dims, const int* num_dims, int count);

// For "int" and "list(int)" alike.
TF_AttrType AttrTypeOfKind(std::string_view kind);
const AttrSpec* FindAttrSpec(const Signature& signature, std::string_view name);

inline bool IsList(const ArgSpec& arg) { return !arg.number_attr.empty() || !arg.type_list_attr.empty(); }
// Sets those of the argument's attributes that are not set yet.
void InferAttrs(const ArgSpec& arg, const std::vector<DType>& given, Attrs& attrs);
int LengthOfArgument(const std::vector<ArgSpec>& args, const char* name, const Attrs& attrs);

}  // namespace runnel::c_api
