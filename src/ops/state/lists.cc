// The TensorList ops. A list is a value; it is changed in place only where nothing else can see it.
#include <algorithm>

#include "ops/arguments.h"
#include "ops/shapes/rules.h"
#include "ops/state/containers.h"
#include "ops/state/handles.h"
#include "ops/state/sequences.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// A scalar -1 stands for an unknown rank.
PartialShape ReadElementShape(const Tensor& tensor) {
  if (tensor.rank() == 0 && tensor.ToInt() == -1) return {};
  Require(tensor.rank() <= 1, "Shape must be at most rank 1 but is rank ", tensor.rank());
  return PartialShape(WithRank(tensor, 1, "an element_shape other than -1").ToInts());
}

const TensorList& ListOf(const Variant& value, DType dtype) {
  const auto& list = VariantAs<TensorList>(value.get());
  Require(list.dtype == dtype, "Invalid data types; op elements ", dtype, " but list elements ", list.dtype);
  return list;
}
const TensorList& InputList(KernelContext& c) {
  return VariantAs<TensorList>(c.input(0).scalar<Variant>().get());
}
const TensorList& InputList(KernelContext& c, DType dtype) {
  return ListOf(c.input(0).scalar<Variant>(), dtype);
}

TensorList& NewList(KernelContext& c, DType dtype, PartialShape element_shape) {
  auto list = std::make_shared<TensorList>();
  list->dtype = dtype;
  list->element_shape = std::move(element_shape);
  c.SetOutput(0, Tensor::Scalar<Variant>(list));
  return *list;
}

TensorList& ListToChange(KernelContext& c, DType dtype) {
  InputList(c, dtype);
  return VariantToChange<TensorList>(c);
}

void CheckFits(const TensorList& list, const Shape& shape, int64_t index) {
  Require(list.element_shape.Admits(shape),
          "Tried to add a tensor with incompatible shape to a list at index ", index, ": it has shape ",
          shape, ", and the element_shape is ", list.element_shape);
}

int64_t CheckIndex(const TensorList& list, int64_t index, std::string_view action) {
  Require(index >= 0 && index < std::ssize(list.elements), "Trying to ", action, " element ", index,
          " in a list with ", list.elements.size(), " elements.");
  return index;
}

PartialShape ElementShape(const TensorList& list, const Tensor& given) {
  return ReadElementShape(given).MergedWith(list.element_shape);
}

Tensor ElementOrZeros(const TensorList& list, int64_t index, const Tensor& given_shape) {
  const Tensor& element = list.elements[CheckIndex(list, index, "access")];
  if (!element.has_value()) {
    return Tensor::Zeros(
        list.dtype,
        ShapeOfUnset(InferElementShape(ElementShape(list, given_shape), list.elements),
                     "Trying to read an uninitialized tensor but element_shape is not fully defined"));
  }
  // A list from another task can hold anything.
  Require(element.dtype() == list.dtype, "a list of ", list.dtype, " holds ", element);
  return element;
}

void Append(TensorList& list, Tensor element) {
  const int64_t size = std::ssize(list.elements);
  Require(list.max_size < 0 || size < list.max_size, "Tried to push item into a full list of ", size,
          " elements; raise max_num_elements");
  CheckSequenceLength(size + 1);
  list.elements.push_back(Stable(std::move(element)));
}

void ScatterInto(TensorList& list, const Tensor& whole, const Tensor& index_tensor) {
  const Dims indices = ReadIndexVector(index_tensor, "indices");
  std::vector<Tensor> pieces = UnstackElements(whole);
  Require(indices.size() == pieces.size(),
          "Invalid number of rows in input tensor. Expected: ", indices.size(), " Actual: ", pieces.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    Require(indices[i] >= 0, "Indices in TensorListScatter must all be non-negative, but one is ",
            indices[i]);
    if (indices[i] >= std::ssize(list.elements)) list.elements.resize(CheckSequenceLength(indices[i] + 1));
    list.elements[indices[i]] = std::move(pieces[i]);
  }
}

class MakeList : public Kernel {
 public:
  explicit MakeList(const KernelSetup& setup)
      : dtype_(setup.attrs.Type("element_dtype")), reserves_(setup.op == "TensorListReserve") {}

