#include "frontends/c/values/tensor.h"

#include <algorithm>

#include "base/allocator.h"
#include "formats/tensor_bytes.h"

namespace runnel::c_api {
namespace {

constexpr size_t kAlignment = 64;

bool IsAligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % kAlignment == 0; }

void AllocateData(TF_Tensor& tensor, size_t bytes) {
  const size_t room = std::max<size_t>(bytes, 1);
  tensor.owner = {AllocateBlock(room), [room](void* block) { FreeBlock(block, room); }};
  tensor.data = tensor.owner.get();
  tensor.bytes = bytes;
}

void CopyData(TF_Tensor& tensor, std::string_view bytes) {
  AllocateData(tensor, bytes.size());
  bytes.copy(static_cast<char*>(tensor.data), bytes.size());
}

void CheckRoom(DType dtype, const Shape& shape, size_t bytes) {
  const size_t each = dtype == DType::kString ? sizeof(TF_TString) : PlainSize(dtype);
  if (each == 0)
    throw Unimplemented("a tensor of ", dtype, " cannot be made from bytes; take it from an op's output");
  Require(static_cast<size_t>(shape.elements()) <= bytes / each, "a tensor of ", dtype, shape, " has only ",
          bytes, " bytes; give it ", each, " for each element");
}

std::unique_ptr<TF_Tensor> WithoutData(TF_DataType type, const int64_t* dims, int num_dims, size_t bytes) {
  auto tensor = std::make_unique<TF_Tensor>(TF_Tensor{ToDType(type), ToShape(dims, num_dims)});
  // The others are checked when they are fed, where there is a status to say what is wrong.
  if (IsPlain(tensor->dtype)) CheckRoom(tensor->dtype, tensor->shape, bytes);
  return tensor;
}

void CopyStrings(const Tensor& value, TF_Tensor& tensor) {
  const std::span<const std::string> texts = value.span<std::string>();
  AllocateData(tensor, texts.size() * sizeof(TF_TString));
  const std::span strings(static_cast<TF_TString*>(tensor.data), texts.size());
  std::ranges::fill(strings, TF_TString{});
  tensor.owner = {tensor.data, [strings, block = tensor.owner](void* /*data*/) {
                    for (TF_TString& string : strings) TF_StringDealloc(&string);
                  }};
  for (size_t index = 0; index < texts.size(); ++index) {
    TF_StringCopy(&strings[index], texts[index].data(), texts[index].size());
    if (TF_StringGetSize(&strings[index]) != texts[index].size()) throw std::bad_alloc();
  }
}

}  // namespace

DType ToDType(TF_DataType type) { return DTypeFromProto(static_cast<int>(type)); }
Shape ToShape(const int64_t* dims, int num_dims) { return Shape(Array(dims, num_dims, "sizes")); }

Tensor ViewOf(const TF_Tensor* tensor) {
  const TF_Tensor& given = Need(tensor, "the tensor");
  if (given.opaque.has_value()) return given.opaque.Reshaped(given.shape);
  CheckRoom(given.dtype, given.shape, given.bytes);
  if (given.dtype != DType::kString) {
    Tensor view = Tensor::Borrow(given.dtype, given.shape, given.data, given.owner);
    CheckBools(view);
    return view;
  }
  Tensor texts(DType::kString, given.shape);
  const auto* string = static_cast<const TF_TString*>(given.data);
  for (std::string& text : texts.mutable_span<std::string>()) {
    text = Bytes(TF_StringGetDataPointer(string), TF_StringGetSize(string));
    ++string;
  }
  texts.CountText();
  return texts;
}

Tensor CopyOf(const TF_Tensor* tensor) {
  Tensor view = ViewOf(tensor);
  return IsPlain(view.dtype()) ? view.Clone() : view;
}

std::unique_ptr<TF_Tensor> ForCaller(Tensor value) {
  auto tensor = std::make_unique<TF_Tensor>(TF_Tensor{value.dtype(), value.shape()});
  if (value.dtype() == DType::kString) {
    CopyStrings(value, *tensor);
  } else if (!IsPlain(value.dtype())) {
    tensor->opaque = std::move(value);
  } else if (value.is_inline() || !value.IsExclusive() || !IsAligned(value.raw())) {
    CopyData(*tensor, PlainBytes(value));
  } else {
    tensor->data = value.mutable_raw();
    tensor->bytes = value.byte_size();
    tensor->owner = std::make_shared<Tensor>(std::move(value));
  }
  return tensor;
}

