#include "base/parallel.h"
#include "ops/nn/ctc_inputs.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using Labels = std::vector<int64_t>;

std::vector<Labels> LabelsByItem(const Tensor& indices, const Tensor& values, int64_t batch) {
  Require(indices.rank() == 2 && indices.dim(1) == 2, "labels_indices is not a matrix of two columns, but ",
          indices);
  Require(values.rank() == 1, "labels_values is not a vector, but ", values);
  Require(indices.dim(0) == values.dim(0),
          "labels_indices and labels_values must contain the same number of rows, but are ", indices, " and ",
          values);
  std::vector<Labels> labels(batch);
  std::pair<int64_t, int64_t> last = {-1, 0};
  for (int64_t i = 0; i < values.elements(); ++i) {
    const std::pair place = {indices.data<int64_t>()[2 * i], indices.data<int64_t>()[2 * i + 1]};
    Require(place.first >= 0 && place.first < batch && place.second >= 0 && place > last,
            "label SparseTensor is not valid: indices[", i, "] is out of bounds, out of order or repeated");
    labels[place.first].push_back(values.data<int32_t>()[i]);
    last = place;
  }
  return labels;
}

class CtcLoss : public Kernel {
 public:
  explicit CtcLoss(const KernelSetup& setup)
      : blank_is_first_(setup.op == "CTCLossV2"),
        collapses_(setup.attrs.Bool("preprocess_collapse_repeated")),
        merges_(setup.attrs.Bool("ctc_merge_repeated")),
        skips_long_labels_(setup.attrs.Bool("ignore_longer_outputs_than_inputs")) {}

  void Run(KernelContext& c) const override {
    const CtcInputs in(c.input(0), c.input(3), InvalidArgument);
    Require(in.batch() > 0, "batch_size must not be 0");
    const std::vector<Labels> labels = LabelsByItem(c.input(1), c.input(2), in.batch());
    Tensor loss = Tensor::Zeros(DType::kDouble, {in.batch()});
    Tensor gradient = Tensor::Zeros(DType::kDouble, in.scores.shape());
    const double item_ns =
        20.0 * in.scores.dim(0) * (in.classes() + 8.0 * c.input(2).elements() / in.batch());
    ParallelFor(in.batch(), item_ns, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t length = in.lengths[item];
        Require(length >= 0, "seq_len(", item, ") < 0");
        const Labels states = States(labels[item], item, in.classes());
        const bool fits = std::ssize(labels[item]) <= length;
        Require(fits || skips_long_labels_,
                "Not enough time for target transition sequence (required: ", labels[item].size(),
                ", available: ", length, ") in batch ", item,
                "; lengthen it, or set ignore_longer_outputs_than_inputs");
        if (fits)
          loss.mutable_data<double>()[item] = Align(in, item, states, gradient.mutable_data<double>());
      }
    });
    c.SetOutput(0, CastTo(c.output_dtype(0), loss));
    c.SetOutput(1, CastTo(c.output_dtype(1), gradient));
  }

 private:
  // The labels with a blank around each. A label from the last class on, which is the blank, ends them.
  Labels States(const Labels& labels, int64_t item, int64_t classes) const {
    Require(!labels.empty(), "Labels length is zero in batch ", item);
    const int64_t blank = blank_is_first_ ? 0 : classes - 1;
    Labels states = {blank};
    bool has_ended = false;
    for (size_t i = 0; i < labels.size(); ++i) {
      const int64_t label = labels[i];
      Require(label >= 0, "All labels must be nonnegative integers, but batch ", item, " has ", label);
      Require(!blank_is_first_ || (label > 0 && label < classes), "the label ", label, " is not in [1, ",
              classes, ")");
      if (!blank_is_first_ && label >= blank) {
        has_ended = true;
      } else if (i == 0 || !collapses_ || label != labels[i - 1]) {
        Require(!has_ended,
                "Saw a non-null label following a null label (index >= num_classes - 1) in batch ", item);
        states.insert(states.end(), {label, blank});
      }
    }
    return states;
  }

  // The forward-backward algorithm. Returns the loss, and writes the item's gradient.
  double Align(const CtcInputs& in, int64_t item, const Labels& states, double* gradient) const {
    const int64_t length = in.lengths[item];
    const int64_t count = std::ssize(states);
    const auto can_stay = [&](int64_t s) { return merges_ || s % 2 == 0; };
    const auto can_leap_to = [&](int64_t s) {
      return s % 2 == 1 && s > 1 && !(merges_ && states[s] == states[s - 2]);
    };
    std::vector<double> normalisers(length);
    Tensor table(DType::kDouble, {length, count});
    double* forward = table.mutable_data<double>();
    for (int64_t t = 0; t < length; ++t) {
      normalisers[t] = in.Normaliser(t, item);
      const std::span<const double> row = in.Row(t, item);
      for (int64_t k = 0; k < in.classes(); ++k)
        gradient[in.Offset(t, item) + k] = std::exp(row[k] - normalisers[t]);
      for (int64_t s = 0; s < count; ++s) {
        double reach = t == 0 && s < 2 ? 0 : kImpossible;
        const int64_t before = (t - 1) * count + s;
        if (t > 0 && can_stay(s)) reach = forward[before];
        if (t > 0 && s > 0) reach = LogAdd(reach, forward[before - 1]);
        if (t > 0 && can_leap_to(s)) reach = LogAdd(reach, forward[before - 2]);
        forward[t * count + s] = reach + row[states[s]] - normalisers[t];
      }
    }
    const double* ending = forward + length * count - 1;
    const double total = LogAdd(ending[0], count > 1 ? ending[-1] : kImpossible);
    if (total == kImpossible) return -total;

    // The log probability of the rest of the labels, after each state.
    std::vector<double> rest(count, kImpossible);
    std::fill(rest.end() - std::min<int64_t>(count, 2), rest.end(), 0);
    for (int64_t t = length - 1; t >= 0; --t) {
      const std::span<const double> row = in.Row(t, item);
      for (int64_t s = 0; s < count; ++s) {
        gradient[in.Offset(t, item) + states[s]] -= std::exp(forward[t * count + s] + rest[s] - total);
        rest[s] += row[states[s]] - normalisers[t];
      }
      for (int64_t s = 0; s < count; ++s) {
        if (!can_stay(s)) rest[s] = kImpossible;
        if (s + 1 < count) rest[s] = LogAdd(rest[s], rest[s + 1]);
        if (s + 2 < count && can_leap_to(s + 2)) rest[s] = LogAdd(rest[s], rest[s + 2]);
      }
    }
    return -total;
  }

  bool blank_is_first_;
  bool collapses_;
  bool merges_;
  bool skips_long_labels_;
};

}  // namespace

#define CTC_LOSS(type)                                                                                      \
  "(inputs: " type ", labels_indices: int64, labels_values: int32, sequence_length: int32) -> (loss: " type \
  ", gradient: " type                                                                                       \
  ") where preprocess_collapse_repeated: bool = false, ctc_merge_repeated: bool = true, "                   \
  "ignore_longer_outputs_than_inputs: bool = false"

void AddCtcLossOps(OpRegistry& ops) {
  ops.Add<CtcLoss>("CTCLoss" CTC_LOSS("T") ", T: type = float => {a[1]} {a}");
  ops.Add<CtcLoss>("CTCLossV2" CTC_LOSS("float") " => {a[1]} {a}");
}

}  // namespace runnel
