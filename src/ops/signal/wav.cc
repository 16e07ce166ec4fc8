#include "formats/wav.h"

#include <algorithm>

#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

template <class T>
T LittleEndianAt(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

// Chunks other than the format and the samples are passed over.
struct Wav {
  explicit Wav(std::string_view file) {
    Require(file.size() >= 12 && file.starts_with("RIFF") && file.substr(8, 4) == "WAVE",
            "the contents are no WAV file: they do not start with RIFF and WAVE");
    for (file.remove_prefix(12);;) {
      Require(file.size() >= 8, "the WAV file has no data chunk; it may be truncated");
      const size_t size = LittleEndianAt<uint32_t>(file, 4);
      const std::string_view body = file.substr(8, size);
      Require(body.size() == size, "a chunk of the WAV file claims ", size, " bytes but has ", body.size(),
              "; the file may be truncated");
      if (file.starts_with("fmt ")) ReadFormat(body);
      if (file.starts_with("data")) {
        Require(channels > 0, "the WAV file states no channels before its data");
        samples = body;
        return;
      }
      file.remove_prefix(std::min(file.size(), 8 + size + size % 2));
    }
  }

  void ReadFormat(std::string_view body) {
    Require(body.size() >= 16, "the WAV file's format chunk is too short");
    const auto encoding = LittleEndianAt<uint16_t>(body, 0);
    const auto bits = LittleEndianAt<uint16_t>(body, 14);
    Require(encoding == 1 && bits == 16, "the WAV file has ", bits, "-bit samples in encoding ", encoding,
            "; convert it to 16-bit PCM");
    channels = LittleEndianAt<uint16_t>(body, 2);
    sample_rate = LittleEndianAt<int32_t>(body, 4);
  }

  int64_t channels = 0;
  int32_t sample_rate = 0;
  std::string_view samples;
};

// Missing samples are silence, and missing channels repeat the last.
class DecodeWav : public Kernel {
 public:
  explicit DecodeWav(const KernelSetup& setup)
      : channels_(setup.attrs.Int("desired_channels")), samples_(setup.attrs.Int("desired_samples")) {}

  void Run(KernelContext& c) const override {
    const Wav wav(WithRank(c.input(0), 0, "contents").scalar<std::string>());
    const int64_t present = std::ssize(wav.samples) / 2 / wav.channels;
    const Shape shape{samples_ == -1 ? present : samples_, channels_ == -1 ? wav.channels : channels_};
    float* out = c.SetOutput(0, Tensor::Zeros(DType::kFloat, shape)).mutable_data<float>();
    for (int64_t sample = 0; sample < std::min(present, shape[0]); ++sample) {
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const int64_t position = sample * wav.channels + std::min(channel, wav.channels - 1);
        *out++ = static_cast<float>(LittleEndianAt<int16_t>(wav.samples, 2 * position)) / 32768;
      }
    }
    c.SetOutput(1, Tensor::Scalar(wav.sample_rate));
  }

 private:
  int64_t channels_;
  int64_t samples_;
};

void EncodeWav(KernelContext& c) {
  const Tensor& audio = WithRank(c.input(0), 2, "audio");
  c.SetOutput(0, Tensor::Scalar(WavFile(audio, ReadScalarIndex(c.input(1), "sample_rate"))));
}

}  // namespace

void AddWavOps(OpRegistry& ops) {
  ops.Add("EncodeWav(audio: float, sample_rate: int32) -> (contents: string) => {}", EncodeWav);
  ops.Add<DecodeWav>(
      "DecodeWav(contents: string) -> (audio: float, sample_rate: int32) where desired_channels: int = -1, "
      "desired_samples: int = -1 => {? ?} {}");
}

}  // namespace runnel
