// Choosing points: the first centres of k-means, and Sobol's sequence.

#include <algorithm>
#include <bit>
#include <boost/random/detail/sobol_table.hpp>
#include <numeric>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/random/words.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Arthur and Vassilvitskii (2007): each centre is drawn by its squared distance from those before it, and the
// best of some tries is kept.
class KmeansPlusPlus {
 public:
  KmeansPlusPlus(const Tensor& points, uint64_t seed)
      : points_(points), words_({seed}), distances_(points.dim(0), 1), is_taken_(points.dim(0)) {}

  int64_t Next(int64_t tries) {
    std::pair<double, int64_t> best;
    std::vector<double> best_distances;
    for (int64_t attempt = 0; attempt < tries; ++attempt) {
      const int64_t point = Draw();
      std::vector<double> distances = DistancesWith(point);
      const double total = std::accumulate(distances.begin(), distances.end(), 0.0);
      if (attempt > 0 && !(total < best.first)) continue;
      best = {total, point};
      best_distances = std::move(distances);
    }
    distances_ = std::move(best_distances);
    is_taken_[best.second] = true;
    is_first_ = false;
    return best.second;
  }

 private:
  int64_t Draw() {
    if (is_first_) {
      const uint64_t low = *words_.Take(1);
      return static_cast<int64_t>((uint64_t{*words_.Take(1)} << 32 | low) % distances_.size());
    }
    double rest =
        UnitInterval<float>(words_.Take(1)) * std::accumulate(distances_.begin(), distances_.end(), 0.0);
    for (int64_t point = 0; point < std::ssize(distances_); ++point) {
      if ((rest -= distances_[point]) < 0) return point;
    }
    // Every point lies on a centre.
    return std::find(is_taken_.begin(), is_taken_.end(), false) - is_taken_.begin();
  }

  std::vector<double> DistancesWith(int64_t centre) const {
    const int64_t width = points_.dim(1);
    const float* const from = points_.data<float>() + centre * width;
    std::vector<double> distances(distances_.size());
    for (int64_t point = 0; point < std::ssize(distances); ++point) {
      for (int64_t i = 0; i < width; ++i)
        distances[point] += std::pow(points_.data<float>()[point * width + i] - from[i], 2);
      if (!is_first_) distances[point] = std::min(distances[point], distances_[point]);
    }
    return distances;
  }

  const Tensor& points_;
  WordReader words_;
  std::vector<double> distances_;
  std::vector<bool> is_taken_;
  bool is_first_ = true;
};

void ChooseCentres(KernelContext& c) {
  const Tensor& points = WithRank(c.input(0), 2, "points");
  const int64_t count = ReadScalarIndex(c.input(1), "num_to_sample");
  Require(count > 0 && count <= points.dim(0), "num_to_sample must be from 1 to the number of points, ",
          points.dim(0), ", but it is ", count);
  int64_t retries = ReadScalarIndex(c.input(3), "num_retries_per_sample");
  if (retries < 0) retries = 2 + static_cast<int64_t>(std::log(count));
  KmeansPlusPlus chooser(points, ReadScalarIndex(c.input(2), "seed"));
  std::vector<int64_t> rows(count);
  for (int64_t& row : rows) row = chooser.Next(std::min(retries, points.dim(0)) + 1);
  GatherRows(points, 1, points.dim(0), points.dim(1), rows, c.Allocate(0, {count, points.dim(1)}));
}

// The end of a Metropolis chain through the candidates, as in Bachem and others (2016).
void WalkChain(KernelContext& c) {
  const std::span<const float> distances = WithRank(c.input(0), 1, "distances").span<float>();
  Require(!distances.empty(), "distances must not be empty");
  WordReader words({static_cast<uint64_t>(ReadScalarIndex(c.input(1), "seed"))});
  int64_t chosen = 0;
  for (int64_t next = 1; next < std::ssize(distances); ++next) {
    if (distances[next] > UnitInterval<float>(words.Take(1)) * distances[chosen]) chosen = next;
  }
  c.SetOutput(0, Tensor::Scalar(chosen));
}

using SobolTable = boost::random::detail::qrng_tables::sobol;
constexpr int kSobolBits = 32;

// From Joe and Kuo's polynomials and first values, as fractions of 2^32.
std::array<uint32_t, kSobolBits> DirectionNumbers(int64_t dimension) {
  std::array<uint32_t, kSobolBits> numbers{};
  const uint32_t polynomial = dimension == 0 ? 0 : SobolTable::polynomial(dimension - 1);
  const int degree = dimension == 0 ? kSobolBits : static_cast<int>(std::bit_width(polynomial)) - 1;
  for (int bit = 0; bit < kSobolBits; ++bit) {
    if (bit < degree) {
      numbers[bit] = uint32_t{dimension == 0 ? 1U : SobolTable::minit(dimension - 1, bit)}
                     << (kSobolBits - 1 - bit);
      continue;
    }
    numbers[bit] = numbers[bit - degree] >> degree;
    for (int back = 1; back <= degree; ++back)
      numbers[bit] ^= (polynomial >> (degree - back) & 1) * numbers[bit - back];
  }
  return numbers;
}

// The sequence's first point, the origin, is left out.
void SampleSobol(KernelContext& c) {
  const int64_t dimensions = ReadScalarIndex(c.input(0), "dim");
  const int64_t count = ReadScalarIndex(c.input(1), "num_results");
  const int64_t skip = ReadScalarIndex(c.input(2), "skip");
  Require(dimensions >= 1, "dim must be at least one");
  Require(count >= 1, "num_results must be at least one");
  Require(skip >= 0, "skip must be non-negative");
  Require(count < INT32_MAX - skip, "num_results+skip must be less than ", INT32_MAX);
  Require(dimensions <= SobolTable::max_dimension, "dim must be at most ", +SobolTable::max_dimension);
  Tensor points(DType::kDouble, {count, dimensions});
  double* const out = points.mutable_data<double>();
  for (int64_t dimension = 0; dimension < dimensions; ++dimension) {
    const std::array numbers = DirectionNumbers(dimension);
    for (int64_t point = 0; point < count; ++point) {
      const auto index = static_cast<uint32_t>(skip + point + 1);
      uint32_t fraction = 0;
      for (uint32_t gray = index ^ index >> 1; gray != 0; gray &= gray - 1)
        fraction ^= numbers[std::countr_zero(gray)];
      out[point * dimensions + dimension] = std::ldexp(fraction, -kSobolBits);
    }
  }
  c.SetOutput(0, CastTo(c.output_dtype(0), points));
}

}  // namespace

void AddPointOps(OpRegistry& ops) {
  ops.Add(
      "KmeansPlusPlusInitialization(points: float, num_to_sample: int64, seed: int64, "
      "num_retries_per_sample: int64) -> (samples: float) => {*b a[1]}",
      ChooseCentres);
  ops.Add("KMC2ChainInitialization(distances: float, seed: int64) -> (index: int64) => {}", WalkChain);
  ops.Add(
      "expands SobolSample(dim: int32, num_results: int32, skip: int32) -> (samples: dtype) where dtype: "
      "type = float => {*b *a}",
      SampleSobol);
}

}  // namespace runnel
