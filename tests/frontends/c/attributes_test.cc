#include <set>

#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

// Any node may carry attributes whose names start with an underscore.
class AttributesTest : public Fixture {
 protected:
  void Describe(const Setup& setup) { node = Add("NoOp", "node", {}, setup).oper; }

  // The size of the list, the type and the total size.
  Sizes Metadata(const char* name) {
    TF_SetStatus(status, TF_OK, "");
    const TF_AttrMetadata found = TF_OperationGetAttrMetadata(node, name, status);
    EXPECT_EQ(found.is_list, found.list_size >= 0);
    return {found.list_size, found.type, found.total_size};
  }

  TF_Operation* node = nullptr;
};

TEST_F(AttributesTest, Numbers) {
  const int64_t ints[] = {1, -2, 3};
  const float floats[] = {0.5, 2};
  const unsigned char bools[] = {0, 7};
  const TF_DataType types[] = {TF_BOOL, TF_HALF};
  Describe([&](auto* it) {
    TF_SetAttrInt(it, "_i", INT64_MIN);
    TF_SetAttrFloat(it, "_f", 1.5);
    TF_SetAttrBool(it, "_b", 2);
    TF_SetAttrType(it, "_t", TF_COMPLEX128);
    TF_SetAttrIntList(it, "_is", ints, 3);
    TF_SetAttrFloatList(it, "_fs", floats, 2);
    TF_SetAttrBoolList(it, "_bs", bools, 2);
    TF_SetAttrTypeList(it, "_ts", types, 2);
  });
  int64_t i[4] = {};
  float f[3] = {};
  unsigned char b[3] = {};
  TF_DataType t[3] = {};
  TF_OperationGetAttrInt(node, "_i", i, status);
  TF_OperationGetAttrIntList(node, "_is", i + 1, 2, status);
  EXPECT_THAT(i, ElementsAre(INT64_MIN, 1, -2, 0));
  TF_OperationGetAttrFloat(node, "_f", f, status);
  TF_OperationGetAttrFloatList(node, "_fs", f + 1, 2, status);
  EXPECT_THAT(f, ElementsAre(1.5, 0.5, 2));
  TF_OperationGetAttrBool(node, "_b", b, status);
  TF_OperationGetAttrBoolList(node, "_bs", b + 1, 2, status);
  EXPECT_THAT(b, ElementsAre(1, 0, 1));
  TF_OperationGetAttrType(node, "_t", t, status);
  TF_OperationGetAttrTypeList(node, "_ts", t + 1, 2, status);
  EXPECT_THAT(t, ElementsAre(TF_COMPLEX128, TF_BOOL, TF_HALF));
  EXPECT_THAT(Metadata("_f"), ElementsAre(-1, TF_ATTR_FLOAT, -1));
  EXPECT_THAT(Metadata("_is"), ElementsAre(3, TF_ATTR_INT, -1));
  EXPECT_THAT(Metadata("_ts"), ElementsAre(2, TF_ATTR_TYPE, -1));

  TF_OperationGetAttrInt(node, "_f", i, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  TF_OperationGetAttrInt(node, "_none", i, status);
  EXPECT_TRUE(Gave(TF_NOT_FOUND, "_none"));
  TF_OperationGetAttrMetadata(node, "_none", status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT, "Operation 'node' has no attr named '_none'."));
}