  void Run(KernelContext& c) const override {
    TensorList& list = NewList(c, dtype_, ReadElementShape(c.input(0)));
    if (reserves_) {
      list.elements.resize(CheckSequenceLength(ReadScalarIndex(c.input(1), "num_elements")));
    } else {
      list.max_size = ReadScalarIndex(c.input(1), "max_num_elements");
    }
  }

 private:
  DType dtype_;
  bool reserves_;
};

void FromTensor(KernelContext& c) {
  TensorList& list = NewList(c, c.input(0).dtype(), ReadElementShape(c.input(1)));
  list.elements = UnstackElements(c.input(0));
  CheckFits(list, c.input(0).shape().Sub(1, c.input(0).rank()), 0);
}

void Split(KernelContext& c) {
  TensorList& list = NewList(c, c.input(0).dtype(), ReadElementShape(c.input(1)));
  list.elements = SplitElements(c.input(0), c.input(2));
  Require(list.element_shape != PartialShape(Shape()),
          "TensorListSplit requires element_shape to be at least of rank 1, but saw: []");
  Require(RowShape(list.element_shape).Admits(c.input(0).shape().Sub(1, c.input(0).rank())), "tensor shape ",
          c.input(0).shape(), " is not compatible with element_shape ", list.element_shape);
}

void Scatter(KernelContext& c) {
  TensorList& list = NewList(c, c.input(0).dtype(), ReadElementShape(c.input(2)));
  const int64_t size = c.num_inputs() > 3 ? ReadScalarIndex(c.input(3), "num_elements") : -1;
  Require(size >= -1, "TensorListScatter expects num_elements >= -1, found: ", size);
  if (size != -1) {
    list.elements.resize(CheckSequenceLength(size));
    for (const int64_t index : ReadIndices(c.input(1))) {
      Require(index < size, "TensorListScatter: Trying to scatter at index ", index, " in list with size ",
              size);
    }
  }
  ScatterInto(list, c.input(0), c.input(1));
}

void ScatterIntoExisting(KernelContext& c) {
  ScatterInto(ListToChange(c, c.input(1).dtype()), c.input(1), c.input(2));
}

void PushBack(KernelContext& c) {
  Tensor item = c.input(1);
  TensorList& list = ListToChange(c, item.dtype());
  CheckFits(list, item.shape(), std::ssize(list.elements));
  Append(list, std::move(item));
}

void PushBackBatch(KernelContext& c) {
  const Tensor& lists = WithRank(c.input(0), 1, "input_handles");
  std::vector<Tensor> rows = UnstackElements(c.input(1));
  Require(std::ssize(rows) == lists.elements(), "there are ", rows.size(), " rows for ", lists.elements(),
          " lists");
  Tensor& results = c.Allocate(0, lists.shape());
  for (size_t i = 0; i < rows.size(); ++i) {
    auto list = std::make_shared<TensorList>(ListOf(lists.data<Variant>()[i], rows[i].dtype()));
    CheckFits(*list, rows[i].shape(), i);
    Append(*list, std::move(rows[i]));
    results.mutable_data<Variant>()[i] = std::move(list);
  }
}

void PopBack(KernelContext& c) {
  TensorList& list = ListToChange(c, c.output_dtype(1));
  Require(!list.elements.empty(), "Trying to pop from an empty list");
  c.SetOutput(1, ElementOrZeros(list, std::ssize(list.elements) - 1, c.input(1)));
  list.elements.pop_back();
}

void GetItem(KernelContext& c) {
  c.SetOutput(0, ElementOrZeros(InputList(c, c.output_dtype(0)), c.input(1).ToInt(), c.input(2)));
}

class SetItem : public Kernel {
 public:
  explicit SetItem(const KernelSetup& setup) : grows_(setup.attrs.Bool("resize_if_index_out_of_bounds")) {}

  void Run(KernelContext& c) const override {
    Tensor item = Stable(c.input(2));
    const int64_t index = c.input(1).ToInt();
    TensorList& list = ListToChange(c, item.dtype());
    if (grows_ && index >= std::ssize(list.elements)) list.elements.resize(CheckSequenceLength(index + 1));
    CheckFits(list, item.shape(), CheckIndex(list, index, "modify"));
    list.elements[index] = std::move(item);
  }