void GiveTensors(std::vector<Tensor> values, std::span<TF_Tensor*> results) {
  std::vector<std::unique_ptr<TF_Tensor>> made(results.size());
  for (size_t index = 0; index < made.size(); ++index) made[index] = ForCaller(std::move(values.at(index)));
  for (size_t index = 0; index < made.size(); ++index) results[index] = made[index].release();
}

}  // namespace runnel::c_api

using namespace runnel;
using namespace runnel::c_api;

size_t TF_DataTypeSize(TF_DataType type) {
  if (type > TF_UINT4) return 0;
  return PlainSize(static_cast<DType>(type));
}

TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data, size_t length,
                        void (*deallocator)(void* data, size_t length, void* argument),
                        void* deallocator_argument) {
  return Logged([&] {
    std::shared_ptr<void> owner(data, [=](void* given) {
      if (deallocator != nullptr) deallocator(given, length, deallocator_argument);
    });
    std::unique_ptr<TF_Tensor> tensor = WithoutData(type, dims, num_dims, length);
    const std::string_view bytes = Bytes(data, length);
    // Strings may own memory, which the deallocator frees.
    if (IsPlain(tensor->dtype) && !IsAligned(data)) {
      CopyData(*tensor, bytes);
    } else {
      tensor->data = data;
      tensor->bytes = length;
      tensor->owner = std::move(owner);
      tensor->is_callers_memory = true;
    }
    return tensor.release();
  });
}

TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int num_dims, size_t length) {
  return Logged([&] {
    std::unique_ptr<TF_Tensor> tensor = WithoutData(type, dims, num_dims, length);
    AllocateData(*tensor, length);
    if (type == TF_STRING) std::memset(tensor->data, 0, length);
    return tensor.release();
  });
}

void TF_DeleteTensor(TF_Tensor* tensor) { delete tensor; }

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  return tensor != nullptr && !tensor->is_callers_memory && tensor->owner.use_count() == 1 ? tensor : nullptr;
}

TF_DataType TF_TensorType(const TF_Tensor* tensor) {
  return static_cast<TF_DataType>(tensor != nullptr ? tensor->dtype : DType::kInvalid);
}

int TF_NumDims(const TF_Tensor* tensor) { return tensor != nullptr ? tensor->shape.rank() : -1; }

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < TF_NumDims(tensor) ? tensor->shape.begin()[axis] : -1;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return tensor != nullptr ? tensor->shape.elements() : 0;
}
size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor != nullptr ? tensor->bytes : 0; }
void* TF_TensorData(const TF_Tensor* tensor) { return tensor != nullptr ? tensor->data : nullptr; }
size_t TF_TensorDefaultAlignment() { return kAlignment; }
bool TF_TensorIsAligned(const TF_Tensor* tensor) { return IsAligned(TF_TensorData(tensor)); }

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims) {
  Logged([&] { Need(tensor, "the tensor").shape = ToShape(dims, num_dims); });
}

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to, const int64_t* dims,
                          int num_dims, TF_Status* status) {
  Report(status, [&] {
    TF_Tensor result = Need(from, "the tensor to read");
    result.dtype = ToDType(type);
    result.shape = ToShape(dims, num_dims);
    Require(IsPlain(from->dtype) && IsPlain(result.dtype), "cannot see ", from->dtype, " as ", result.dtype,
            "; both must be types of a fixed size");
    CheckRoom(from->dtype, from->shape, from->bytes);
    const size_t bytes = from->shape.elements() * PlainSize(from->dtype);
    const size_t each = PlainSize(result.dtype);
    Require(bytes % each == 0 && bytes / each == static_cast<size_t>(result.shape.elements()), "cannot see ",
            from->dtype, from->shape, " as ", result.dtype, result.shape, "; both must have as many bytes");
    Need(to, "the tensor to set") = std::move(result);
  });
}

void TF_TensorFromProto(const TF_Buffer* from, TF_Tensor* to, TF_Status* status) {
  Report(status, [&] { Need(to, "the tensor to set") = std::move(*ForCaller(ParseTensor(Bytes(from)))); });
}