TEST_F(AttributesTest, Strings) {
  const void* const texts[] = {"ab", "", "cde"};
  const size_t lengths[] = {2, 0, 3};
  TF_Operation* other = Input("other").oper;
  Describe([&](auto* it) {
    TF_SetAttrString(it, "_s", "a\0b", 3);
    TF_SetAttrStringList(it, "_ss", texts, lengths, 3);
    TF_ColocateWith(it, other);
  });
  std::string storage(5, '.');
  TF_OperationGetAttrString(node, "_s", storage.data(), 4, status);
  EXPECT_EQ(storage, std::string("a\0b..", 5));
  void* starts[3];
  size_t sizes[3];
  TF_OperationGetAttrStringList(node, "_ss", starts, sizes, 3, storage.data(), 5, status);
  EXPECT_EQ(storage, "abcde");
  EXPECT_EQ(starts[2], &storage[2]);
  EXPECT_THAT(sizes, ElementsAre(2, 0, 3));
  TF_OperationGetAttrStringList(node, "_ss", starts, sizes, 3, storage.data(), 4, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
  EXPECT_THAT(Metadata("_s"), ElementsAre(-1, TF_ATTR_STRING, 3));
  EXPECT_THAT(Metadata("_ss"), ElementsAre(3, TF_ATTR_STRING, 5));
  EXPECT_EQ(Filled([&](auto* out) { TF_OperationGetAttrValueProto(node, "_class", out, status); }),
            Field(1, Field(2, "loc:@other")));

  std::set<std::string> names;
  for (int index = 0; index < TF_OperationGetNumAttrs(node); ++index) {
    std::string name(TF_OperationGetAttrNameLength(node, index), '.');
    TF_OperationGetAttrName(node, index, name.data(), status);
    names.insert(name);
  }
  EXPECT_THAT(names, ElementsAre("_class", "_s", "_ss"));
  EXPECT_EQ(TF_OperationGetAttrNameLength(node, 3), -1);
}

TEST_F(AttributesTest, Shapes) {
  const int64_t sizes[] = {2, -1, 4};
  const int64_t* const shapes[] = {sizes, sizes + 2};
  const int ranks[] = {2, 1};
  const std::string proto = ShapeProto({5, 6});
  const void* const protos[] = {proto.data()};
  const size_t length = proto.size();
  Describe([&](auto* it) {
    TF_SetAttrShape(it, "_known", sizes, 3);
    TF_SetAttrShape(it, "_unknown", nullptr, -1);
    TF_SetAttrShapeList(it, "_list", shapes, ranks, 2);
    TF_SetAttrTensorShapeProto(it, "_proto", proto.data(), length, status);
    TF_SetAttrTensorShapeProtoList(it, "_protos", protos, &length, 1, status);
  });
  EXPECT_THAT(Metadata("_known"), ElementsAre(-1, TF_ATTR_SHAPE, 3));
  EXPECT_THAT(Metadata("_unknown"), ElementsAre(-1, TF_ATTR_SHAPE, -1));
  EXPECT_THAT(Metadata("_list"), ElementsAre(2, TF_ATTR_SHAPE, 3));
  int64_t storage[3] = {};
  TF_OperationGetAttrShape(node, "_known", storage, 2, status);
  EXPECT_THAT(storage, ElementsAre(2, -1, 0));
  int64_t* starts[2];
  int found_ranks[2];
  TF_OperationGetAttrShapeList(node, "_list", starts, found_ranks, 2, storage, 3, status);
  EXPECT_THAT(found_ranks, ElementsAre(2, 1));
  EXPECT_EQ(*starts[1], 4);
  EXPECT_EQ(Filled([&](auto* out) { TF_OperationGetAttrTensorShapeProto(node, "_proto", out, status); }),
            proto);
  TF_Buffer* first = nullptr;
  TF_OperationGetAttrTensorShapeProtoList(node, "_protos", &first, 1, status);
  EXPECT_EQ(TextOf(Own(first)), proto);
}

TEST_F(AttributesTest, TensorsFunctionsAndMessages) {
  TF_Tensor* const tensors[] = {Vector({1, 2}), String("text")};
  const std::string seven = Field(3, 7);
  Describe([&](auto* it) {
    TF_SetAttrTensor(it, "_one", tensors[0], status);
    TF_SetAttrTensorList(it, "_both", tensors, 2, status);
    TF_SetAttrFuncName(it, "_f", "name", 4);
    TF_SetAttrValueProto(it, "_seven", seven.data(), seven.size(), status);
  });
  TF_Tensor* found[3] = {};
  TF_OperationGetAttrTensor(node, "_one", found, status);
  TF_OperationGetAttrTensorList(node, "_both", found + 1, 2, status);
  for (TF_Tensor* tensor : found) ASSERT_NE(Own(tensor), nullptr);
  EXPECT_THAT(Values<float>(found[0]), ElementsAre(1, 2));
  EXPECT_EQ(TextOf(static_cast<TF_TString*>(TF_TensorData(found[2]))), "text");
  EXPECT_THAT(Metadata("_f"), ElementsAre(-1, TF_ATTR_FUNC, -1));
  EXPECT_THAT(Metadata("_seven"), ElementsAre(-1, TF_ATTR_INT, -1));

  node = Add("Squeeze", "squeezed", {Input("x")}).oper;
  EXPECT_THAT(Metadata("squeeze_dims"), ElementsAre(0, TF_ATTR_INT, -1));
}

}  // namespace
}  // namespace c_api_test
