#include <algorithm>

#include "base/memory_limit.h"
#include "formats/image.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

const std::string& Contents(const KernelContext& c) {
  return WithRank(c.input(0), 0, "contents").scalar<std::string>();
}

int CheckBetween(int64_t value, int low, int high, std::string_view name) {
  Require(value >= low && value <= high, name, " must be in [", low, ",", high, "], but it is ", value);
  return static_cast<int>(value);
}

template <class From, class To>
Tensor Scaled(const Tensor& image, To factor) {
  Tensor result(kDTypeOf<To>, image.shape());
  To* out = result.mutable_data<To>();
  for (const From sample : image.span<From>()) *out++ = sample * factor;
  return result;
}

Tensor WithDType(const Tensor& image, DType dtype) {
  if (image.dtype() == dtype) return image;
  if (dtype == DType::kUInt16) return Scaled<uint8_t, uint16_t>(image, 256);
  return image.dtype() == DType::kUInt8 ? Scaled<uint8_t>(image, 1.0F / 255)
                                        : Scaled<uint16_t>(image, 1.0F / 65535);
}

// The ops for JPEG, PNG and GIF each read all three, since files are often misnamed.
class Decode : public Kernel {
 public:
  explicit Decode(const KernelSetup& setup) : op_(setup.op), dtype_(setup.output_types[0].dtype) {
    const Attrs& attrs = setup.attrs;
    const int64_t channels = op_ == "DecodeGif" ? 3 : attrs.Int("channels");
    Require(channels >= 0 && channels <= 4 && channels != 2, "`channels` must be 0, 1, 3 or 4, not ",
            channels);
    channels_ = jpeg_.channels = static_cast<int>(channels);
    Require(dtype_ == DType::kUInt8 || dtype_ == DType::kUInt16 || dtype_ == DType::kFloat,
            "images cannot be decoded as ", dtype_);
    first_frame_only_ = op_ == "DecodeImage" && !attrs.Bool("expand_animations");
    if (!op_.ends_with("Jpeg")) return;
    const int64_t ratio = attrs.Int("ratio");
    Require(ratio == 1 || ratio == 2 || ratio == 4 || ratio == 8, "ratio must be 1, 2, 4, or 8, not ", ratio);
    jpeg_.ratio = static_cast<int>(ratio);
    jpeg_.fancy_upscaling = attrs.Bool("fancy_upscaling");
    jpeg_.accurate_dct = attrs.Choice("dct_method", {"", "INTEGER_FAST", "INTEGER_ACCURATE"}) == 2;
    jpeg_.recovers_truncated = attrs.Bool("try_recover_truncated");
    jpeg_.acceptable_fraction = attrs.Float("acceptable_fraction");
  }

  void Run(KernelContext& c) const override {
    const ImageFormat format = DetectImageFormat(Contents(c));
    Require(Reads(format), "Trying to decode ", format, " format using ", op_, "; use DecodeImage");
    Tensor image = WithDType(Pixels(c, format), dtype_);
    if (op_ == "DecodeGif" && image.rank() == 3) image.Reshape(JoinShapes({1}, image.shape(), 0));
    if (image.rank() == 4 && op_ != "DecodeGif" && (op_ != "DecodeImage" || first_frame_only_)) {
      Require(image.dim(0) == 1, "Got ", image.dim(0), " frames; decode an animation with DecodeGif");
      image.Reshape(image.shape().Sub(1, 4));
    }
    c.SetOutput(0, std::move(image));
  }

 private:
  bool Reads(ImageFormat format) const {
    if (op_ == "DecodeAndCropJpeg") return format == ImageFormat::kJpeg;
    return op_ == "DecodeImage" || (op_ == "DecodeBmp") == (format == ImageFormat::kBmp);
  }

  Tensor Pixels(const KernelContext& c, ImageFormat format) const {
    const std::string& file = Contents(c);
    if (format == ImageFormat::kBmp) return DecodeBmp(file, channels_);
    if (format == ImageFormat::kPng) {
      return DecodePng(file, channels_, dtype_ == DType::kUInt8 ? dtype_ : DType::kUInt16);
    }
    if (format == ImageFormat::kGif) {
      Require(channels_ == 0 || channels_ == 3, "channels must be 0 or 3 for GIF, not ", channels_);
      return DecodeGif(file, first_frame_only_);
    }
    JpegDecoding options = jpeg_;
    if (c.num_inputs() == 2) {
      const Dims window = ReadIndexVector(c.input(1), "crop_window");
      Require(window.size() == 4, "crop_window must have four elements, but it is ", window);
      options.crop = {window[0], window[1], window[2], window[3]};
    }
    return DecodeJpeg(file, options);
  }

  std::string op_;
  DType dtype_;
  int channels_;
  bool first_frame_only_;
  JpegDecoding jpeg_;
};

