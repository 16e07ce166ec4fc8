#include "ops/data/dataset.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "ops/arguments.h"
#include "ops/data/copies.h"
#include "ops/state/containers.h"
#include "ops/state/handles.h"

namespace runnel::data {
namespace {

constexpr int64_t kMaxParts = 1 << 20;

class DatasetKernel : public Kernel {
 public:
  DatasetKernel(const KernelSetup& setup, Dataset::Maker maker)
      : recipe_{setup.op, maker, std::make_shared<Attrs>(setup.attrs), {}, setup.device.files},
        functions_(setup.functions),
        calls_functions_(std::ranges::any_of(setup.attrs.entries(), [](const Attrs::Entry& entry) {
          const auto* list = std::get_if<AttrList>(&entry.second);
          return list != nullptr ? !list->functions.empty()
                                 : std::holds_alternative<FunctionAttr>(entry.second);
        })) {}

  void Run(KernelContext& c) const override {
    Dataset::Recipe recipe = recipe_;
    for (int index = 0; index < c.num_inputs(); ++index) recipe.inputs.push_back(Stable(c.TakeInput(index)));
    if (calls_functions_) recipe.functions = SharedFunctions::Keep(functions_);
    // TensorFlow does not unfold a dataset that another's function makes.
    if (c.call_depth() == 0 || c.step().node_states == nullptr) CopySharedDatasets(recipe.inputs);
    c.SetOutput(0, Dataset::Build(std::move(recipe)));
  }

 private:
  Dataset::Recipe recipe_;
  FunctionRuntime* functions_;
  bool calls_functions_;
};

class ListIterator : public Iterator {
 public:
  explicit ListIterator(std::shared_ptr<const std::vector<Element>> elements)
      : elements_(std::move(elements)) {}

  void Transfer(State& state) override { state.Of("list").Keep(next_); }

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    if (next_ >= elements_->size()) return Pull::kEnd;
    out = (*elements_)[next_++];
    return Pull::kElement;
  }

  std::shared_ptr<const std::vector<Element>> elements_;
  size_t next_ = 0;
};

void CheckCount(size_t expected, size_t count) {
  Require(expected == count, "Number of components does not match: expected ", expected, " but got ", count,
          "; declare the structure that the dataset has");
}

void CheckType(size_t component, DType expected, DType type) {
  Require(expected == type, "Data type mismatch at component ", component, ": expected ", expected,
          " but got ", type, "; declare the types that the dataset has");
}

template <class AnyShape>
void CheckShape(bool fits, size_t component, const PartialShape& expected, const AnyShape& shape) {
  Require(fits, "Incompatible shapes at component ", component, ": expected ", expected, " but got ", shape,
          "; declare the shapes that the dataset has");
}

}  // namespace

Structure Structure::Of(const Attrs& attrs) {
  if (!attrs.Has("output_shapes")) return {{DType::kString}, {PartialShape(Shape())}};
  Structure structure{attrs.TypeList(attrs.Has("Toutput_types") ? "Toutput_types" : "output_types"),
                      attrs.Shapes("output_shapes")};
  Require(structure.types.size() == structure.shapes.size(),
          "output_types and output_shapes differ in length");
  return structure;
}

std::shared_ptr<Attrs> Structure::AsAttrs() const {
  return std::make_shared<Attrs>(
      Attrs{{"output_shapes", AttrList{.shapes = shapes}}, {"output_types", AttrList{.types = types}}});
}

void Structure::Check(const Element& element) const {
  CheckCount(types.size(), element.size());
  for (size_t index = 0; index < types.size(); ++index) {
    CheckType(index, types[index], element[index].dtype());
    CheckShape(shapes[index].Admits(element[index].shape()), index, shapes[index], element[index].shape());
  }
}

void Structure::Check(const Structure& other) const {
  CheckCount(types.size(), other.types.size());
  for (size_t index = 0; index < types.size(); ++index) {
    CheckType(index, types[index], other.types[index]);
    CheckShape(Capture([&] { shapes[index].MergedWith(other.shapes[index]); }).ok(), index, shapes[index],
               other.shapes[index]);
  }
}

Tensor Dataset::Build(Recipe recipe) {
  const auto dataset = std::make_shared<Dataset>();
  dataset->recipe = std::move(recipe);
  dataset->structure = Structure::Of(dataset->attrs());
  dataset->may_draw = dataset->recipe.functions != nullptr;
  dataset->Inherit(dataset->recipe.inputs);
  for (const Tensor& input : dataset->recipe.inputs) dataset->parts_ += Is(input) ? From(input)->parts_ : 0;
  if (dataset->parts_ > kMaxParts) {
    throw ResourceExhausted("the dataset is made of more than ", kMaxParts,
                            " others; join many with flat_map");
  }
  dataset->opener_ = dataset->recipe.maker(*dataset);
  return Tensor::Scalar<Variant>(dataset);
}

