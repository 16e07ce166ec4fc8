#include <algorithm>

#include "ops/io/feature_tensors.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// The context and the feature lists each have features of these kinds, in this order.
struct Section {
  Section(const Attrs& attrs, const std::string& name, const char* dense_types, bool has_ragged)
      : shapes(attrs.Shapes(name + "_dense_shapes")) {
    const auto add = [&](std::string_view list) {
      dtypes.insert(dtypes.end(), attrs.TypeList(list).begin(), attrs.TypeList(list).end());
      return static_cast<int>(attrs.TypeList(list).size());
    };
    sparse = add(name + "_sparse_types");
    dense = add(dense_types);
    ragged = has_ragged ? add(name + "_ragged_value_types") : 0;
    const bool counts_dense = !has_ragged || name != "context";
    Require(attrs.Int("N" + name + "_sparse") == sparse && shapes.size() == dense &&
                (!counts_dense || attrs.Int("N" + name + "_dense") == dense) &&
                (!has_ragged || attrs.TypeList(name + "_ragged_split_types").size() == ragged),
            "the attributes disagree on how many ", name, " features there are");
  }

  std::vector<PartialShape> shapes;
  std::vector<DType> dtypes;
  int sparse, dense, ragged;
};

// The three ops differ in where their keys are, and the older ones lack some outputs.
class ParseSequences : public Kernel {
 public:
  explicit ParseSequences(const KernelSetup& setup)
      : is_single_(setup.op == "ParseSingleSequenceExample"),
        is_v2_(setup.op == "ParseSequenceExampleV2"),
        context_(setup.attrs, "context", "Tcontext_dense", is_v2_),
        lists_(setup.attrs, "feature_list", "feature_list_dense_types", is_v2_) {
    if (is_single_ || is_v2_) return;
    for (const char* kind :
         {"context_sparse", "context_dense", "feature_list_sparse", "feature_list_dense"}) {
      const std::vector<std::string>& keys = setup.attrs.Strings(Cat(kind, "_keys"));
      Require(keys.size() == setup.attrs.Int(Cat("N", kind)), kind, "_keys has the wrong length");
      attribute_keys_.insert(attribute_keys_.end(), keys.begin(), keys.end());
    }
    optional_lists_ = setup.attrs.Strings("feature_list_dense_missing_assumed_empty");
  }

  void Run(KernelContext& c) const override {
    const Shape& batch = c.input(0).shape();
    Require(batch.rank() == (is_single_ ? 0 : 1) || (is_v2_ && batch.rank() == 0), "the records must be a ",
            is_single_ ? "scalar" : "vector", ", not ", batch);
    const std::vector<FeatureRequest> requests = Requests(c);
    const std::vector<FeatureColumn> columns =
        ParseSequenceExamples(c.input(0).span<std::string>(), requests,
                              c.input(is_single_ ? c.num_inputs() - 1 : 1).span<std::string>());
    const int defaults = c.num_inputs() - context_.dense - (is_single_ ? 1 : 0);
    int first = 0;
    int output = 0;
    for (const Section* section : {&context_, &lists_}) {
      const auto emit = [&](int count, const auto& build) {
        for (int i = 0; i < count; ++i, ++output) c.SetOutput(output, build(columns[first + i], i));
      };
      const auto values = [](const FeatureColumn& x, int) { return x.values; };
      const bool is_list = section == &lists_;
      emit(section->sparse, [&](const FeatureColumn& x, int) { return SparseIndices(x, batch); });
      emit(section->sparse, values);
      emit(section->sparse, [&](const FeatureColumn& x, int) { return SparseShape(x, batch); });
      first += section->sparse;
      emit(section->dense, [&](const FeatureColumn& x, int i) {
        if (!is_list) return DenseFeature(x, batch, section->shapes[i], c.input(defaults + i));
        const auto absent = std::ranges::find(x.steps, FeatureColumn::kAbsent);
        if (absent != x.steps.end() && !IsOptional(c, i, requests[first + i].key)) {
          throw InvalidArgument(RecordName(x.names, absent - x.steps.begin()), ", Feature list '", x.key,
                                "' is required but could not be found; add it, or allow it to be missing");
        }
        return DenseFeatureList(x, batch, section->shapes[i].ToShape());
      });
      emit(is_list && !is_single_ ? section->dense : 0,
           [&](const FeatureColumn& x, int) { return Lengths(x.steps, batch); });
      first += section->dense;
      emit(section->ragged, values);
      emit(is_list ? section->ragged : 0,
           [&](const FeatureColumn& x, int) { return RowSplits(x.steps, c.output_dtype(output)); });
      emit(section->ragged,
           [&](const FeatureColumn& x, int) { return RowSplits(x.counts, c.output_dtype(output)); });
      first += section->ragged;
    }
  }

 private:
  static constexpr int kOptionalFlags = 8;

