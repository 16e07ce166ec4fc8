#include "ops/io/feature_tensors.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// The three ops differ only in where their keys are. The dense defaults are always the last inputs.
class ParseExample : public Kernel {
 public:
  explicit ParseExample(const KernelSetup& setup)
      : dense_shapes_(setup.attrs.Shapes("dense_shapes")),
        sparse_(static_cast<int>(setup.attrs.TypeList("sparse_types").size())),
        dense_(static_cast<int>(setup.attrs.TypeList("Tdense").size())) {
    const Attrs& attrs = setup.attrs;
    Require(dense_shapes_.size() == dense_, "dense_shapes and Tdense differ in length");
    Require(attrs.Int(setup.op == "ParseExample" ? "Nsparse" : "num_sparse") == sparse_,
            "sparse_types must have one entry for each sparse feature");
    AddFeatures(attrs.TypeList("sparse_types"));
    AddFeatures(attrs.TypeList("Tdense"));
    if (setup.op == "ParseSingleExample") {
      max_rank_ = 0;
      std::vector<std::string> keys = attrs.Strings("sparse_keys");
      Require(keys.size() == sparse_, "sparse_keys and sparse_types differ in length");
      keys.insert(keys.end(), attrs.Strings("dense_keys").begin(), attrs.Strings("dense_keys").end());
      attribute_keys_ = std::move(keys);
    } else if (setup.op == "ParseExampleV2") {
      ragged_ = static_cast<int>(attrs.TypeList("ragged_value_types").size());
      Require(attrs.TypeList("ragged_split_types").size() == ragged_,
              "ragged_value_types and ragged_split_types differ in length");
      AddFeatures(attrs.TypeList("ragged_value_types"));
    } else {
      min_rank_ = 1;
    }
  }

  void Run(KernelContext& c) const override {
    const Shape& batch = c.input(0).shape();
    Require(batch.rank() >= min_rank_ && batch.rank() <= max_rank_, "the records must be a ",
            max_rank_ == 0 ? "scalar" : "vector", ", not ", batch);
    const std::vector<FeatureRequest> requests = Requests(c);
    std::span<const std::string> names;
    if (max_rank_ > 0) names = c.input(1).span<std::string>();
    const std::vector<FeatureColumn> columns = ParseExamples(c.input(0).span<std::string>(), requests, names);
    for (int i = 0; i < sparse_; ++i) {
      c.SetOutput(i, SparseIndices(columns[i], batch));
      c.SetOutput(sparse_ + i, columns[i].values);
      c.SetOutput(2 * sparse_ + i, SparseShape(columns[i], batch));
    }
    for (int i = 0; i < dense_; ++i) {
      const Tensor& fallback = c.input(c.num_inputs() - dense_ + i);
      c.SetOutput(3 * sparse_ + i, DenseFeature(columns[sparse_ + i], batch, dense_shapes_[i], fallback));
    }
    for (int i = 0; i < ragged_; ++i) {
      const FeatureColumn& column = columns[sparse_ + dense_ + i];
      const int values = 3 * sparse_ + dense_ + i;
      c.SetOutput(values, column.values);
      c.SetOutput(values + ragged_, RowSplits(column.counts, c.output_dtype(values + ragged_)));
    }
  }

 private:
  void AddFeatures(const std::vector<DType>& dtypes) {
    dtypes_.insert(dtypes_.end(), dtypes.begin(), dtypes.end());
  }

  std::vector<FeatureRequest> Requests(const KernelContext& c) const {
    std::vector<std::string> keys = attribute_keys_;
    // Inputs 0 and 1 are the records and their names.
    for (int i = 2; i < c.num_inputs() - dense_; ++i) {
      for (const std::string& key : c.input(i).span<std::string>()) keys.push_back(key);
    }
    Require(keys.size() == dtypes_.size(), "there are ", keys.size(), " keys for ", dtypes_.size(),
            " features");
    std::vector<FeatureRequest> requests(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) requests[i] = {std::move(keys[i]), dtypes_[i]};
    return requests;
  }

  std::vector<PartialShape> dense_shapes_;
  int sparse_;
  int dense_;
  int ragged_ = 0;
  int min_rank_ = 0;
  int max_rank_ = 1;
  // Of the sparse, then the dense, then the ragged features.
  std::vector<DType> dtypes_;
  std::vector<std::string> attribute_keys_;
};

}  // namespace

void AddExampleOps(OpRegistry& ops) {
  ops.Add<ParseExample>(
      "ParseExample(serialized: string, names: string, sparse_keys: Nsparse * string, "
      "dense_keys: Ndense * string, dense_defaults: Tdense) -> (sparse_indices: Nsparse * int64, "
      "sparse_values: sparse_types, sparse_shapes: Nsparse * int64, dense_values: Tdense) "
      "where Nsparse: int, Ndense: int, sparse_types: list(type), Tdense: list(type), "
      "dense_shapes: list(shape) => {? ?} {?} {?} {a @dense_shapes}");
  ops.Add<ParseExample>(
      "ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, "
      "ragged_keys: string, dense_defaults: Tdense) -> (sparse_indices: num_sparse * int64, "
      "sparse_values: sparse_types, sparse_shapes: num_sparse * int64, dense_values: Tdense, "
      "ragged_values: ragged_value_types, ragged_row_splits: ragged_split_types) where Tdense: list(type), "
      "num_sparse: int, sparse_types: list(type), ragged_value_types: list(type), "
      "ragged_split_types: list(type), dense_shapes: list(shape) => {? ?} {?} {?} {a @dense_shapes} {?}");
  ops.Add<ParseExample>(
      "ParseSingleExample(serialized: string, dense_defaults: Tdense) "
      "-> (sparse_indices: num_sparse * int64, sparse_values: sparse_types, "
      "sparse_shapes: num_sparse * int64, dense_values: Tdense) where num_sparse: int, "
      "sparse_keys: list(string), dense_keys: list(string), sparse_types: list(type), Tdense: list(type), "
      "dense_shapes: list(shape) => {? 1} {?} {1} {@dense_shapes}");
}

}  // namespace runnel