 private:
  bool grows_;
};

void Resize(KernelContext& c) {
  const int64_t size = ReadScalarIndex(c.input(1), "size");
  Require(size >= 0, "TensorListSlice expects size to be non-negative. Got: ", size);
  ListToChange(c, InputList(c).dtype).elements.resize(CheckSequenceLength(size));
}

void Length(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>(InputList(c).elements.size())));
}

void GetElementShape(KernelContext& c) {
  const PartialShape& shape = InputList(c).element_shape;
  if (shape.known_rank) return SetIndexVector(c, 0, shape.dims);
  SetIndexOutput(c, 0, {}, Dims{-1});
}

class Stack : public Kernel {
 public:
  explicit Stack(const KernelSetup& setup) : size_(setup.attrs.Int("num_elements")) {}

  void Run(KernelContext& c) const override {
    const TensorList& list = InputList(c, c.output_dtype(0));
    Require(size_ == -1 || size_ == std::ssize(list.elements), "num_elements is ", size_,
            " but the list has ", list.elements.size(), " elements");
    c.SetOutput(0, StackElements(list.elements, list.dtype, ElementShape(list, c.input(1))));
  }

 private:
  int64_t size_;
};

void GatherFromList(KernelContext& c) {
  const TensorList& list = InputList(c, c.output_dtype(0));
  std::vector<Tensor> chosen;
  for (const int64_t index : ReadIndices(c.input(1)))
    chosen.push_back(list.elements[CheckIndex(list, index, "gather")]);
  const Shape shape =
      ShapeOfUnset(InferElementShape(ElementShape(list, c.input(2)), chosen),
                   "Tried to gather uninitialized tensors from a list with non-fully-defined element_shape");
  c.SetOutput(0, StackElements(chosen, list.dtype, PartialShape(shape)));
}

class Concat : public Kernel {
 public:
  explicit Concat(const KernelSetup& setup) {
    if (setup.op == "TensorListConcat") shape_ = setup.attrs.ShapeValue("element_shape");
  }

  void Run(KernelContext& c) const override {
    const TensorList& list = InputList(c, c.output_dtype(0));
    const bool is_v2 = c.num_inputs() > 1;
    const PartialShape given = is_v2 ? ReadElementShape(c.input(1)) : shape_;
    Require(given != PartialShape(Shape()),
            "element_shape must not be empty: Concat requires elements to be at least vectors, found scalars "
            "instead");
    const PartialShape row = RowShape(given).MergedWith(RowShape(list.element_shape));
    std::vector<int64_t> lengths = is_v2 ? c.input(2).ToInts() : std::vector<int64_t>();
    if (const int64_t length = CommonLength(list, given, lengths.empty()); length >= 0) {
      lengths.assign(list.elements.size(), length);
    }
    c.SetOutput(0, ConcatElements(list.elements, list.dtype, row, lengths));
    SetIndexVector(c, 1, lengths);
  }

 private:
  // The length of unset elements, or -1: the declared one, or else the one that all the others share.
  static int64_t CommonLength(const TensorList& list, const PartialShape& given, bool may_infer) {
    for (const PartialShape* shape : {&list.element_shape, &given}) {
      if (shape->known_rank && shape->dims[0] >= 0) return shape->dims[0];
    }
    int64_t length = -1;
    for (const Tensor& element : list.elements) {
      if (!may_infer || !element.has_value() || element.rank() == 0) continue;
      if (length >= 0 && length != element.dim(0)) return -1;
      length = element.dim(0);
    }
    return length;
  }

  PartialShape shape_;
};

class ConcatLists : public Kernel {
 public:
  explicit ConcatLists(const KernelSetup& setup) : dtype_(setup.attrs.Type("element_dtype")) {}

  void Run(KernelContext& c) const override {
    Require(c.input(0).shape() == c.input(1).shape(),
            "the two tensors of lists differ in shape: ", c.input(0).shape(), " and ", c.input(1).shape());
    Tensor& results = c.Allocate(0, c.input(0).shape());
    for (int64_t i = 0; i < results.elements(); ++i) {
      auto list = std::make_shared<TensorList>(ListOf(c.input(0).data<Variant>()[i], dtype_));
      const TensorList& tail = ListOf(c.input(1).data<Variant>()[i], dtype_);
      Require(list->element_shape == tail.element_shape, "element shapes are not identical at index ", i,
              ": ", list->element_shape, " and ", tail.element_shape);
      CheckSequenceLength(std::ssize(list->elements) + std::ssize(tail.elements));
      list->elements.insert(list->elements.end(), tail.elements.begin(), tail.elements.end());
      results.mutable_data<Variant>()[i] = std::move(list);
    }
  }