  std::vector<FeatureRequest> Requests(const KernelContext& c) const {
    std::vector<std::string> keys = attribute_keys_;
    const int end = is_v2_ ? kOptionalFlags : c.num_inputs() - context_.dense - (is_single_ ? 1 : 0);
    const int counts[] = {context_.sparse, context_.dense, context_.ragged,
                          lists_.sparse,   lists_.dense,   lists_.ragged};
    for (int i = 2; i < end; ++i) {
      const int wanted = is_v2_ ? counts[i - 2] : 1;
      Require(c.input(i).elements() == wanted, "input ", i, " must have ", wanted, " keys, but has shape ",
              c.input(i).shape());
      for (const std::string& key : c.input(i).span<std::string>()) keys.push_back(key);
    }
    std::vector<FeatureRequest> requests;
    for (const Section* section : {&context_, &lists_}) {
      for (const DType dtype : section->dtypes)
        requests.push_back({keys[requests.size()], dtype, section == &lists_});
    }
    return requests;
  }

  bool IsOptional(const KernelContext& c, int index, const std::string& key) const {
    if (is_v2_) {
      const std::span<const bool> flags = c.input(kOptionalFlags).span<bool>();
      Require(flags.size() == lists_.dense, "feature_list_dense_missing_assumed_empty has the wrong length");
      return flags[index];
    }
    const std::span<const std::string> names = is_single_ ? c.input(1).span<std::string>() : optional_lists_;
    return std::find(names.begin(), names.end(), key) != names.end();
  }

  bool is_single_;
  bool is_v2_;
  Section context_;
  Section lists_;
  std::vector<std::string> attribute_keys_;
  std::vector<std::string> optional_lists_;
};

}  // namespace

#define RUNNEL_CONTEXT                                                                                  \
  " -> (context_sparse_indices: Ncontext_sparse * int64, context_sparse_values: context_sparse_types, " \
  "context_sparse_shapes: Ncontext_sparse * int64, context_dense_values: Tcontext_dense, "
#define RUNNEL_LISTS                                                                      \
  "feature_list_sparse_indices: Nfeature_list_sparse * int64, "                           \
  "feature_list_sparse_values: feature_list_sparse_types, "                               \
  "feature_list_sparse_shapes: Nfeature_list_sparse * int64, feature_list_dense_values: " \
  "feature_list_dense_types"
#define RUNNEL_ATTRS                                                                                \
  ") where Ncontext_sparse: int = 0, Nfeature_list_sparse: int = 0, Nfeature_list_dense: int = 0, " \
  "context_sparse_types: list(type) = [], Tcontext_dense: list(type) = [], "                        \
  "context_dense_shapes: list(shape) = [], feature_list_sparse_types: list(type) = [], "            \
  "feature_list_dense_types: list(type) = [], feature_list_dense_shapes: list(shape) = [], "

void AddSequenceExampleOps(OpRegistry& ops) {
  ops.Add<ParseSequences>(
      "ParseSequenceExample(serialized: string, debug_name: string, context_dense_defaults: "
      "Tcontext_dense)" RUNNEL_CONTEXT RUNNEL_LISTS
      ", feature_list_dense_lengths: Nfeature_list_dense * int64" RUNNEL_ATTRS
      "Ncontext_dense: int = 0, feature_list_dense_missing_assumed_empty: list(string), "
      "context_sparse_keys: list(string), context_dense_keys: list(string), "
      "feature_list_sparse_keys: list(string), feature_list_dense_keys: list(string) => {? ?} {?} {?} {...}");
  ops.Add<ParseSequences>(
      "ParseSequenceExampleV2(serialized: string, debug_name: string, context_sparse_keys: string, "
      "context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string, "
      "feature_list_dense_keys: string, feature_list_ragged_keys: string, "
      "feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: Tcontext_dense)" RUNNEL_CONTEXT
      "context_ragged_values: context_ragged_value_types, context_ragged_row_splits: "
      "context_ragged_split_types, " RUNNEL_LISTS
      ", feature_list_dense_lengths: Nfeature_list_dense * int64, "
      "feature_list_ragged_values: feature_list_ragged_value_types, "
      "feature_list_ragged_outer_splits: feature_list_ragged_split_types, "
      "feature_list_ragged_inner_splits: feature_list_ragged_split_types" RUNNEL_ATTRS
      "context_ragged_value_types: list(type) = [], context_ragged_split_types: list(type) = [], "
      "feature_list_ragged_value_types: list(type) = [], feature_list_ragged_split_types: list(type) = [] "
      "=> {? ?} {?} {?} {...}");
  ops.Add<ParseSequences>(
      "ParseSingleSequenceExample(serialized: string, feature_list_dense_missing_assumed_empty: string, "
      "context_sparse_keys: Ncontext_sparse * string, context_dense_keys: Ncontext_dense * string, "
      "feature_list_sparse_keys: Nfeature_list_sparse * string, "
      "feature_list_dense_keys: Nfeature_list_dense * string, context_dense_defaults: Tcontext_dense, "
      "debug_name: string)" RUNNEL_CONTEXT RUNNEL_LISTS RUNNEL_ATTRS
      "Ncontext_dense: int = 0 => {? ?} {?} {?} {...}");
}

}  // namespace runnel
