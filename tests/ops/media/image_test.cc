#include <random>

#include "kernels/cast.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

using namespace std::string_literals;

Tensor Bytes(const Shape& shape, std::initializer_list<int32_t> values) {
  return CastTo(DType::kUInt8, I32(shape, values));
}

Tensor Ramp() {
  Tensor image(DType::kUInt8, {17, 20, 3});
  for (int64_t i = 0; i < image.elements(); ++i) image.mutable_data<uint8_t>()[i] = 50 + i / 20;
  return image;
}

std::string Encoded(const std::string& op) { return RunOp(op, {Ramp()})[0].scalar<std::string>(); }

// Each is one row: a red pixel and a blue one.
std::string Gif() { return "GIF89a\2\0\1\0\x80\0\0\xff\0\0\0\0\xff,\0\0\0\0\2\0\1\0\0\2\2\x44\x0a\0;"s; }
std::string Bmp() {
  return "BM\x3e\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\2\0\0\0\1\0\0\0\1\0\x18\0"s + std::string(24, '\0') +
         "\0\0\xff\xff\0\0\0\0"s;
}

TEST(ImageFiles, Decode) {
  const Tensor jpeg = Tensor::Scalar(Encoded("EncodeJpeg"));
  CheckOps({
      {"DecodePng", {Tensor::Scalar(Encoded("EncodePng"))}, {}, {Ramp()}},
      {"DecodeGif", {Tensor::Scalar(Gif())}, {}, {Bytes({1, 1, 2, 3}, {255, 0, 0, 0, 0, 255})}},
      {"DecodeBmp", {Tensor::Scalar(Bmp())}, {}, {Bytes({1, 2, 3}, {255, 0, 0, 0, 0, 255})}},
      {"ExtractJpegShape", {jpeg}, {}, {I32({3}, {17, 20, 3})}},
  });
  EXPECT_TRUE(TensorsMatch(CastTo(DType::kFloat, RunOp("DecodeJpeg", {jpeg})[0]),
                           CastTo(DType::kFloat, Ramp()), 0.1));
}

TEST(ImageFiles, Refusals) {
  const std::string jpeg = Encoded("EncodeJpeg");
  std::string huge_jpeg = jpeg;
  huge_jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xf0\xf0\xf0\xf0");
  CheckOpFailures({
      {"DecodeImage", {Tensor::Scalar(huge_jpeg)}, {}, "too large"},
      {"DecodeImage", {Tensor::Scalar(Gif().replace(24, 4, "\xff\xff\xff\xff"))}, {}, "too large"},
      {"DecodeImage", {Tensor::Scalar(Bmp().replace(18, 4, "\xff\xff\xff\x7f"))}, {}, "too large"},
      {"DecodeJpeg", {Tensor::Scalar(jpeg.substr(0, jpeg.size() - 20))}, {}, "Premature end"},
      {"DecodePng", {Tensor::Scalar(Encoded("EncodePng").substr(0, 60))}, {}, "ends early"},
      {"DecodeAndCropJpeg", {Tensor::Scalar(jpeg), I32({4}, {0, 1, 17, 20})}, {}, "crop window"},
  });
}

TEST(ImageFiles, DamageGivesAnImageOrAnError) {
  std::mt19937 random(7);
  for (const std::string& file : {Encoded("EncodeJpeg"), Encoded("EncodePng"), Gif(), Bmp()}) {
    int refused = 0;
    for (int round = 0; round < 150; ++round) {
      std::string damaged = file.substr(0, round % 5 == 0 ? 1 + random() % file.size() : file.size());
      damaged[random() % damaged.size()] ^= static_cast<char>(1 << random() % 8);
      const Status status = Capture([&] { RunOp("DecodeImage", {Tensor::Scalar(damaged)}); });
      ASSERT_TRUE(status.ok() || status.code() == Code::kInvalidArgument) << status;
      refused += status.ok() ? 0 : 1;
    }
    EXPECT_GT(refused, 20);
  }
}

TEST(Image, FiltersAndColours) {
  const Tensor row = F32({1, 1, 4, 1}, {1, 3, 5, 9});
  const Tensor red = F32({1, 1, 3}, {1, 0, 0});
  const Tensor shift = F32({1, 8}, {1, 0, 1, 0, 1, 0, 0, 0});
  CheckOps({
      {"ResizeArea", {row, I32({2}, {1, 2})}, {}, {F32({1, 1, 2, 1}, {2, 7})}},
      {"ResizeBicubic", {row, I32({2}, {1, 2})}, {}, {F32({1, 1, 2, 1}, {1, 5})}},
      {"ImageProjectiveTransformV2",
       {row, shift, I32({2}, {1, 4})},
       {{"interpolation", Str("NEAREST")}},
       {F32({1, 1, 4, 1}, {3, 5, 9, 0})}},
      {"RGBToHSV", {F32({3}, {0, 1, 1})}, {}, {F32({3}, {0.5, 1, 1})}},
      {"AdjustHue", {red, F32({}, {-0.5})}, {}, {F32({1, 1, 3}, {0, 1, 1})}},
      {"AdjustContrastv2", {row, F32({}, {2})}, {}, {F32({1, 1, 4, 1}, {-2.5, 1.5, 5.5, 13.5})}},
  });
  CheckOpFailures({
      {"ResizeArea", {row, I32({2}, {1 << 30, 1 << 30})}, {}, "cannot", Code::kResourceExhausted},
      {"ScaleAndTranslate",
       {row, I32({2}, {1, 2}), F32({2}, {1, 0}), F32({2}, {0, 0})},
       {},
       "greater than zero"},
  });
}

TEST(Image, GlimpsesPastTheEdgeHaveNoiseInTheImagesRange) {
  for (const char* noise : {"uniform", "gaussian"}) {
    const Tensor glimpse =
        RunOp("ExtractGlimpseV2", {F32({1, 1, 2, 1}, {2, 3}), I32({2}, {9, 9}), F32({1, 2}, {0, 0})},
              {{"uniform_noise", false}, {"noise", Str(noise)}})[0];
    const std::span<const float> values = glimpse.span<float>();
    EXPECT_TRUE(std::all_of(values.begin(), values.end(), [](float x) { return x >= 2 && x <= 3; }));
    EXPECT_TRUE(std::any_of(values.begin(), values.end(), [](float x) { return x > 2 && x < 3; }));
  }
}

}  // namespace
}  // namespace runnel::test