 private:
  DType dtype_;
};

// As the library loads, since a graph's constants are decoded before any op is looked up.
[[gnu::constructor]] void RegisterDecoderOfLists() {
  RegisterVariantDecoder(std::string(TensorList::kTypeName), TensorList::Decode);
}

}  // namespace

void AddListOps(OpRegistry& ops) {
  // `rest` is any further attributes, and the shape formula.
  const auto typed = [](std::string_view head, std::string_view rest = "") {
    return Cat(head, " where element_dtype: type", rest);
  };
  const auto maker = [&](std::string_view head, std::string_view output = "output_handle") {
    return typed(Cat(head, " -> (", output, ": variant)"), ", shape_type: type => {}");
  };
  const auto editor = [&](std::string_view name, std::string_view inputs, std::string_view more = "") {
    return typed(Cat("TensorList", name, "(input_handle: variant, ", inputs, ") -> (output_handle: variant)"),
                 Cat(more, " => {}"));
  };
  ops.Add<MakeList>(maker("EmptyTensorList(element_shape: shape_type, max_num_elements: int32)", "handle"));
  ops.Add<MakeList>(maker("TensorListReserve(element_shape: shape_type, num_elements: int32)", "handle"));
  ops.Add(maker("TensorListFromTensor(tensor: element_dtype, element_shape: shape_type)"), FromTensor);
  ops.Add(maker("TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64)"), Split);
  ops.Add(maker("TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type)"),
          Scatter);
  ops.Add(maker("TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type, "
                "num_elements: int32)"),
          Scatter);

  ops.Add(editor("ScatterIntoExistingList", "tensor: element_dtype, indices: int32"), ScatterIntoExisting);
  ops.Add(editor("PushBack", "tensor: element_dtype"), PushBack);
  ops.Add<SetItem>(editor("SetItem", "index: int32, item: element_dtype",
                          ", resize_if_index_out_of_bounds: bool = false"));
  ops.Add("TensorListResize(input_handle: variant, size: int32) -> (output_handle: variant) => {}", Resize);
  ops.Add(typed("TensorListPushBackBatch(input_handles: variant, tensor: element_dtype) "
                "-> (output_handles: variant)",
                " => {a}"),
          PushBackBatch);
  ops.Add(typed("TensorListPopBack(input_handle: variant, element_shape: int32) -> "
                "(output_handle: variant, tensor: element_dtype)"),
          PopBack, shapes::ListItems);
  ops.Add<ConcatLists>(
      typed("TensorListConcatLists(input_a: variant, input_b: variant) -> (output: variant)", " => {a}"));

  ops.Add("TensorListLength(input_handle: variant) -> (length: int32) => {}", Length);
  ops.Add(
      "TensorListElementShape(input_handle: variant) -> (element_shape: shape_type) where shape_type: type "
      "=> {...}",
      GetElementShape);
  ops.Add(typed("TensorListGetItem(input_handle: variant, index: int32, element_shape: int32) -> (item: "
                "element_dtype)"),
          GetItem, shapes::ListItems);
  ops.Add(typed("TensorListGather(input_handle: variant, indices: int32, element_shape: int32) -> "
                "(values: element_dtype)"),
          GatherFromList, shapes::ListItems);
  ops.Add<Stack>(
      typed("TensorListStack(input_handle: variant, element_shape: int32) -> (tensor: element_dtype)",
            ", num_elements: int = -1"),
      shapes::ListItems);
  ops.Add<Concat>(typed("TensorListConcat(input_handle: variant) -> (tensor: element_dtype, lengths: int64)",
                        ", element_shape: shape = unknown => {...} {?}"));
  ops.Add<Concat>(
      typed("TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64) "
            "-> (tensor: element_dtype, lengths: int64)",
            ", shape_type: type => {...} {?}"));
}

}  // namespace runnel
