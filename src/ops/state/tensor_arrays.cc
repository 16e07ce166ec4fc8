#include <map>

#include "ops/arguments.h"
#include "ops/math/add.h"
#include "ops/state/handles.h"
#include "ops/state/sequences.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Each element is written once, except that a gradient's writes add up. Hold `mutex` for every call.
struct TensorArray : Resource {
  static constexpr std::string_view kKind = "TensorArray";
  static constexpr std::string_view kTypeName = "N10tensorflow11TensorArrayE";

  struct Element {
    Tensor value;
    // Known once it is written, or from the forward array. It stays when the value is cleared.
    std::optional<Shape> shape;
    bool was_read = false;
  };

  void CheckDType(DType requested) const {
    Require(requested == dtype, "TensorArray dtype is ", dtype, " but Op requested dtype ", requested, ".");
  }

  void Write(int64_t index, Tensor value) {
    Require(value.dtype() == dtype, "TensorArray dtype is ", dtype, " but Op is trying to write dtype ",
            value.dtype(), ".");
    if (grows && index >= std::ssize(elements)) elements.resize(CheckSequenceLength(index + 1));
    Require(index >= 0 && index < std::ssize(elements), "Tried to write to index ", index,
            " but array is not resizeable and size is: ", elements.size(),
            "; raise its size or set dynamic_size");
    Element& element = elements[index];
    const auto require = [&](bool condition, const auto&... cause) {
      Require(condition, "TensorArray ", name, ": Could not write to TensorArray index ", index, " because ",
              cause...);
    };
    require(element_shape.Admits(value.shape()), "the value shape is ", value.shape(),
            " which is incompatible with the TensorArray's inferred element shape: ", element_shape,
            "; consider infer_shape=False");
    require(!element.was_read, "it has already been read.");
    require(adds_writes || !element.shape, "it has already been written to.");
    if (element.shape && element.shape != value.shape()) {
      throw InvalidArgument("Could not aggregate to TensorArray index ", index,
                            " because the existing shape is ", *element.shape, " but the new input shape is ",
                            value.shape());
    }
    if (has_one_shape && !element_shape.IsFullyKnown()) element_shape = PartialShape(value.shape());
    element.shape = value.shape();
    element.value = element.value.has_value() ? AddTensors(element.value, value) : Stable(std::move(value));
  }

  Tensor Read(int64_t index) {
    Require(index >= 0 && index < std::ssize(elements), "Tried to read from index ", index,
            " but array size is: ", elements.size());
    Element& element = elements[index];
    Require(!element.was_read || !clears, "Could not read index ", index,
            " twice because it was cleared after a previous read (perhaps try setting clear_after_read = "
            "false?)");
    if (!element.value.has_value()) {
      Require(element.shape || element_shape.IsFullyKnown(), "Could not read from TensorArray index ", index,
              " because it has not yet been written to and the element shape ", element_shape,
              " is not fully defined; give the TensorArray an element_shape");
      if (!element.shape) element.shape = element_shape.ToShape();
      element.value = Tensor::Zeros(dtype, *element.shape);
    }
    element.was_read = true;
    return clears ? std::move(element.value) : element.value;
  }

  std::mutex mutex;
  std::string name;
  DType dtype = DType::kInvalid;
  PartialShape element_shape;
  bool grows = false;
  bool clears = true;
  bool has_one_shape = false;
  bool adds_writes = false;
  std::vector<Element> elements;
  // Handles, by the gradient computation that they serve.
  std::map<std::string, Tensor> gradients;
};

// The TensorArray behind the first input, locked.
class Locked {
 public:
  explicit Locked(KernelContext& c) : array_(LookupInStep<TensorArray>(c)), lock_(array_->mutex) {}
  TensorArray* operator->() const { return array_.get(); }

 private:
  std::shared_ptr<TensorArray> array_;
  std::lock_guard<std::mutex> lock_;
};

// The flow only orders the ops.
void SetFlow(KernelContext& c) { c.SetOutput(c.num_outputs() - 1, Tensor::Scalar(0.0F)); }

class MakeArray : public Kernel {
 public:
  explicit MakeArray(const KernelSetup& setup)
      : name_(setup.attrs.String("tensor_array_name").empty() ? setup.node_name
                                                              : setup.attrs.String("tensor_array_name")),
        port_(setup.output_types[0]),
        dtype_(setup.attrs.Type("dtype")),
        element_shape_(setup.attrs.ShapeValue("element_shape")),
        grows_(setup.attrs.Bool("dynamic_size")),
        clears_(setup.attrs.Bool("clear_after_read")),
        has_one_shape_(setup.op == "TensorArrayV3" && setup.attrs.Bool("identical_element_shapes")) {}

