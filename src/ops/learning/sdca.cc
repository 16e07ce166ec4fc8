// Stochastic dual coordinate ascent for linear models, after Shalev-Shwartz and Zhang (2013).

#include <absl/container/flat_hash_map.h>
#include <farmhash.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "ops/arguments.h"
#include "ops/random/distributions.h"
#include "ops/state/locked_variables.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

double Shrunk(double weight, double amount) {
  return std::copysign(std::max(std::abs(weight) - amount, 0.0), weight);
}

// Each is of one example with a weight of 1.
struct Loss {
  enum Kind : uint8_t { kLogistic, kSquared, kHinge, kSmoothHinge, kPoisson };
  static constexpr int kNewtonSteps = 10;

  double Label(float given) const {
    if (kind == kSquared) return given;
    if (kind == kPoisson)
      Require(given >= 0,
              "Only non-negative labels can be used with the Poisson log loss. Found example with label: ",
              given);
    if (kind == kPoisson) return given;
    Require(given == 0 || given == 1,
            "Only labels of 0.0 or 1.0 are supported right now. Found example with label: ", given);
    return given == 0 ? -1 : 1;
  }

  double Primal(double label, double prediction) const {
    const double margin = label * prediction;
    if (kind == kSquared) return std::pow(prediction - label, 2) / 2;
    if (kind == kPoisson) return std::exp(prediction) - margin;
    if (kind == kLogistic) return std::log1p(std::exp(-std::abs(margin))) + std::max(-margin, 0.0);
    const double shortfall = std::max(1 - margin, 0.0);
    return kind == kHinge ? shortfall : shortfall >= 1 ? shortfall - 0.5 : shortfall * shortfall / 2;
  }

  double Dual(double label, double dual) const {
    const auto entropy = [](double x) { return x > 0 ? x * std::log(x) : 0; };
    const double share = label * dual;
    if (kind == kSquared) return dual * (dual / 2 - label);
    if (kind == kPoisson) return label < dual ? DBL_MAX : entropy(label - dual) - (label - dual);
    if (kind == kLogistic) return entropy(share) + entropy(1 - share);
    return share < 0 || share > 1 ? DBL_MAX : -share + (kind == kSmoothHinge ? dual * dual / 2 : 0);
  }

  // `stiffness` is how far the prediction moves with the dual variable.
  double Updated(double label, double dual, double prediction, double stiffness) const {
    if (kind == kSquared) return dual + (label - dual - prediction) / (1 + stiffness);
    if (kind == kHinge || kind == kSmoothHinge) {
      const double smoothing = kind == kSmoothHinge ? 1 : 0;
      return label *
             std::clamp(label * (dual + (label - prediction - smoothing * dual) / (stiffness + smoothing)),
                        0.0, 1.0);
    }
    double x = kind == kPoisson && label > dual ? std::log(label - dual) : 0;
    const auto dual_at = [&] {
      return kind == kPoisson ? label - std::exp(x) : label * (1 + std::tanh(x)) / 2;
    };
    for (int step = 0; step < kNewtonSteps; ++step) {
      const double moved = prediction + stiffness * (dual_at() - dual);
      x -= kind == kPoisson
               ? (x - moved) / (1 + stiffness * std::exp(x))
               : (2 * label * x + moved) / (label * (2 + stiffness * (1 - std::pow(std::tanh(x), 2)) / 2));
    }
    return dual_at();
  }

  Kind kind;
};

// One value of an example, with its weight and the change to that weight.
struct Feature {
  float value;
  float weight;
  float* change;
};

