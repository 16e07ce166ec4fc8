#include "kernels/fourier.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "base/error.h"
#include "base/parallel.h"

namespace runnel {
namespace {

// Eigen's time grows with the length's largest prime factor.
bool HasOnlySmallFactors(int64_t length) {
  for (int64_t factor = 2; factor < 64; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

// The forward transform at one length. It keeps working space, so each thread needs its own.
class Transform {
 public:
  explicit Transform(int64_t length) : length_(length) {
    // Eigen counts in int, and the convolution may be four times as long.
    Require(length <= 1 << 28, "a Fourier transform of length ", length, " is too long; the limit is 2^28");
    eigen_.SetFlag(Eigen::FFT<double>::HalfSpectrum);
    work_.resize(HasOnlySmallFactors(length) ? length : std::bit_ceil<uint64_t>(2 * length));
    if (std::ssize(work_) != length) PrepareChirp();
  }

  int64_t length() const { return length_; }

  void InPlace(Complex128* x) {
    if (!chirp_.empty()) return Convolve(x);
    if (length_ == 1) return;
    std::copy_n(x, length_, work_.data());
    eigen_.fwd(x, work_.data(), length_);
  }

  void OfReals(const double* x, Complex128* out) {
    if (chirp_.empty() && length_ % 4 == 0 && length_ > 4) return eigen_.fwd(out, x, length_);
    std::vector<Complex128> row(x, x + length_);
    InPlace(row.data());
    std::copy_n(row.begin(), length_ / 2 + 1, out);
  }

 private:
  // Bluestein's method turns any length into a convolution whose length is a power of two.
  void PrepareChirp() {
    const int64_t size = std::ssize(work_);
    for (int64_t i = 0; i < length_; ++i) {
      chirp_.push_back(
          std::polar(1.0, -std::numbers::pi * static_cast<double>(i * i % (2 * length_)) / length_));
      work_[i] = work_[(size - i) % size] = std::conj(chirp_[i]);
    }
    filter_.resize(size);
    spectrum_.resize(size);
    eigen_.fwd(filter_.data(), work_.data(), size);
  }

  void Convolve(Complex128* x) {
    const int64_t size = std::ssize(work_);
    for (int64_t i = 0; i < size; ++i) work_[i] = i < length_ ? x[i] * chirp_[i] : 0;
    eigen_.fwd(spectrum_.data(), work_.data(), size);
    for (int64_t i = 0; i < size; ++i) spectrum_[i] *= filter_[i];
    eigen_.inv(work_.data(), spectrum_.data(), size);
    for (int64_t i = 0; i < length_; ++i) x[i] = work_[i] * chirp_[i];
  }

  int64_t length_;
  Eigen::FFT<double> eigen_;
  std::vector<Complex128> work_;
  std::vector<Complex128> chirp_;
  std::vector<Complex128> filter_;
  std::vector<Complex128> spectrum_;
};

// Preparing a transform takes longer than running it once, so each thread keeps its last short one.
std::shared_ptr<Transform> TransformOf(int64_t length) {
  constexpr int64_t kLongestKept = 1 << 14;
  thread_local std::shared_ptr<Transform> kept;
  if (length > kLongestKept) return std::make_shared<Transform>(length);
  if (kept == nullptr || kept->length() != length) kept = std::make_shared<Transform>(length);
  return kept;
}

constexpr double kNsPerValue = 15;

}  // namespace

void TransformRows(Complex128* x, int64_t rows, int64_t length, bool is_inverse) {
  ParallelFor(rows, kNsPerValue * length, [&](int64_t begin, int64_t end) {
    const auto transform = TransformOf(length);
    for (Complex128* row = x + begin * length; row < x + end * length; row += length) {
      transform->InPlace(row);
      if (!is_inverse) continue;
      // The inverse is the forward transform, read backwards.
      std::reverse(row + 1, row + length);
      for (int64_t i = 0; i < length; ++i) row[i] /= static_cast<double>(length);
    }
  });
}

void TransformRealRows(const double* x, int64_t rows, int64_t length, Complex128* out) {
  ParallelFor(rows, kNsPerValue * length / 2, [&](int64_t begin, int64_t end) {
    const auto transform = TransformOf(length);
    for (int64_t row = begin; row < end; ++row)
      transform->OfReals(x + row * length, out + row * (length / 2 + 1));
  });
}

}  // namespace runnel
