#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/data/state.h"
#include "runtime/registry.h"
#include "runtime/shared_functions.h"

namespace runnel::data {

// Cardinalities that are no count, and the setting that leaves a number to the runtime.
inline constexpr int64_t kInfinite = -1;
inline constexpr int64_t kUnknown = -2;
inline constexpr int64_t kAutotune = -1;

// The dtypes and shapes of an element's components.
struct Structure {
  // From output_types or Toutput_types, and output_shapes. An op with neither yields one string.
  static Structure Of(const Attrs& attrs);

  // As the attributes output_types and output_shapes.
  std::shared_ptr<Attrs> AsAttrs() const;

  // Both throw INVALID_ARGUMENT for a mismatch.
  void Check(const Element& element) const;
  void Check(const Structure& other) const;

  std::vector<DType> types;
  std::vector<PartialShape> shapes;
};

class Dataset;
class Seeds;
using DatasetPtr = std::shared_ptr<const Dataset>;

// The value that a dataset op makes. It is immutable once built, and remembers how it was made, so that it
// can be made again from other inputs.
class Dataset : public VariantValue {
 public:
  static constexpr std::string_view kTypeName = "dataset";

  // The op itself: checks the arguments, sets the cardinality if it is known, and says how to iterate.
  using Maker = Opener (*)(Dataset& dataset);
  struct Recipe {
    std::string op;
    Maker maker = nullptr;
    std::shared_ptr<const Attrs> attrs;
    std::vector<Tensor> inputs;
    FileAccess files;
    // Null if the op calls none.
    std::shared_ptr<SharedFunctions> functions;
    // Zero, or what tells apart the copies that CopySharedDatasets made.
    uint64_t copy = 0;
  };

  // As a scalar variant.
  static Tensor Build(Recipe recipe);
  // Those that no op made.
  static Tensor Of(Structure structure, std::vector<Element> listed);
  static Tensor Of(Structure structure, int64_t cardinality, Opener opener);
  // The same op, on another first input.
  Tensor WithInput(Tensor input) const;
  static bool Is(const Tensor& tensor);
  // Throws INVALID_ARGUMENT unless the tensor is one dataset.
  static DatasetPtr From(const Tensor& tensor);

  IteratorPtr Open() const { return opener_(); }
  EncodedVariant Encode() const override;
  std::string MergedOptions() const;

  // The op's arguments. A negative index counts from the last.
  const Attrs& attrs() const { return *recipe.attrs; }
  const Tensor& Argument(int index) const;
  DatasetPtr Input(int index = 0) const { return From(Argument(index)); }
  int64_t Int(int index, std::string_view name) const;
  int64_t Positive(int index, std::string_view name) const;
  bool Flag(int index, std::string_view name) const;
  const std::string& Text(int index, std::string_view name) const;

  Recipe recipe;
  Structure structure;
  int64_t cardinality = kUnknown;
  // Serialised Options messages, of which later ones override earlier ones.
  std::vector<std::string> options;
  // Whether it or one of its inputs has seeds or functions.
  bool may_draw = false;
  std::shared_ptr<Seeds> seeds;
  // Set if it only picks from its first input: which element of that stands at each place of this one.
  std::function<int64_t(int64_t index)> source_index;
  // Set if it was made of a list of elements.
  std::shared_ptr<const std::vector<Element>> elements;

 private:
  // From each dataset among `tensors`.
  void Inherit(const std::vector<Tensor>& tensors);
  void Inherit(const Dataset& input);

  Opener opener_;
  int depth_ = 1;
  // How many datasets a walk through its inputs meets, each as often as it is used.
  int64_t parts_ = 1;
};

// Each iterator is made from its own copy of `arguments`.
template <class T, class... Arguments>
Opener Opens(Arguments... arguments) {
  return [=]() -> IteratorPtr { return std::make_unique<T>(arguments...); };
}

// The same elements as the first input.
Opener PassThrough(Dataset& dataset);
// The same, for a dataset that makes other elements of them.
Opener InputOf(const Dataset& dataset);
// Over elements that are already there.
IteratorPtr IterateOver(std::shared_ptr<const std::vector<Element>> elements);

// How many of the first `wanted` elements are sure to exist.
int64_t SureCount(int64_t cardinality, int64_t wanted);
// A product of counts, which is unknown if it overflows.
int64_t CountTimes(int64_t cardinality, int64_t factor);

std::unique_ptr<Kernel> MakeDatasetKernel(const KernelSetup& setup, Dataset::Maker maker);

// Attributes that most ops have. Each ends with a comma, so that they can be joined.
inline constexpr std::string_view kTyped = "output_types: list(type), output_shapes: list(shape), ";
inline constexpr std::string_view kNamed = "metadata: string = '', ";
inline constexpr std::string_view kCalls = "f: func, Targuments: list(type), ";
inline constexpr std::string_view kOrdered = "deterministic: string = 'default', ";

// `call` is the op's name with its inputs. All are stateful, since a dataset cannot be folded to a constant.
std::string DatasetSignature(std::string_view call, std::initializer_list<std::string_view> attrs);

template <Dataset::Maker kMaker>
void AddDataset(OpRegistry& ops, std::string_view call, std::initializer_list<std::string_view> attrs) {
  ops.Add(DatasetSignature(call, attrs),
          [](const KernelSetup& setup) { return MakeDatasetKernel(setup, kMaker); });
}

}  // namespace runnel::data