Tensor Dataset::Of(Structure structure, std::vector<Element> listed) {
  const auto dataset = std::make_shared<Dataset>();
  dataset->structure = std::move(structure);
  dataset->cardinality = std::ssize(listed);
  for (const Element& element : listed) dataset->Inherit(element);
  dataset->elements = std::make_shared<const std::vector<Element>>(std::move(listed));
  dataset->opener_ = Opens<ListIterator>(dataset->elements);
  return Tensor::Scalar<Variant>(dataset);
}

Tensor Dataset::Of(Structure structure, int64_t cardinality, Opener opener) {
  const auto dataset = std::make_shared<Dataset>();
  dataset->structure = std::move(structure);
  dataset->cardinality = cardinality;
  dataset->opener_ = std::move(opener);
  return Tensor::Scalar<Variant>(dataset);
}

Tensor Dataset::WithInput(Tensor input) const {
  Recipe changed = recipe;
  changed.inputs[0] = std::move(input);
  return Build(std::move(changed));
}

void Dataset::Inherit(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::kVariant) continue;
    for (const Variant& value : tensor.span<Variant>()) {
      if (const auto* inner = dynamic_cast<const Dataset*>(value.get())) Inherit(*inner);
    }
  }
}

void Dataset::Inherit(const Dataset& input) {
  if (input.depth_ == kMaxNesting) {
    throw ResourceExhausted("datasets nest more than ", kMaxNesting, " deep; join many with flat_map");
  }
  depth_ = std::max(depth_, input.depth_ + 1);
  may_draw |= input.may_draw;
  for (const std::string& message : input.options) {
    std::erase(options, message);
    options.push_back(message);
  }
}

bool Dataset::Is(const Tensor& tensor) {
  return tensor.dtype() == DType::kVariant && tensor.rank() == 0 &&
         dynamic_cast<const Dataset*>(tensor.scalar<Variant>().get()) != nullptr;
}

DatasetPtr Dataset::From(const Tensor& tensor) {
  const auto& value = WithRank(tensor, 0, "a dataset").scalar<Variant>();
  return {value, &VariantAs<Dataset>(value.get())};
}

EncodedVariant Dataset::Encode() const {
  throw Unimplemented("a dataset cannot leave its task; place it and its iterator on one task");
}

// Serialised messages that are joined parse as their merge.
std::string Dataset::MergedOptions() const { return absl::StrJoin(options, ""); }

const Tensor& Dataset::Argument(int index) const {
  return recipe.inputs.at(index < 0 ? recipe.inputs.size() + index : index);
}

int64_t Dataset::Int(int index, std::string_view name) const {
  return ReadScalarIndex(Argument(index), name);
}

int64_t Dataset::Positive(int index, std::string_view name) const {
  const int64_t value = Int(index, name);
  Require(value > 0, name, " must be greater than zero, but is ", value);
  return value;
}

bool Dataset::Flag(int index, std::string_view name) const {
  return WithRank(Argument(index), 0, name).scalar<bool>();
}

const std::string& Dataset::Text(int index, std::string_view name) const {
  return WithRank(Argument(index), 0, name).scalar<std::string>();
}

Opener PassThrough(Dataset& dataset) {
  dataset.cardinality = dataset.Input()->cardinality;
  dataset.source_index = std::identity();
  return InputOf(dataset);
}

Opener InputOf(const Dataset& dataset) {
  return [input = dataset.Input()] { return input->Open(); };
}

IteratorPtr IterateOver(std::shared_ptr<const std::vector<Element>> elements) {
  return std::make_unique<ListIterator>(std::move(elements));
}

int64_t SureCount(int64_t cardinality, int64_t wanted) {
  return cardinality == kInfinite ? wanted : std::clamp<int64_t>(cardinality, 0, wanted);
}

int64_t CountTimes(int64_t cardinality, int64_t factor) {
  if (cardinality < 0) return cardinality;
  int64_t product = 0;
  return __builtin_mul_overflow(cardinality, factor, &product) ? kUnknown : product;
}

std::unique_ptr<Kernel> MakeDatasetKernel(const KernelSetup& setup, Dataset::Maker maker) {
  return std::make_unique<DatasetKernel>(setup, maker);
}

std::string DatasetSignature(std::string_view call, std::initializer_list<std::string_view> attrs) {
  std::string text = Cat("stateful ", call, " -> (handle: variant)", attrs.size() > 0 ? " where " : "");
  for (const std::string_view some : attrs) text += some;
  if (text.ends_with(", ")) text.resize(text.size() - 2);
  return text + " => {}";
}

}  // namespace runnel::data