void ExtractJpegShape(KernelContext& c) { SetIndexVector(c, 0, JpegShape(Contents(c)).dims()); }

class EncodeAsJpeg : public Kernel {
 public:
  explicit EncodeAsJpeg(const KernelSetup& setup)
      : format_(setup.attrs.Choice("format", {"", "grayscale", "rgb"})),
        options_{CheckBetween(setup.attrs.Int("quality"), 0, 100, "quality"),
                 setup.attrs.Bool("progressive"),
                 setup.attrs.Bool("optimize_size"),
                 setup.attrs.Bool("chroma_downsampling"),
                 setup.attrs.Choice("density_unit", {"in", "cm"}) == 1,
                 CheckBetween(setup.attrs.Int("x_density"), 0, 65535, "x_density"),
                 CheckBetween(setup.attrs.Int("y_density"), 0, 65535, "y_density"),
                 setup.attrs.String("xmp_metadata")} {}

  void Run(KernelContext& c) const override {
    const Tensor& image = WithRank(c.input(0), 3, "image");
    const int channels = format_ == 1 ? 1 : 3;
    Require(format_ == 0 || image.dim(2) == channels, "format specifies ", channels,
            " channels, but the image has shape ", image.shape());
    c.SetOutput(0, Tensor::Scalar(EncodeJpeg(image, options_)));
  }

 private:
  int format_;
  JpegEncoding options_;
};

void EncodeJpegVariableQuality(KernelContext& c) {
  const JpegEncoding options{CheckBetween(ReadScalarIndex(c.input(1), "quality"), 0, 100, "quality")};
  c.SetOutput(0, Tensor::Scalar(EncodeJpeg(WithRank(c.input(0), 3, "image"), options)));
}

class EncodeAsPng : public Kernel {
 public:
  explicit EncodeAsPng(const KernelSetup& setup)
      : compression_(CheckBetween(setup.attrs.Int("compression"), -1, 9, "compression")) {
    const DType dtype = setup.input_types[0].dtype;
    Require(dtype == DType::kUInt8 || dtype == DType::kUInt16, "a PNG cannot hold ", dtype);
  }

  void Run(KernelContext& c) const override {
    const Tensor& images = WithRankAtLeast(c.input(0), 3, "image");
    const Shape one = images.shape().Sub(images.rank() - 3, images.rank());
    CheckImageSize(one);
    int64_t first = 0;
    MemoryCharge charge;
    for (std::string& file :
         c.Allocate(0, images.shape().Sub(0, images.rank() - 3)).mutable_span<std::string>()) {
      file = EncodePng(images.View(first, one), compression_);
      charge.AddText(file.capacity());
      first += one.elements();
    }
  }

 private:
  int compression_;
};

}  // namespace

#define RUNNEL_DECODE_JPEG(head)                                                                    \
  head " -> (image: uint8) where channels: int = 0, ratio: int = 1, fancy_upscaling: bool = true, " \
       "try_recover_truncated: bool = false, acceptable_fraction: float = 1, dct_method: string = ''"

void AddImageCodecOps(OpRegistry& ops) {
  ops.Add<Decode>(RUNNEL_DECODE_JPEG("DecodeJpeg(contents: string)") " => {...}");
  ops.Add<Decode>(
      RUNNEL_DECODE_JPEG("DecodeAndCropJpeg(contents: string, crop_window: int32)") " => {? ? ?}");
  ops.Add<Decode>(
      "DecodePng(contents: string) -> (image: dtype) where channels: int = 0, dtype: type = uint8 => {...}");
  ops.Add<Decode>("DecodeBmp(contents: string) -> (image: uint8) where channels: int = 0 => {...}");
  ops.Add<Decode>("DecodeGif(contents: string) -> (image: uint8) => {...}");
  ops.Add<Decode>(
      "DecodeImage(contents: string) -> (image: dtype) where channels: int = 0, dtype: type = uint8, "
      "expand_animations: bool = true => {...}");
  ops.Add(
      "ExtractJpegShape(contents: string) -> (image_shape: output_type) where output_type: type = int32 "
      "=> {3}",
      ExtractJpegShape);
  ops.Add<EncodeAsJpeg>(
      "EncodeJpeg(image: uint8) -> (contents: string) where format: string = '', quality: int = 95, "
      "progressive: bool = false, optimize_size: bool = false, chroma_downsampling: bool = true, "
      "density_unit: string = 'in', x_density: int = 300, y_density: int = 300, xmp_metadata: string = '' "
      "=> {}");
  ops.Add("EncodeJpegVariableQuality(images: uint8, quality: int32) -> (contents: string) => {}",
          EncodeJpegVariableQuality);
  ops.Add<EncodeAsPng>(
      "EncodePng(image: T) -> (contents: string) where compression: int = -1, T: type = uint8 => {a[:-3]}");
}

}  // namespace runnel
