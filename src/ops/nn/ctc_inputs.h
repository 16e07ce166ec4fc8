#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/cast.h"
#include "ops/arguments.h"

namespace runnel {

// What the ops for connectionist temporal classification (Graves and others, 2006) share.

inline constexpr double kImpossible = -INFINITY;

// The logarithm of the sum of two probabilities, from theirs.
inline double LogAdd(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == kImpossible ? a : a + std::log1p(std::exp(b - a));
}

// Scores of [time, batch, classes], and the length of each sequence.
struct CtcInputs {
  // The loss and the decoders give different codes to lengths that do not fit.
  CtcInputs(const Tensor& inputs, const Tensor& sequence_length, ErrorMaker misfit)
      : scores(CastTo(DType::kDouble, inputs)), lengths(ReadIndices(sequence_length)) {
    Require(inputs.rank() == 3, "inputs is not a 3-Tensor, but ", inputs);
    Require(sequence_length.rank() == 1, "sequence_length is not a vector, but ", sequence_length);
    Require(inputs.dim(0) > 0 && classes() > 0, "max_time and num_classes must not be 0, but inputs is ",
            inputs);
    if (std::ssize(lengths) != batch()) {
      throw misfit("len(sequence_length) != batch_size: ", lengths.size(), " and ", batch());
    }
    for (int64_t item = 0; item < batch(); ++item) {
      if (lengths[item] > inputs.dim(0))
        throw misfit("sequence_length(", item, ") must be <= ", inputs.dim(0));
    }
  }

  int64_t batch() const { return scores.dim(1); }
  int64_t classes() const { return scores.dim(2); }
  int64_t Offset(int64_t time, int64_t item) const { return (time * batch() + item) * classes(); }
  std::span<const double> Row(int64_t time, int64_t item) const {
    return scores.span<double>().subspan(Offset(time, item), classes());
  }
  // What a row's scores exceed its log probabilities by.
  double Normaliser(int64_t time, int64_t item) const {
    const std::span<const double> row = Row(time, item);
    const double largest = *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (const double score : row) sum += std::exp(score - largest);
    return largest + std::log(sum);
  }

  Tensor scores;
  Dims lengths;
};

}  // namespace runnel