  void Run(KernelContext& c) const override {
    auto array = std::make_shared<TensorArray>();
    array->name = UniqueName(name_);
    array->dtype = dtype_;
    array->element_shape = element_shape_;
    array->grows = grows_;
    array->clears = clears_;
    array->has_one_shape = has_one_shape_;
    array->elements.resize(CheckSequenceLength(ReadScalarIndex(c.input(0), "size")));
    c.SetOutput(0,
                HandleForPort(c.device(), port_,
                              StepHandle(c, "_tensor_arrays", array->name, TensorArray::kTypeName, array)));
    if (c.num_outputs() > 1) SetFlow(c);
  }

 private:
  std::string name_;
  PortType port_;
  DType dtype_;
  PartialShape element_shape_;
  bool grows_;
  bool clears_;
  bool has_one_shape_;
};

class ArrayGradient : public Kernel {
 public:
  explicit ArrayGradient(const KernelSetup& setup)
      : source_(setup.attrs.String("source")), port_(setup.output_types[0]) {}

  void Run(KernelContext& c) const override {
    const Shape outer = c.num_inputs() > 2 ? c.input(2).ToShape() : Shape();
    const Locked forward(c);
    forward->grows = false;
    Tensor& handle = forward->gradients[source_];
    if (!handle.has_value()) {
      auto gradient = std::make_shared<TensorArray>();
      gradient->name = Cat(forward->name, "@", source_);
      gradient->dtype = forward->dtype;
      gradient->has_one_shape = forward->has_one_shape;
      gradient->adds_writes = true;
      PartialShape& shape = gradient->element_shape = forward->element_shape;
      if (shape.known_rank) shape.dims.insert(shape.dims.begin(), outer.begin(), outer.end());
      for (const TensorArray::Element& element : forward->elements) {
        std::optional<Shape>& known = gradient->elements.emplace_back().shape;
        if (element.shape) known = JoinShapes(outer, *element.shape, 0);
      }
      handle = StepHandle(c, "_tensor_array_grads", gradient->name, TensorArray::kTypeName, gradient);
    }
    c.SetOutput(0, HandleForPort(c.device(), port_, handle));
    if (c.num_outputs() > 1) SetFlow(c);
  }

 private:
  std::string source_;
  PortType port_;
};

void Write(KernelContext& c) {
  Locked(c)->Write(ReadScalarIndex(c.input(1), "index"), c.input(2));
  SetFlow(c);
}

void Read(KernelContext& c) {
  const Locked array(c);
  array->CheckDType(c.output_dtype(0));
  c.SetOutput(0, array->Read(ReadScalarIndex(c.input(1), "index")));
}

void ArrayScatter(KernelContext& c) {
  const Dims indices = ReadIndexVector(c.input(1), "indices");
  std::vector<Tensor> rows = UnstackElements(c.input(2));
  Require(indices.size() == rows.size(), "there are ", indices.size(), " indices for ", rows.size(), " rows");
  const Locked array(c);
  for (size_t i = 0; i < rows.size(); ++i) array->Write(indices[i], std::move(rows[i]));
  SetFlow(c);
}

// Writes all of the array's elements.
void WriteAll(KernelContext& c, std::vector<Tensor> pieces, std::string_view count_name) {
  const Locked array(c);
  Require(pieces.size() == array->elements.size() || (array->grows && pieces.size() > array->elements.size()),
          "TensorArray's size is not equal to the ", count_name, " (", array->elements.size(), " vs. ",
          pieces.size(), "), and the TensorArray is not marked as dynamically resizeable");
  for (int64_t i = 0; i < std::ssize(pieces); ++i) array->Write(i, std::move(pieces[i]));
  SetFlow(c);
}

void Unpack(KernelContext& c) { WriteAll(c, UnstackElements(c.input(1)), "number of rows"); }

void ArraySplit(KernelContext& c) {
  const Tensor& whole = c.input(1);
  Require(whole.rank() > 0, "Expected value to be at least a vector, but received shape: ", whole.shape());
  uint64_t total = 0;
  for (const int64_t length : c.input(2).span<int64_t>()) total += length;
  Require(c.input(2).rank() != 1 || static_cast<int64_t>(total) == whole.dim(0),
          "Expected sum of lengths to be equal to values.shape[0], but sum of lengths is ",
          static_cast<int64_t>(total), " and value's shape is: ", whole.shape());
  WriteAll(c, SplitElements(whole, c.input(2)), "size of lengths");
}

void CheckShapeOfEmpty(const PartialShape& shape, std::string_view action) {
  if (shape.IsFullyKnown()) return;
  throw Unimplemented("TensorArray has size zero, but element shape ", shape,
                      " is not fully defined. Currently only static shapes are supported when ", action,
                      " zero-size TensorArrays.");
}

// TensorArrayPack has no indices, and takes all.
class GatherFromArray : public Kernel {
 public:
  explicit GatherFromArray(const KernelSetup& setup)
      : element_shape_(setup.attrs.ShapeValue("element_shape")) {}

