#include <algorithm>

#include "formats/tensor_bytes.h"
#include "frontends/c/graph/graph.h"
#include "frontends/c/values/attributes.h"
#include "frontends/c/values/tensor.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

// TensorFlow's getters differ in the code for an attribute that is missing, and bindings compare it.
const Attr& AttrOf(const TF_Operation* operation, const char* name,
                   Code if_missing = Code::kInvalidArgument) {
  const Node& node = *Need(operation, "the operation").node;
  const Attr* attr = node.attrs.Find(Text(name, "the attribute's name"));
  if (attr == nullptr)
    throw ErrorMaker{if_missing}("Operation '", node.name, "' has no attr named '", name, "'.");
  return *attr;
}

template <class T>
const T& ValueOf(const TF_Operation* operation, const char* name, Code if_missing = Code::kNotFound) {
  const Attr& attr = AttrOf(operation, name, if_missing);
  Require(std::holds_alternative<T>(attr), "attribute '", name, "' of ", *operation->node, " is of kind ",
          AttrKind(attr), "; use the getter for that");
  return std::get<T>(attr);
}

// The first elements of a list, as many as there is room for in `results`.
template <class T>
std::vector<T> Elements(const TF_Operation* operation, const char* name, std::vector<T> AttrList::*member,
                        const void* results, int room) {
  const std::vector<T>& all = ValueOf<AttrList>(operation, name, Code::kInvalidArgument).*member;
  const std::string kind = AttrKind(AttrOf(operation, name));
  Require(!all.empty() || kind == "list", "attribute '", name, "' of ", *operation->node, " is of kind ",
          kind, "; use the getter for that");
  const size_t count = std::min(all.size(), static_cast<size_t>(std::max(room, 0)));
  Require(count == 0 || results != nullptr, "the array for the values is null");
  return {all.begin(), all.begin() + count};
}

template <class Held, class Given>
void GiveValue(const TF_Operation* operation, const char* name, Given* value, TF_Status* status) {
  Report(status, [&] {
    Need(value, "the place for the value") = static_cast<Given>(ValueOf<Held>(operation, name));
  });
}

template <class Held, class Given>
void GiveList(const TF_Operation* operation, const char* name, std::vector<Held> AttrList::*member,
              Given* values, int room, TF_Status* status) {
  Report(status, [&] {
    for (const Held value : Elements(operation, name, member, values, room))
      *values++ = static_cast<Given>(value);
  });
}

int RankOf(const PartialShape& shape) { return shape.known_rank ? static_cast<int>(shape.dims.size()) : -1; }

TF_AttrMetadata DescribeList(const AttrList& list, TF_AttrType type) {
  TF_AttrMetadata metadata{.is_list = 1, .type = type, .total_size = 0};
  metadata.list_size = static_cast<int64_t>(list.ints.size() + list.floats.size() + list.bools.size() +
                                            list.strings.size() + list.types.size() + list.shapes.size() +
                                            list.tensors.size() + list.functions.size());
  for (const std::string& text : list.strings) metadata.total_size += std::ssize(text);
  for (const PartialShape& shape : list.shapes) metadata.total_size += std::ssize(shape.dims);
  if (type != TF_ATTR_STRING && type != TF_ATTR_SHAPE) metadata.total_size = -1;
  return metadata;
}

const std::string& AttrNameAt(const TF_Operation* operation, int index) {
  const auto& entries = Need(operation, "the operation").node->attrs.entries();
  if (index < 0 || index >= std::ssize(entries))
    throw OutOfRange(*operation->node, " has no attribute ", index, "; it has ", entries.size());
  return entries[index].first;
}

}  // namespace

int TF_OperationGetNumAttrs(TF_Operation* operation) {
  return operation != nullptr ? static_cast<int>(operation->node->attrs.entries().size()) : 0;
}

int TF_OperationGetAttrNameLength(TF_Operation* operation, int index) {
  return Report(
      nullptr, [&] { return static_cast<int>(AttrNameAt(operation, index).size()); }, -1);
}

void TF_OperationGetAttrName(TF_Operation* operation, int index, char* name, TF_Status* status) {
  Report(status,
         [&] { std::ranges::copy(AttrNameAt(operation, index), &Need(name, "the place for the name")); });
}

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* operation, const char* name, TF_Status* status) {
  return Report(status, [&] {
    const Attr& attr = AttrOf(operation, name);
    std::string kind = AttrKind(attr);
    if (kind == "list") {
      const AttrSpec* spec =
          operation->signature != nullptr ? FindAttrSpec(*operation->signature, name) : nullptr;
      kind = spec != nullptr ? spec->kind : "list(string)";
    }
    if (const auto* list = std::get_if<AttrList>(&attr)) return DescribeList(*list, AttrTypeOfKind(kind));
    TF_AttrMetadata metadata{0, -1, AttrTypeOfKind(kind), -1};
    if (const auto* text = std::get_if<std::string>(&attr)) metadata.total_size = std::ssize(*text);
    if (const auto* shape = std::get_if<PartialShape>(&attr)) metadata.total_size = RankOf(*shape);
    return metadata;
  });
}

