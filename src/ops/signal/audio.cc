#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/allocator.h"
#include "kernels/fourier.h"
#include "ops/arguments.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using std::numbers::pi;

class AudioSpectrogram : public Kernel {
 public:
  explicit AudioSpectrogram(const KernelSetup& setup)
      : window_(setup.attrs.Int("window_size")),
        stride_(setup.attrs.Int("stride")),
        is_squared_(setup.attrs.Bool("magnitude_squared")) {
    Require(window_ >= 2 && window_ <= 1 << 28 && stride_ >= 1,
            "window_size must be from 2 to 2^28 and stride positive, but they are ", window_, " and ",
            stride_);
  }

  void Run(KernelContext& c) const override {
    const Tensor& audio = WithRank(c.input(0), 2, "input");
    const int64_t channels = audio.dim(1);
    const int64_t frames = audio.dim(0) < window_ ? 0 : (audio.dim(0) - window_) / stride_ + 1;
    const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(window_));
    Tensor& out = c.Allocate(0, {channels, frames, length / 2 + 1});
    if (out.elements() == 0) return;

    const Scratch<double> hann(window_);
    for (int64_t i = 0; i < window_; ++i) hann[i] = 0.5 - 0.5 * std::cos(2 * pi * i / window_);
    Tensor windowed = Tensor::Zeros(DType::kDouble, {channels * frames, length});
    for (int64_t row = 0; row < channels * frames; ++row) {
      const float* samples = audio.data<float>() + row % frames * stride_ * channels + row / frames;
      double* frame = windowed.mutable_data<double>() + row * length;
      for (int64_t i = 0; i < window_; ++i) frame[i] = samples[i * channels] * hann[i];
    }
    const Scratch<Complex128> spectra(out.elements());
    TransformRealRows(windowed.data<double>(), channels * frames, length, spectra.data());
    float* result = out.mutable_data<float>();
    for (int64_t i = 0; i < out.elements(); ++i) {
      const auto power = static_cast<float>(std::norm(spectra[i]));
      result[i] = is_squared_ ? power : std::sqrt(power);
    }
  }

 private:
  int64_t window_;
  int64_t stride_;
  bool is_squared_;
};

double Mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

// Mel-frequency cepstral coefficients: triangular filters, a logarithm, and a cosine transform.
class Mfcc : public Kernel {
 public:
  explicit Mfcc(const KernelSetup& setup)
      : lowest_(setup.attrs.Float("lower_frequency_limit")),
        highest_(setup.attrs.Float("upper_frequency_limit")),
        filters_(setup.attrs.Int("filterbank_channel_count")),
        coefficients_(setup.attrs.Int("dct_coefficient_count")) {
    Require(lowest_ >= 0 && lowest_ < highest_,
            "the frequency limits must rise from 0 or more, but they are ", lowest_, " and ", highest_);
    Require(coefficients_ > 0 && coefficients_ <= filters_ && filters_ <= kMostFilters,
            "need 0 < dct_coefficient_count <= filterbank_channel_count <= ", kMostFilters, ", but they are ",
            coefficients_, " and ", filters_);
    for (int64_t i = 0; i < coefficients_; ++i) {
      for (int64_t j = 0; j < filters_; ++j) {
        cosines_.push_back(std::sqrt(2.0 / filters_) * std::cos(pi / filters_ * i * (j + 0.5)));
      }
    }
  }

  void Run(KernelContext& c) const override {
    const Tensor& powers = WithRank(c.input(0), 3, "spectrogram");
    const int64_t bins = powers.dim(2);
    float* out = c.Allocate(0, {powers.dim(0), powers.dim(1), coefficients_}).mutable_data<float>();
    const int64_t sample_rate = ReadScalarIndex(c.input(1), "sample_rate");
    Require(sample_rate > 0 && bins >= 2, "need a positive sample_rate and at least 2 frequencies, but got ",
            sample_rate, " and ", bins);
    if (powers.elements() == 0) return;
    const std::vector<Share> shares = Shares(bins, 0.5 * sample_rate / (bins - 1));
    // The two ends collect what falls outside the first and the last filter.
    std::vector<double> energies(filters_ + 2);
    for (int64_t frame = 0; frame < powers.elements() / bins; ++frame) {
      std::fill(energies.begin(), energies.end(), 0);
      for (const Share& share : shares) {
        const double magnitude =
            std::sqrt(static_cast<double>(powers.data<float>()[frame * bins + share.bin]));
        energies[share.below] += magnitude * (1 - share.rise);
        energies[share.below + 1] += magnitude * share.rise;
      }
      for (double& energy : energies) energy = std::log(std::max(energy, 1e-12));
      for (int64_t i = 0; i < coefficients_; ++i) {
        double sum = 0;
        for (int64_t j = 0; j < filters_; ++j) sum += cosines_[i * filters_ + j] * energies[j + 1];
        *out++ = static_cast<float>(sum);
      }
    }
  }

 private:
  static constexpr int64_t kMostFilters = 4096;

  // A frequency bin lies `rise` of the way from one filter's peak to the next.
  struct Share {
    int64_t bin;
    int64_t below;
    double rise;
  };

  std::vector<Share> Shares(int64_t bins, double bin_hertz) const {
    Require(highest_ / bin_hertz < bins, "upper_frequency_limit ", highest_,
            " is above half the sample rate; lower it");
    const double spacing = (Mel(highest_) - Mel(lowest_)) / (filters_ + 1);
    std::vector<Share> shares;
    for (auto bin = static_cast<int64_t>(1.5 + lowest_ / bin_hertz); bin <= highest_ / bin_hertz; ++bin) {
      const double position = (Mel(bin * bin_hertz) - Mel(lowest_)) / spacing;
      const int64_t below = std::clamp<int64_t>(static_cast<int64_t>(position), 0, filters_);
      shares.push_back({bin, below, position - below});
    }
    return shares;
  }

  double lowest_;
  double highest_;
  int64_t filters_;
  int64_t coefficients_;
  std::vector<double> cosines_;
};

}  // namespace

void AddAudioOps(OpRegistry& ops) {
  ops.Add<AudioSpectrogram>(
      "AudioSpectrogram(input: float) -> (spectrogram: float) where window_size: int, stride: int, "
      "magnitude_squared: bool = false",
      shapes::Spectrogram);
  ops.Add<Mfcc>(
      "Mfcc(spectrogram: float, sample_rate: int32) -> (output: float) "
      "where upper_frequency_limit: float = 4000, lower_frequency_limit: float = 20, "
      "filterbank_channel_count: int = 40, dct_coefficient_count: int = 13 "
      "=> {a[0] a[1] @dct_coefficient_count}");
}

}  // namespace runnel
