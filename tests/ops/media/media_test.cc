#include <cmath>
#include <numbers>

#include "kernels/cast.h"
#include "support/op_harness.h"
#include "tensor/complex.h"

namespace runnel::test {
namespace {

using namespace std::string_view_literals;

TEST(Image, ResizingAndCropping) {
  const Tensor row = F32({1, 1, 2, 1}, {0, 12});
  const Tensor size = I32({2}, {1, 4});
  const Tensor box = F32({1, 4}, {0, 0, 1, 1.5});
  const auto wide = [](std::initializer_list<float> values) { return F32({1, 1, 4, 1}, values); };
  CheckOps({
      {"ResizeBilinear", {row, size}, {}, {wide({0, 6, 12, 12})}},
      {"ResizeBilinear", {row, size}, {{"align_corners", true}}, {wide({0, 4, 8, 12})}},
      {"ResizeBilinear", {row, size}, {{"half_pixel_centers", true}}, {wide({0, 3, 9, 12})}},
      {"ResizeBilinearGrad", {wide({1, 2, 4, 8}), row}, {}, {F32({1, 1, 2, 1}, {2, 13})}},
      {"ResizeNearestNeighbor", {row, size}, {}, {wide({0, 0, 12, 12})}},
      {"ResizeNearestNeighborGrad", {wide({1, 2, 4, 8}), I32({2}, {1, 2})}, {}, {F32({1, 1, 2, 1}, {3, 12})}},
      {"CropAndResize",
       {row, box, I32({1}, {0}), size},
       {{"extrapolation_value", 5.0F}},
       {wide({0, 6, 12, 5})}},
  });
  CheckOpFailures({
      {"ResizeBilinear", {row, I32({2}, {1, 0})}, {}, "must be positive"},
      {"ResizeNearestNeighbor", {F32({1, 0, 1, 1}, {}), size}, {}, "non-zero size"},
      {"CropAndResize", {row, box, I32({1}, {1}), size}, {}, "box_ind holds 1", Code::kOutOfRange},
  });
}

TEST(Image, Suppression) {
  // The first two overlap by a half.
  const Tensor boxes = F32({3, 4}, {0, 0, 1, 1, 1, 2, 0, 0, 5, 5, 6, 6});
  const Tensor scores = F32({3}, {0.8, 0.9, 0.1});
  const Tensor most = I32({}, {3});
  const Tensor low = F32({}, {0.4});
  CheckOps({
      {"NonMaxSuppressionV2", {boxes, scores, most, low}, {}, {I32({2}, {1, 2})}},
      {"NonMaxSuppressionV3", {boxes, scores, most, F32({}, {0.5}), low}, {}, {I32({2}, {1, 0})}},
      {"NonMaxSuppressionV4",
       {boxes, scores, most, low, low},
       {{"pad_to_max_output_size", true}},
       {I32({3}, {1, 0, 0}), I32({}, {1})}},
      {"NonMaxSuppressionV5",
       {boxes, scores, most, low, low, F32({}, {0.5})},
       {},
       {I32({2}, {1, 0}), F32({2}, {0.9, 0.8F * std::exp(-0.25F)})}},
  });
  CheckOpFailures({{"NonMaxSuppressionV2", {boxes, F32({1}, {1}), most, low}, {}, "one row for each"}});
}

TEST(Signal, TransformsAgreeWithTheirDefinition) {
  for (const int32_t length : {1, 2, 4, 6, 8, 15, 67, 134, 256}) {
    const Tensor x = Noise({length}, length);
    Tensor spectrum = Tensor::Zeros(DType::kComplex128, {length});
    for (int64_t k = 0; k < length; ++k) {
      for (int64_t i = 0; i < length; ++i) {
        const Complex128 turn = std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k * i) / length);
        spectrum.mutable_data<Complex128>()[k] += turn * static_cast<double>(x.data<float>()[i]);
      }
    }
    const Tensor half = CastTo(DType::kComplex64, spectrum.View(0, {length / 2 + 1}));
    CheckOps({
        {"FFT", {CastTo(DType::kComplex128, x)}, {}, {spectrum}},
        {"IFFT", {spectrum}, {}, {CastTo(DType::kComplex128, x)}},
        {"RFFT", {x, I32({1}, {length})}, {}, {half}},
        {"IRFFT", {half, I32({1}, {length})}, {}, {x}},
    });
  }
  CheckOpFailures({{"RFFT", {Noise({3}, 1), I32({1}, {4})}, {}, "at least 4"}});
}

TEST(Signal, Audio) {
  // Two mono samples at 8000 Hz, after a chunk of odd length.
  const std::string_view wav =
      "RIFF\x32\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e\0\0\2\0\x10\0"
      "LIST\1\0\0\0x\0data\4\0\0\0\0\x40\0\x80"sv;
  const Attrs longer = {{"desired_channels", Int(2)}, {"desired_samples", Int(3)}};
  const Attrs frames = {{"window_size", Int(4)}, {"stride", Int(2)}};
  const Attrs filters = {{"filterbank_channel_count", Int(2)}, {"dct_coefficient_count", Int(2)}};
  const Tensor silence = Tensor::Zeros(DType::kFloat, {1, 1, 9});
  CheckOps({
      {"DecodeWav", {Strings({}, {wav})}, {}, {F32({2, 1}, {0.5, -1}), I32({}, {8000})}},
      {"DecodeWav", {Strings({}, {wav})}, longer, {F32({3, 2}, {0.5, 0.5, -1, -1, 0, 0})}},
      {"AudioSpectrogram", {F32({5, 1}, {1, 1, 1, 1, 1})}, frames, {F32({1, 1, 3}, {2, 1, 0})}},
      {"Mfcc", {silence, I32({}, {8000})}, filters, {F32({1, 1, 2}, {2 * std::log(1e-12F), 0})}},
  });
  CheckOpFailures({{"Mfcc", {silence, I32({}, {4000})}, {}, "above half the sample rate"}});
  for (size_t size = 0; size < wav.size(); ++size) {
    CheckOpFailures({{"DecodeWav", {Strings({}, {wav.substr(0, size)})}, {}, "WAV file"}});
  }
}

}  // namespace
}  // namespace runnel::test
