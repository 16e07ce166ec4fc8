#pragma once

#include <deque>

#include "cuda/runtime/workshop.h"

namespace runnel::cuda {

// An object of cuDNN's graph interface. Set its attributes, and then finalise it.
class Descriptor : public Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t kind);

  template <class Value>
  Descriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const Value& value) {
    return SetArray(name, type, 1, &value);
  }
  template <class List>
  Descriptor& SetInts(cudnnBackendAttributeName_t name, const List& values) {
    return SetArray(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
  }
  Descriptor& Link(cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t other) {
    return SetArray(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other);
  }
  Descriptor& SetArray(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                       const void* values);
  Descriptor& Finalize();

  // Returns how many there are.
  int64_t Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
              void* values) const;
};

// Some operations that cuDNN is to run as one. It owns their descriptors, and a launch keeps it alive.
class DnnGraph : public std::enable_shared_from_this<DnnGraph> {
 public:
  Descriptor& New(cudnnBackendDescriptorType_t kind) { return descriptors_.emplace_back(kind); }
  Descriptor& NewOperation(cudnnBackendDescriptorType_t kind);

  Descriptor& Tensor(const Workshop& workshop, const View& view);
  // Floats that pass from one operation to the next, and lie nowhere.
  Descriptor& Passing(const View& like) { return Describe(like, Type::kFloat, CUDNN_ATTR_TENSOR_IS_VIRTUAL); }
  // A graph has at most one.
  Descriptor& Scalar(float value);

  // Of the engines that cuDNN thinks best. Compiling one takes up to a second, so it is only done if allowed.
  Launch Fastest(Workshop& workshop, const std::string& description, bool may_compile);

 private:
  Descriptor& Describe(const View& view, Type type, std::optional<cudnnBackendAttributeName_t> flag = {});
  Launch Plan(Workshop& workshop, const Descriptor& configuration);

  std::deque<Descriptor> descriptors_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  // The tensors that have data. The scalar has no address on the GPU.
  Dims ids_;
  std::vector<Address> addresses_;
  float scalar_ = 0;
  bool has_floats_ = false;
};

}  // namespace runnel::cuda