void TF_OperationGetAttrString(TF_Operation* operation, const char* name, void* value, size_t room,
                               TF_Status* status) {
  Report(status, [&] {
    const auto& text = ValueOf<std::string>(operation, name, Code::kInvalidArgument);
    const size_t length = Bytes(value, std::min(room, text.size())).size();
    text.copy(static_cast<char*>(value), length);
  });
}

void TF_OperationGetAttrStringList(TF_Operation* operation, const char* name, void** values, size_t* lengths,
                                   int room, void* storage, size_t storage_size, TF_Status* status) {
  Report(status, [&] {
    std::span left(static_cast<char*>(storage), Bytes(storage, storage_size).size());
    for (const std::string& text : Elements(operation, name, &AttrList::strings, values, room)) {
      Require(text.size() <= left.size(),
              "the storage is too small for the strings; see TF_OperationGetAttrMetadata");
      Need(lengths++, "the array of lengths") = text.copy(left.data(), text.size());
      *values++ = left.data();
      left = left.subspan(text.size());
    }
  });
}

void TF_OperationGetAttrShapeList(TF_Operation* operation, const char* name, int64_t** dims, int* num_dims,
                                  int room, int64_t* storage, int storage_size, TF_Status* status) {
  Report(status, [&] {
    std::span left = Array(storage, storage_size, "sizes");
    for (const PartialShape& shape : Elements(operation, name, &AttrList::shapes, dims, room)) {
      Require(shape.dims.size() <= left.size(),
              "the storage is too small for the shapes; see TF_OperationGetAttrMetadata");
      Need(num_dims++, "the array of ranks") = RankOf(shape);
      *dims++ = left.data();
      std::ranges::copy(shape.dims, left.begin());
      left = left.subspan(shape.dims.size());
    }
  });
}

void TF_OperationGetAttrInt(TF_Operation* operation, const char* name, int64_t* value, TF_Status* status) {
  GiveValue<int64_t>(operation, name, value, status);
}

void TF_OperationGetAttrIntList(TF_Operation* operation, const char* name, int64_t* values, int room,
                                TF_Status* status) {
  GiveList(operation, name, &AttrList::ints, values, room, status);
}

void TF_OperationGetAttrFloat(TF_Operation* operation, const char* name, float* value, TF_Status* status) {
  GiveValue<float>(operation, name, value, status);
}

void TF_OperationGetAttrFloatList(TF_Operation* operation, const char* name, float* values, int room,
                                  TF_Status* status) {
  GiveList(operation, name, &AttrList::floats, values, room, status);
}

void TF_OperationGetAttrBool(TF_Operation* operation, const char* name, unsigned char* value,
                             TF_Status* status) {
  GiveValue<bool>(operation, name, value, status);
}

void TF_OperationGetAttrBoolList(TF_Operation* operation, const char* name, unsigned char* values, int room,
                                 TF_Status* status) {
  GiveList(operation, name, &AttrList::bools, values, room, status);
}

void TF_OperationGetAttrType(TF_Operation* operation, const char* name, TF_DataType* value,
                             TF_Status* status) {
  GiveValue<DType>(operation, name, value, status);
}

void TF_OperationGetAttrTypeList(TF_Operation* operation, const char* name, TF_DataType* values, int room,
                                 TF_Status* status) {
  GiveList(operation, name, &AttrList::types, values, room, status);
}

void TF_OperationGetAttrShape(TF_Operation* operation, const char* name, int64_t* dims, int room,
                              TF_Status* status) {
  Report(status, [&] {
    const std::vector<int64_t>& sizes = ValueOf<PartialShape>(operation, name).dims;
    const std::span results = Array(dims, std::clamp<int64_t>(room, 0, std::ssize(sizes)), "sizes");
    std::copy_n(sizes.begin(), results.size(), results.begin());
  });
}

void TF_OperationGetAttrTensorShapeProto(TF_Operation* operation, const char* name, TF_Buffer* value,
                                         TF_Status* status) {
  Report(status, [&] {
    Fill(value, SerializeShape(ValueOf<PartialShape>(operation, name, Code::kInvalidArgument)));
  });
}

void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* operation, const char* name, TF_Buffer** values,
                                             int room, TF_Status* status) {
  Report(status, [&] {
    for (const PartialShape& shape : Elements(operation, name, &AttrList::shapes, values, room))
      *values++ = NewBuffer(SerializeShape(shape));
  });
}

void TF_OperationGetAttrTensor(TF_Operation* operation, const char* name, TF_Tensor** value,
                               TF_Status* status) {
  Report(status, [&] {
    Need(value, "the place for the value") = nullptr;
    *value = ForCaller(ValueOf<Tensor>(operation, name)).release();
  });
}

void TF_OperationGetAttrTensorList(TF_Operation* operation, const char* name, TF_Tensor** values, int room,
                                   TF_Status* status) {
  Report(status, [&] {
    const std::vector<Tensor> tensors = Elements(operation, name, &AttrList::tensors, values, room);
    GiveTensors(tensors, {values, tensors.size()});
  });
}

void TF_OperationGetAttrValueProto(TF_Operation* operation, const char* name, TF_Buffer* value,
                                   TF_Status* status) {
  Report(status, [&] { Fill(value, SerializeAttr(AttrOf(operation, name))); });
}
