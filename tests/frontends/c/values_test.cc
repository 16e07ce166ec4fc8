#include <cerrno>

#include "frontends/c/fixture.h"

namespace c_api_test {
namespace {

class ValuesTest : public Fixture {};

TEST_F(ValuesTest, AStatusHoldsItsCodeMessageAndPayloads) {
  EXPECT_TRUE(Ok());
  EXPECT_STREQ(TF_Message(status), "");
  TF_SetStatus(status, TF_CANCELLED, "stop");
  TF_SetPayload(status, "key", "value");
  EXPECT_TRUE(Gave(TF_CANCELLED, "stop"));
  std::string seen;
  TF_ForEachPayload(
      status,
      [](const char* key, const char* value, void* text) {
        *static_cast<std::string*>(text) += std::string(key) + "=" + value;
      },
      &seen);
  EXPECT_EQ(seen, "key=value");
  for (const auto& [number, code] :
       {std::pair{ENOENT, TF_NOT_FOUND}, {EACCES, TF_PERMISSION_DENIED}, {ENOSPC, TF_RESOURCE_EXHAUSTED}}) {
    TF_SetStatusFromIOError(status, number, "a.txt");
    EXPECT_TRUE(Gave(code, "a.txt"));
  }
  EXPECT_THAT(TF_Version(), ::testing::StartsWith("2.19."));
}

TEST_F(ValuesTest, ABufferCopiesItsBytesAndCallsItsDeallocator) {
  const TF_Buffer copy = TF_GetBuffer(Buffer(std::string("a\0b", 3)));
  EXPECT_EQ(TextOf(&copy), std::string("a\0b", 3));
  size_t freed = 0;
  TF_Buffer* buffer = TF_NewBuffer();
  *buffer = {&freed, 7, [](void* data, size_t length) { *static_cast<size_t*>(data) = length; }};
  TF_DeleteBuffer(buffer);
  EXPECT_EQ(freed, 7);
}

TEST_F(ValuesTest, TypesHaveTheirSizes) {
  for (const auto& [type, size] : {std::pair{TF_FLOAT, 4},
                                   {TF_COMPLEX128, 16},
                                   {TF_BOOL, 1},
                                   {TF_HALF, 2},
                                   {TF_QINT32, 4},
                                   {TF_STRING, 0},
                                   {TF_RESOURCE, 0},
                                   {TF_FLOAT8_E5M2, 1}})
    EXPECT_EQ(TF_DataTypeSize(type), size) << type;
}

TEST_F(ValuesTest, ATensorKeepsAlignedMemoryAndCopiesAnyOther) {
  alignas(64) float memory[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int64_t sizes[] = {2, 3};
  int freed = 0;
  const auto count = [](void* /*data*/, size_t /*length*/, void* counter) { ++*static_cast<int*>(counter); };
  TF_Tensor* kept = TF_NewTensor(TF_FLOAT, sizes, 2, memory, 24, count, &freed);
  EXPECT_EQ(TF_TensorData(kept), memory);
  EXPECT_EQ(TF_TensorType(kept), TF_FLOAT);
  EXPECT_EQ(TF_NumDims(kept), 2);
  EXPECT_EQ(TF_Dim(kept, 1), 3);
  EXPECT_EQ(TF_TensorElementCount(kept), 6);
  EXPECT_EQ(TF_TensorMaybeMove(kept), nullptr);
  EXPECT_EQ(freed, 0);
  TF_DeleteTensor(kept);
  EXPECT_EQ(freed, 1);

  const TF_Tensor* copied = Own(TF_NewTensor(TF_FLOAT, sizes, 2, memory + 1, 24, count, &freed));
  EXPECT_EQ(freed, 2);
  EXPECT_TRUE(TF_TensorIsAligned(copied));
  EXPECT_EQ(TF_TensorDefaultAlignment(), 64);
  EXPECT_THAT(Values<float>(copied), ElementsAre(1, 2, 3, 4, 5, 6));

  EXPECT_EQ(TF_NewTensor(TF_FLOAT, sizes, 2, memory, 20, count, &freed), nullptr);
  EXPECT_EQ(freed, 3);
}

TEST_F(ValuesTest, ATensorIsReshapedReinterpretedAndRead) {
  TF_Tensor* floats = Vector({1, 2});
  EXPECT_EQ(TF_TensorMaybeMove(floats), floats);
  const int64_t sizes[] = {2, 1};
  TF_SetShape(floats, sizes, 2);
  EXPECT_EQ(TF_NumDims(floats), 2);
  TF_Tensor* other = Integer(0);
  TF_TensorBitcastFrom(floats, TF_INT32, other, sizes, 1, status);
  EXPECT_THAT(Values<int>(other), ElementsAre(0x3f800000, 0x40000000));
  EXPECT_EQ(TF_TensorData(other), TF_TensorData(floats));
  TF_TensorBitcastFrom(floats, TF_INT64, other, sizes, 1, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));

  TF_TensorFromProto(Buffer(Field(1, TF_INT32) + Field(2, ShapeProto({3})) + Field(7, 9)), other, status);
  EXPECT_THAT(Values<int>(other), ElementsAre(9, 9, 9));
  TF_TensorFromProto(Buffer("\xff"), other, status);
  EXPECT_TRUE(Gave(TF_INVALID_ARGUMENT));
}

TEST_F(ValuesTest, StringsHaveTensorFlowsLayout) {
  TF_TString string;
  TF_StringInit(&string);
  for (const size_t size : {0, 1, 22, 23, 1000}) {
    const std::string text(size, 'x');
    TF_StringCopy(&string, text.data(), size);
    EXPECT_EQ(TextOf(&string), text);
    EXPECT_EQ(TF_StringGetDataPointer(&string)[size], '\0');
    EXPECT_EQ(TF_StringGetType(&string), size <= 22 ? TF_TSTR_SMALL : TF_TSTR_LARGE);
    EXPECT_GE(TF_StringGetCapacity(&string), size);
    EXPECT_EQ(size <= 22 ? string.words[0] & 255 : string.words[0] - 1, size << 2);
  }
  const char* const text = "mine";
  TF_StringAssignView(&string, text, 4);
  EXPECT_EQ(TF_StringGetDataPointer(&string), text);
  EXPECT_EQ(TF_StringGetType(&string), TF_TSTR_VIEW);
  TF_StringDealloc(&string);

  string = {{uint64_t{8} << 32 | 2 << 2 | TF_TSTR_OFFSET, 'o' | 'k' << 8}};
  EXPECT_EQ(TextOf(&string), "ok");
}

TEST_F(ValuesTest, OwnBadShapesGiveNoTensor) {
  for (const Sizes& sizes : {Sizes{-1}, Sizes{INT64_MAX, 4}, Sizes{INT64_MAX / 2}, Sizes(300, 1)})
    EXPECT_EQ(TF_AllocateTensor(TF_FLOAT, sizes.data(), static_cast<int>(sizes.size()), 4), nullptr);
  EXPECT_EQ(TF_AllocateTensor(TF_FLOAT, nullptr, 1, 4), nullptr);
  EXPECT_EQ(TF_AllocateTensor(TF_FLOAT, nullptr, 0, SIZE_MAX), nullptr);
  EXPECT_EQ(TF_AllocateTensor(static_cast<TF_DataType>(77), nullptr, 0, 4), nullptr);
  EXPECT_EQ(TF_Dim(Scalar(1), 0), -1);
}

TEST_F(ValuesTest, OwnFunctionsThatAreLeftOutSaySo) {
  const std::function<void()> calls[] = {
      [&] { TF_AddWhileInputHack(graph, {}, nullptr, status); },
      [&] { TF_GraphImportGraphDefWithResultsNoSerialization(graph, nullptr, nullptr, status); },
      [&] { TF_SetHandleShapeAndType(graph, {}, nullptr, 0, status); },
      [&] { TF_DeleteLibraryHandle(TF_LoadLibrary("a.so", status)); },
      [&] { TF_DeletePluggableDeviceLibraryHandle(TF_LoadPluggableDeviceLibrary("a.so", status)); },
      [&] { TF_RegisterFilesystemPlugin("a.so", status); },
      [&] { TF_DeleteApiDefMap(TF_NewApiDefMap(nullptr, status)); },
      [&] { TF_ApiDefMapPut(nullptr, "", 0, status); },
      [&] { TF_ApiDefMapGet(nullptr, "", 0, status); },
      [&] { TF_GetAllRegisteredKernels(status); },
      [&] { TF_GetRegisteredKernelsForOp("Neg", status); },
      [&] { TFE_ContextSetServerDef(nullptr, 0, nullptr, 0, status); },
      [&] { TFE_ContextExportRunMetadata(nullptr, nullptr, status); },
  };
  for (const auto& call : calls) {
    TF_SetStatus(status, TF_OK, "");
    call();
    EXPECT_TRUE(Gave(TF_UNIMPLEMENTED, "is not supported; "));
  }

  const TF_Output y = Add("Neg", "y", {Constant("x", Scalar(2))});
  TF_InitMain("", nullptr, nullptr);
  TF_EnableXLACompilation(options, 1);
  TF_SetFullType(graph, y.oper, nullptr);
  TF_SetRequireShapeInferenceFns(graph, true);
  TFE_ContextEnableRunMetadata(nullptr);
  TFE_ContextDisableRunMetadata(nullptr);
  EXPECT_EQ(TF_GetOpList(nullptr).length, 0);
  EXPECT_EQ(Own(TF_GetHandleShapeAndType(graph, y))->length, 0);
  EXPECT_THAT(Compute(y), ElementsAre(-2));
}

}  // namespace
}  // namespace c_api_test