  void Run(KernelContext& c) const override {
    const Locked array(c);
    array->CheckDType(c.output_dtype(0));
    array->element_shape = array->element_shape.MergedWith(element_shape_);
    std::vector<Tensor> chosen;
    if (c.num_inputs() == 2) {
      for (int64_t i = 0; i < std::ssize(array->elements); ++i) chosen.push_back(array->Read(i));
    } else {
      for (const int64_t index : ReadIndexVector(c.input(1), "indices")) chosen.push_back(array->Read(index));
    }
    if (chosen.empty()) CheckShapeOfEmpty(array->element_shape, "packing");
    c.SetOutput(0, StackElements(chosen, array->dtype, array->element_shape));
  }

 private:
  PartialShape element_shape_;
};

class ArrayConcat : public Kernel {
 public:
  explicit ArrayConcat(const KernelSetup& setup)
      : row_shape_(setup.attrs.ShapeValue("element_shape_except0")) {}

  void Run(KernelContext& c) const override {
    const Locked array(c);
    array->CheckDType(c.output_dtype(0));
    std::vector<Tensor> all(array->elements.size());
    for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = array->Read(i);
    if (all.empty()) CheckShapeOfEmpty(row_shape_, "concatenating");
    std::vector<int64_t> lengths;
    c.SetOutput(0, ConcatElements(all, array->dtype, row_shape_, lengths));
    SetIndexVector(c, 1, lengths);
  }

 private:
  PartialShape row_shape_;
};

void ArraySize(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>(Locked(c)->elements.size())));
}

}  // namespace

void AddTensorArrayOps(OpRegistry& ops) {
  constexpr std::string_view kAttrs =
      " where dtype: type, element_shape: shape = unknown, dynamic_size: bool = false, "
      "clear_after_read: bool = true, tensor_array_name: string = ''";
  ops.Add<MakeArray>(
      Cat("stateful transient TensorArray(size: int32) -> (handle: ref string)", kAttrs, " => {...}"));
  ops.Add<MakeArray>(
      Cat("stateful transient TensorArrayV2(size: int32) -> (handle: string)", kAttrs, " => {...}"));
  ops.Add<MakeArray>(Cat("stateful transient TensorArrayV3(size: int32) -> (handle: resource, flow: float)",
                         kAttrs, ", identical_element_shapes: bool = false => {...} {}"));
  for (const char* form : {
           "(handle: string, flow_in: float) -> (grad_handle: ref string)",
           "V2(handle: string, flow_in: float) -> (grad_handle: string)",
           "V3(handle: resource, flow_in: float) -> (grad_handle: resource, flow_out: float)",
           "WithShape(handle: resource, flow_in: float, shape_to_prepend: int32) -> "
           "(grad_handle: resource, flow_out: float)",
       }) {
    ops.Add<ArrayGradient>(
        Cat("stateful transient TensorArrayGrad", form, " where source: string => {...} {}"));
  }
  constexpr std::string_view kWrites = ", flow_in: float) -> (flow_out: float) where T: type => {}";
  constexpr std::string_view kStacks =
      ", flow_in: float) -> (value: dtype) where dtype: type, element_shape: shape = unknown "
      "=> {? @element_shape}";
  ops.Add(Cat("stateful transient TensorArrayUnpack(handle: ref string, value: T", kWrites), Unpack);
  ops.Add<GatherFromArray>(Cat("stateful transient TensorArrayPack(handle: ref string", kStacks));
  for (const char* handle : {"(handle: ref string", "V2(handle: string", "V3(handle: resource"}) {
    const auto op = [&](std::string_view name, std::string_view inputs, std::string_view rest) {
      return Cat("stateful transient TensorArray", name, handle, inputs, rest);
    };
    ops.Add(op("Write", ", index: int32, value: T", kWrites), Write);
    ops.Add(op("Scatter", ", indices: int32, value: T", kWrites), ArrayScatter);
    ops.Add(op("Split", ", value: T, lengths: int64", kWrites), ArraySplit);
    ops.Add(op("Read", ", index: int32", ", flow_in: float) -> (value: dtype) where dtype: type => {...}"),
            Read);
    ops.Add<GatherFromArray>(op("Gather", ", indices: int32", kStacks));
    ops.Add<ArrayConcat>(op("Concat", ", flow_in: float",
                            ") -> (value: dtype, lengths: int64) where dtype: type, element_shape_except0: "
                            "shape = unknown => {? @element_shape_except0} {?}"));
    ops.Add(op("Size", ", flow_in: float", ") -> (size: int32) => {}"), ArraySize);
    ops.Add(op("Close", "", ") -> ()"), CloseResource<TensorArray>);
  }
}

}  // namespace runnel
