#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"

// These tests use the C API alone, so they also run against TensorFlow's own library. Those that hold for
// Runnel only have "Own" in their names.

namespace c_api_test {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

// Fields of a serialised message.
inline std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}
inline std::string Field(uint64_t number, uint64_t value) { return Varint(number << 3) + Varint(value); }
inline std::string Field(uint64_t number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}
inline std::string ShapeProto(const Sizes& sizes) {
  std::string bytes;
  for (const int64_t size : sizes) bytes += Field(2, Field(1, size));
  return bytes;
}
inline std::string AttrField(const std::string& name, const std::string& value) {
  return Field(5, Field(1, name) + Field(2, value));
}
inline std::string NodeField(const std::string& name, const std::string& op,
                             const std::vector<std::string>& inputs, const std::string& attrs) {
  std::string node = Field(1, name) + Field(2, op);
  for (const std::string& input : inputs) node += Field(3, input);
  return Field(1, node + attrs);
}

template <class T>
std::vector<T> Values(const TF_Tensor* tensor) {
  if (tensor == nullptr) return {};
  const auto* first = static_cast<const T*>(TF_TensorData(tensor));
  return {first, first + TF_TensorByteSize(tensor) / sizeof(T)};
}

inline std::string TextOf(const TF_TString* string) {
  return {TF_StringGetDataPointer(string), TF_StringGetSize(string)};
}
inline std::string TextOf(const TF_Buffer* buffer) {
  return {static_cast<const char*>(buffer->data), buffer->length};
}

class Fixture : public ::testing::Test {
 protected:
  using Setup = std::function<void(TF_OperationDescription*)>;
  using Feeds = std::vector<std::pair<TF_Output, TF_Tensor*>>;

  ~Fixture() override {
    while (!owned_.empty()) owned_.pop_back();
  }

  template <class T, class Delete>
  T* Own(T* object, Delete destroy) {
    if (object != nullptr) owned_.emplace_back(object, [destroy](T* held) { destroy(held); });
    return object;
  }
  TF_Tensor* Own(TF_Tensor* tensor) { return Own(tensor, TF_DeleteTensor); }
  TF_Buffer* Own(TF_Buffer* buffer) { return Own(buffer, TF_DeleteBuffer); }
  TF_Graph* Own(TF_Graph* other) { return Own(other, TF_DeleteGraph); }
  TF_Function* Own(TF_Function* function) { return Own(function, TF_DeleteFunction); }
  TF_DeviceList* Own(TF_DeviceList* list) { return Own(list, TF_DeleteDeviceList); }
  TF_Session* Own(TF_Session* session) {
    return Own(session, [this](TF_Session* held) { TF_DeleteSession(held, status); });
  }

  ::testing::AssertionResult Gave(TF_Code code, const std::string& part = "") const {
    if (TF_GetCode(status) == code && std::string(TF_Message(status)).find(part) != std::string::npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure()
           << "the status is " << TF_GetCode(status) << ": " << TF_Message(status);
  }
  ::testing::AssertionResult Ok() const { return Gave(TF_OK); }

  TF_Buffer* Buffer(const std::string& bytes) {
    return Own(TF_NewBufferFromString(bytes.data(), bytes.size()));
  }
  // What `fill` puts into a buffer.
  std::string Filled(const std::function<void(TF_Buffer*)>& fill) {
    TF_Buffer* buffer = Own(TF_NewBuffer());
    fill(buffer);
    EXPECT_TRUE(Ok());
    return TextOf(buffer);
  }

  template <class T>
  TF_Tensor* Make(TF_DataType type, const std::vector<T>& values, const Sizes& sizes) {
    TF_Tensor* tensor =
        Own(TF_AllocateTensor(type, sizes.data(), static_cast<int>(sizes.size()), values.size() * sizeof(T)));
    std::copy(values.begin(), values.end(), static_cast<T*>(TF_TensorData(tensor)));
    return tensor;
  }
  TF_Tensor* Scalar(float value) { return Make<float>(TF_FLOAT, {value}, {}); }
  TF_Tensor* Vector(const Floats& values) { return Make(TF_FLOAT, values, {std::ssize(values)}); }
  TF_Tensor* Integer(int value) { return Make<int>(TF_INT32, {value}, {}); }
  // The text must outlive the tensor.
  TF_Tensor* String(const char* text) {
    TF_Tensor* tensor = Make<TF_TString>(TF_STRING, {TF_TString{}}, {});
    TF_StringAssignView(static_cast<TF_TString*>(TF_TensorData(tensor)), text, std::strlen(text));
    return tensor;
  }

  TF_Output Try(const char* op, const char* name, const std::vector<TF_Output>& inputs,
                const Setup& setup = {}) {
    TF_OperationDescription* description = TF_NewOperation(graph, op, name);
    for (const TF_Output input : inputs) TF_AddInput(description, input);
    if (setup) setup(description);
    return {TF_FinishOperation(description, status), 0};
  }
  TF_Output Add(const char* op, const char* name, const std::vector<TF_Output>& inputs,
                const Setup& setup = {}) {
    const TF_Output output = Try(op, name, inputs, setup);
    EXPECT_TRUE(Ok());
    return output;
  }
  TF_Output Input(const char* name, TF_DataType type = TF_FLOAT) {
    return Add("Placeholder", name, {}, [&](auto* node) { TF_SetAttrType(node, "dtype", type); });
  }
  TF_Output Constant(const char* name, TF_Tensor* value) {
    return Add("Const", name, {}, [&](auto* node) {
      TF_SetAttrType(node, "dtype", TF_TensorType(value));
      TF_SetAttrTensor(node, "value", value, status);
    });
  }
  TF_Output Named(const char* name) { return {TF_GraphOperationByName(graph, name), 0}; }

  // -x, made in a graph of its own.
  TF_Function* Negation(const char* name, const char* op = "Neg") {
    TF_Graph* const outer = std::exchange(graph, Own(TF_NewGraph()));
    const TF_Output x = Input("x");
    const TF_Output y = Add(op, "y", {x});
    return Own(TF_GraphToFunction(std::exchange(graph, outer), name, 0, -1, nullptr, 1, &x, 1, &y, nullptr,
                                  nullptr, "", status));
  }

  TF_Session* NewSession() { return Own(TF_NewSession(graph, options, status)); }
  TF_Tensor* Fetch(TF_Session* session, TF_Output output, const Feeds& feeds = {}) {
    std::vector<TF_Output> inputs;
    std::vector<TF_Tensor*> values;
    for (const auto& [input, value] : feeds) {
      inputs.push_back(input);
      values.push_back(value);
    }
    TF_Tensor* result = nullptr;
    TF_SessionRun(session, nullptr, inputs.data(), values.data(), static_cast<int>(feeds.size()), &output,
                  &result, 1, nullptr, 0, nullptr, status);
    return Own(result);
  }
  Floats Compute(TF_Output output, const Feeds& feeds = {}) {
    const TF_Tensor* result = Fetch(NewSession(), output, feeds);
    EXPECT_TRUE(Ok());
    return Values<float>(result);
  }

 private:
  std::vector<std::shared_ptr<void>> owned_;

 protected:
  TF_Status* status = Own(TF_NewStatus(), TF_DeleteStatus);
  TF_SessionOptions* options = Own(TF_NewSessionOptions(), TF_DeleteSessionOptions);
  TF_Graph* graph = Own(TF_NewGraph());
};

}  // namespace c_api_test
