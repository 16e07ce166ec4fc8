#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/attrs.h"
#include "graph/signature.h"
#include "runtime/device.h"
#include "runtime/step.h"

namespace runnel {

class Arena;

// What a kernel's constructor is given. Only `device` and `functions` outlive the call. The attributes
// have their defaults and the declared kinds, and the inputs will have the declared dtypes.
struct KernelSetup {
  const std::string& node_name;
  const std::string& op;
  const Attrs& attrs;
  std::vector<PortType> input_types;
  std::vector<PortType> output_types;
  // For each input: its value if that is the same in every step, else null.
  std::vector<const Tensor*> constant_inputs;
  const Device& device;
  FunctionRuntime* functions;
};

// How an instruction reads one value.
struct Operand {
  uint32_t slot : 31;
  // Nothing reads the slot afterwards.
  uint32_t is_last_use : 1;
};

// One call of a kernel. Inputs and outputs are numbered flat, across list arguments.
class KernelContext {
 public:
  int num_inputs() const { return num_inputs_; }
  int num_outputs() const { return num_outputs_; }

  const Tensor& input(int index) const { return slots_[inputs_[index].slot]; }

  // The input as a handle of your own: moved out if this is its last reader, so that it can be
  // exclusive. Do not look at input(index) afterwards.
  Tensor TakeInput(int index) {
    Tensor& value = slots_[inputs_[index].slot];
    if (inputs_[index].is_last_use) return std::move(value);
    return value;
  }

  // A kernel sets every output. The reference that these return stays valid for the whole call.
  DType output_dtype(int index) const { return output_dtypes_[index]; }
  Tensor& output(int index) { return slots_[outputs_[index].slot]; }
  Tensor& SetOutput(int index, Tensor value) { return output(index) = std::move(value); }
  // Uninitialised, of the declared dtype.
  Tensor& Allocate(int index, const Shape& shape) {
    if (shape.elements() >= kFewestPlannedElements) return AllocateLarge(index, shape);
    Tensor& result = output(index);
    result.Reallocate(output_dtype(index), shape);
    return result;
  }
  // As Allocate, but shares the buffer of the first of `inputs` that has the same dtype and element
  // count and no other reader. That input stays readable, so this suits loops that work in place.
  Tensor& AllocateInPlace(int index, const Shape& shape, std::initializer_list<int> inputs);

  const Device& device() const { return *device_; }
  Step& step() const { return **step_; }
  const std::shared_ptr<Step>& shared_step() const { return *step_; }
  FramePosition position() const { return position_; }
  int call_depth() const { return call_depth_; }

  // A resource input and a ref input both carry a ResourceHandle, and so do such outputs.
  const ResourceHandle& handle(int index) const;
  std::shared_ptr<ResourceSlot> Slot(const ResourceHandle& handle) const;
  // The resource behind an input; see ResourceAs for the errors.
  template <class T>
  std::shared_ptr<T> Lookup(int index) const {
    const ResourceHandle& found = handle(index);
    return ResourceAs<T>(found.slot ? found.slot->Get() : Slot(found)->Get(), found);
  }

 private:
  friend class Interpreter;

  static constexpr int64_t kFewestPlannedElements = 8192;

  Tensor& AllocateLarge(int index, const Shape& shape);

  Arena* arena_ = nullptr;  // May be null.
  Tensor* slots_ = nullptr;
  const Operand* inputs_ = nullptr;
  const Operand* outputs_ = nullptr;
  const DType* output_dtypes_ = nullptr;
  int num_inputs_ = 0;
  int num_outputs_ = 0;
  const Device* device_ = nullptr;
  const std::shared_ptr<Step>* step_ = nullptr;
  FramePosition position_;
  int call_depth_ = 0;
};

// A node's computation. The constructor decodes attributes once. Concurrent steps share the kernel, so
// Run is const and any cache needs a lock. Both report failure by throwing; the executor adds the node.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void Run(KernelContext& c) const = 0;

  // A kernel of one or two plain inputs and one plain output may offer this for when all are scalars. The
  // executor then calls it in place of Run, at a fraction of the cost. With one input, `b` is `a`.
  using ScalarFunction = void (*)(const void* a, const void* b, void* out);
  virtual ScalarFunction scalar_function() const { return nullptr; }
};

// A kernel that may wait, and holds no thread while it does.
class AsyncKernel : public Kernel {
 public:
  using Done = std::function<void(Status status)>;

  // Either throws, or calls `done` exactly once, from any thread and with no lock held. `c` is valid
  // until then. A wait must end when c.step().cancellation fires.
  virtual void Start(KernelContext& c, Done done) const = 0;

 private:
  void Run(KernelContext& c) const final;
};

}  // namespace runnel