class Sdca : public Kernel {
 public:
  explicit Sdca(const KernelSetup& setup)
      : loss_{static_cast<Loss::Kind>(setup.attrs.Choice(
            "loss_type",
            {"logistic_loss", "squared_loss", "hinge_loss", "smooth_hinge_loss", "poisson_loss"}))},
        sparse_(static_cast<int>(setup.attrs.Int("num_sparse_features"))),
        valued_(static_cast<int>(setup.attrs.Int("num_sparse_features_with_values"))),
        dense_(static_cast<int>(setup.attrs.Int("num_dense_features"))),
        l1_(setup.attrs.Float("l1")),
        l2_(setup.attrs.Float("l2")),
        partitions_(static_cast<double>(setup.attrs.Int("num_loss_partitions"))) {
    Require(sparse_ + dense_ > 0, "Requires at least one feature to train.");
  }

  void Run(KernelContext& c) const override {
    const int labels = 2 * sparse_ + valued_ + dense_ + 1;
    const std::span<const float> importance =
        WithRank(c.input(labels - 1), 1, "example_weights").span<float>();
    const int64_t count = std::ssize(importance);
    Require(c.input(labels).shape() == Shape{count} && c.input(c.num_inputs() - 1).shape() == Shape{count, 4},
            "example_labels and example_state_data must have a row for each of the ", count,
            " examples, and the state 4 columns");
    float* const states = c.SetOutput(0, c.input(c.num_inputs() - 1).Clone()).mutable_data<float>();
    std::vector<std::vector<Feature>> examples(count);
    for (int group = 0; group < sparse_; ++group) AddSparse(c, group, labels + 1, examples);
    for (int group = 0; group < dense_; ++group) AddDense(c, group, labels + 1 + 2 * sparse_, examples);
    // Examples often come sorted, which slows the ascent.
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    const Tensor shuffled = Shuffled({calls_++}, Tensor::Vector(order));
    for (const int64_t index : shuffled.span<int64_t>())
      Ascend(examples[index], loss_.Label(c.input(labels).data<float>()[index]), importance[index],
             states + 4 * index);
  }

 private:
  void AddSparse(KernelContext& c, int group, int first_ids,
                 std::vector<std::vector<Feature>>& examples) const {
    const std::span<const int64_t> owners = c.input(group).span<int64_t>();
    const std::span<const int64_t> features = c.input(sparse_ + group).span<int64_t>();
    const std::span<const int64_t> ids = c.input(first_ids + group).span<int64_t>();
    const Tensor& weights = c.input(first_ids + sparse_ + group);
    const Tensor* values = group < valued_ ? &c.input(2 * sparse_ + group) : nullptr;
    Require(owners.size() == features.size() && (values == nullptr || values->elements() == owners.size()) &&
                weights.elements() == ids.size(),
            "the indices, values and weights of sparse group ", group, " differ in length");
    CheckIndices(owners, c.input(group).shape(), std::ssize(examples), "sparse_example_indices");
    float* const changes =
        c.SetOutput(1 + group, Tensor::Zeros(DType::kFloat, weights.shape())).mutable_data<float>();
    absl::flat_hash_map<int64_t, size_t> places;
    for (size_t place = 0; place < ids.size(); ++place) places[ids[place]] = place;
    for (size_t entry = 0; entry < owners.size(); ++entry) {
      const auto found = places.find(features[entry]);
      Require(found != places.end(), "Found sparse feature indices out of valid range: ", features[entry]);
      examples[owners[entry]].push_back({values != nullptr ? values->data<float>()[entry] : 1,
                                         weights.data<float>()[found->second], changes + found->second});
    }
  }

  void AddDense(KernelContext& c, int group, int first_weights,
                std::vector<std::vector<Feature>>& examples) const {
    const Tensor& values = c.input(2 * sparse_ + valued_ + group);
    const Tensor& weights = c.input(first_weights + group);
    Require(values.shape() == Shape{std::ssize(examples), weights.elements()}, "dense group ", group, " is ",
            values, ", which does not fit its weights ", weights);
    float* const changes =
        c.SetOutput(1 + sparse_ + group, Tensor::Zeros(DType::kFloat, weights.shape())).mutable_data<float>();
    const float* value = values.data<float>();
    for (std::vector<Feature>& example : examples) {
      for (int64_t i = 0; i < weights.elements(); ++i)
        example.push_back({*value++, weights.data<float>()[i], changes + i});
    }
  }

