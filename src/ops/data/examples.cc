// A dataset that parses batches of tf.Example records.
#include <algorithm>
#include <numeric>

#include "ops/data/read_ahead.h"
#include "ops/io/feature_tensors.h"
#include "ops/sparse/boxes.h"

namespace runnel::data {
namespace {

class ExampleColumns {
 public:
  explicit ExampleColumns(const Dataset& dataset)
      : dense_shapes_(dataset.attrs().Shapes("dense_shapes")),
        defaults_(dataset.recipe.inputs.begin() + 2, dataset.recipe.inputs.end()),
        split_types_(dataset.attrs().TypeList("ragged_split_types")) {
    const auto request = [&](std::string_view keys, std::string_view types) {
      const std::vector<std::string>& names = dataset.attrs().Strings(keys);
      const std::vector<DType>& dtypes = dataset.attrs().TypeList(types);
      Require(names.size() == dtypes.size(), keys, " and ", types, " differ in length");
      for (size_t index = 0; index < names.size(); ++index)
        requests_.push_back({names[index], dtypes[index]});
      return names.size();
    };
    Require(request("dense_keys", "Tdense") == dense_shapes_.size(),
            "dense_shapes and Tdense differ in length");
    sparse_end_ = dense_shapes_.size() + request("sparse_keys", "sparse_types");
    Require(request("ragged_keys", "ragged_value_types") == split_types_.size(),
            "ragged_value_types and ragged_split_types differ in length");
    order_.resize(requests_.size());
    std::iota(order_.begin(), order_.end(), 0);
    const auto key_of = [&](size_t index) -> const std::string& { return requests_[index].key; };
    std::ranges::sort(order_, {}, key_of);
    if (const auto twice = std::ranges::adjacent_find(order_, {}, key_of); twice != order_.end())
      throw InvalidArgument("Duplicate key not allowed: ", key_of(*twice));
  }

  Element Parse(const Element& records) const {
    Require(records.size() == 1, "the input must be one tensor of serialised examples");
    const std::vector<FeatureColumn> columns = ParseExamples(records[0].span<std::string>(), requests_);
    const Shape batch{records[0].elements()};
    Element out;
    for (const size_t index : order_) out.push_back(Component(index, columns[index], batch));
    return out;
  }

 private:
  Tensor Component(size_t index, const FeatureColumn& column, const Shape& batch) const {
    if (index < dense_shapes_.size())
      return DenseFeature(column, batch, dense_shapes_[index], defaults_[index]);
    if (index < sparse_end_)
      return BoxSparse(SparseIndices(column, batch), column.values, SparseShape(column, batch));
    const Tensor splits = RowSplits(column.counts, split_types_[index - sparse_end_]);
    return Tensor::Scalar(DecodeVariant({std::string(kRaggedVariant), "", {splits, column.values}}));
  }

  std::vector<PartialShape> dense_shapes_;
  std::vector<Tensor> defaults_;
  std::vector<DType> split_types_;
  // The dense, then the sparse, then the ragged.
  std::vector<FeatureRequest> requests_;
  size_t sparse_end_;
  // The components are in the order of their keys.
  std::vector<size_t> order_;
};

Opener ParseExampleBatches(Dataset& dataset) {
  dataset.cardinality = dataset.Input()->cardinality;
  return InParallel(InputOf(dataset), ReadAheadOptions::ForCalls(dataset, 1),
                    std::bind_front(&ExampleColumns::Parse, std::make_shared<const ExampleColumns>(dataset)));
}

}  // namespace

void AddExampleDatasetOps(OpRegistry& ops) {
  constexpr std::string_view kInputs =
      "(input_dataset: variant, num_parallel_calls: int64, dense_defaults: Tdense)";
  constexpr std::string_view kFeatures =
      "sparse_keys: list(string), dense_keys: list(string), sparse_types: list(type), Tdense: list(type), "
      "dense_shapes: list(shape), ragged_keys: list(string) = [], ragged_value_types: list(type) = [], "
      "ragged_split_types: list(type) = [], ";
  AddDataset<ParseExampleBatches>(ops, Cat("ParseExampleDataset", kInputs),
                                  {kFeatures, kTyped, "sloppy: bool = false"});
  AddDataset<ParseExampleBatches>(ops, Cat("ParseExampleDatasetV2", kInputs), {kFeatures, kTyped, kOrdered});
}

}  // namespace runnel::data