  // The state is the dual variable, the two losses before the step, and the example's weight.
  void Ascend(const std::vector<Feature>& example, double label, double importance, float* state) const {
    double before = 0, now = 0, length = 0;
    for (const Feature& feature : example) {
      before += feature.value * Shrunk(feature.weight, l1_ / l2_);
      now += feature.value * Shrunk(feature.weight + *feature.change * partitions_, l1_ / l2_);
      length += feature.value * feature.value;
    }
    const double dual = state[0];
    const double updated = loss_.Updated(label, dual, now, partitions_ * importance * length / l2_);
    for (const Feature& feature : example)
      *feature.change += static_cast<float>(feature.value * (updated - dual) * importance / l2_);
    std::ranges::copy(std::array{updated, loss_.Primal(label, before) * importance,
                                 loss_.Dual(label, dual) * importance, importance},
                      state);
  }

  Loss loss_;
  int sparse_, valued_, dense_;
  double l1_, l2_, partitions_;
  mutable std::atomic<uint64_t> calls_ = 0;
};

class ShrinkWeights : public Kernel {
 public:
  explicit ShrinkWeights(const KernelSetup& setup)
      : amount_(setup.attrs.Float("l1") / setup.attrs.Float("l2")) {}

  void Run(KernelContext& c) const override {
    for (int index = 0; index < c.num_inputs(); ++index) {
      const auto variable = c.Lookup<Variable>(index);
      const std::lock_guard lock(variable->mutex);
      for (float& weight : variable->ValueToUpdate(c.handle(index)).mutable_span<float>())
        weight = static_cast<float>(Shrunk(weight, amount_));
    }
  }

 private:
  double amount_;
};

// A table keeps 0 and 1 for itself, so the low half is neither.
void FingerprintIds(KernelContext& c) {
  const Tensor& ids = WithRank(c.input(0), 1, "input");
  int64_t* out = c.Allocate(0, {ids.elements(), 2}).mutable_data<int64_t>();
  for (const std::string& id : ids.span<std::string>()) {
    const auto print = util::Fingerprint128(id.data(), id.size());
    *out++ = static_cast<int64_t>(util::Uint128Low64(print) - (util::Uint128Low64(print) < 2 ? 2 : 0));
    *out++ = static_cast<int64_t>(util::Uint128High64(print));
  }
}

}  // namespace

void AddSdcaOps(OpRegistry& ops) {
  constexpr std::string_view kPorts =
      "(sparse_example_indices: num_sparse_features * int64, sparse_feature_indices: num_sparse_features * "
      "int64, sparse_feature_values: num_sparse_features_with_values * float, dense_features: "
      "num_dense_features * float, example_weights: float, example_labels: float, sparse_indices: "
      "num_sparse_features * int64, sparse_weights: num_sparse_features * float, dense_weights: "
      "num_dense_features * float, example_state_data: float) -> (out_example_state_data: float, "
      "out_delta_sparse_weights: num_sparse_features * float, out_delta_dense_weights: num_dense_features * "
      "float) where loss_type: string, num_sparse_features: int, num_sparse_features_with_values: int, "
      "num_dense_features: int, l1: float, l2: float, num_loss_partitions: int, num_inner_iterations: int";
  ops.Add<Sdca>(Cat("hides_state SdcaOptimizer", kPorts, ", adaptative: bool = false => {...}"));
  ops.Add<Sdca>(Cat("hides_state SdcaOptimizerV2", kPorts, ", adaptive: bool = false => {...}"));
  ops.Add<ShrinkWeights>(
      "SdcaShrinkL1(weights: ref num_features * float) -> () where num_features: int, l1: float, l2: float");
  ops.Add("SdcaFprint(input: string) -> (output: int64) => {a 2}", FingerprintIds);
}

}  // namespace runnel
