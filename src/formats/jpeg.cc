#include <cstdio>
// jpeglib.h needs FILE and size_t before it.
#include <jerror.h>
#include <jpeglib.h>

#include <algorithm>

#include "base/error.h"
#include "formats/image.h"
#include "formats/jump_guard.h"

namespace runnel {
namespace {

// Each scan of a progressive file takes a few bytes, and costs a pass over the whole image.
constexpr int kMaxScans = 500;

struct Errors : jpeg_error_mgr {
  Errors() {
    jpeg_std_error(this);
    output_message = [](j_common_ptr) {};
    error_exit = [](j_common_ptr codec) {
      Errors& self = *static_cast<Errors*>(codec->err);
      self.format_message(codec, self.text);
      std::longjmp(self.target, 1);
    };
  }

  std::jmp_buf target;
  char text[JMSG_LENGTH_MAX] = "";
};

class Decoder {
 public:
  Decoder(std::string_view file, bool recovers_truncated) : recovers_truncated_(recovers_truncated) {
    info_.err = &errors_;
    info_.client_data = this;
    source_.next_input_byte = reinterpret_cast<const JOCTET*>(file.data());
    source_.bytes_in_buffer = file.size();
    source_.init_source = source_.term_source = [](j_decompress_ptr) {};
    source_.fill_input_buffer = ReachEnd;
    source_.skip_input_data = Skip;
    source_.resync_to_restart = jpeg_resync_to_restart;
    progress_.progress_monitor = LimitScans;
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info_); }

  Shape ReadHeader() {
    Call([&] {
      jpeg_create_decompress(&info_);
      info_.src = &source_;
      info_.progress = &progress_;
      jpeg_read_header(&info_, TRUE);
    });
    return {info_.image_height, info_.image_width, info_.num_components};
  }

  Tensor Decode(const JpegDecoding& options) {
    const Shape stored = ReadHeader();
    const int channels = options.channels != 0 ? options.channels : std::min(info_.num_components, 3);
    Require(channels == 1 || channels == 3, "JPEG does not support ", channels, " channels; ask for 1 or 3");
    const bool has_inks = info_.jpeg_color_space == JCS_CMYK || info_.jpeg_color_space == JCS_YCCK;
    info_.out_color_space = channels == 1 ? JCS_GRAYSCALE : has_inks ? JCS_CMYK : JCS_RGB;
    info_.do_fancy_upsampling = options.fancy_upscaling ? TRUE : FALSE;
    info_.scale_num = 1;
    info_.scale_denom = options.ratio;
    info_.dct_method = options.accurate_dct ? JDCT_ISLOW : JDCT_IFAST;
    bool is_held_whole = false;
    Call([&] {
      jpeg_calc_output_dimensions(&info_);
      is_held_whole = jpeg_has_multiple_scans(&info_) != FALSE;
    });
    const int64_t height = info_.output_height;
    const int64_t width = info_.output_width;
    CheckImageSize(is_held_whole ? stored : Shape{height, width, stored[2]});
    const ImageWindow window = options.crop.value_or(ImageWindow{0, 0, height, width});
    Require(window.top >= 0 && window.left >= 0 && window.height > 0 && window.width > 0 &&
                window.top + window.height <= height && window.left + window.width <= width,
            "Invalid JPEG data or crop window: the window must have pixels and lie within ", height, " by ",
            width);
    Tensor image(DType::kUInt8, {window.height, window.width, channels});
    ReadRows(window, options.acceptable_fraction, image);
    return image;
  }

 private:
  static Decoder& Of(j_decompress_ptr info) { return *static_cast<Decoder*>(info->client_data); }

  static boolean ReachEnd(j_decompress_ptr info) {
    static constexpr JOCTET kEndMarker[] = {0xff, JPEG_EOI};
    if (!std::exchange(Of(info).recovers_truncated_, false)) ERREXIT(info, JERR_INPUT_EOF);
    info->src->next_input_byte = kEndMarker;
    info->src->bytes_in_buffer = sizeof(kEndMarker);
    return TRUE;
  }

  static void Skip(j_decompress_ptr info, long count) {
    const size_t skipped = std::min<size_t>(std::max(count, 0L), info->src->bytes_in_buffer);
    info->src->next_input_byte += skipped;
    info->src->bytes_in_buffer -= skipped;
  }

  static void LimitScans(j_common_ptr codec) {
    Decoder& self = *static_cast<Decoder*>(codec->client_data);
    if (self.info_.input_scan_number <= kMaxScans) return;
    std::snprintf(self.errors_.text, sizeof(self.errors_.text), "it has more than %d scans", kMaxScans);
    std::longjmp(self.errors_.target, 1);
  }

  template <class Body>
  void Call(const Body& body) {
    if (!RunsWithoutJump(errors_.target, body)) throw InvalidArgument("Invalid JPEG data: ", errors_.text);
  }

  void ReadRows(const ImageWindow& window, float acceptable_fraction, Tensor& image) {
    // The library widens a crop to whole blocks.
    auto left = static_cast<JDIMENSION>(window.left);
    auto width = static_cast<JDIMENSION>(window.width);
    Call([&] {
      jpeg_start_decompress(&info_);
      if (width < info_.output_width) jpeg_crop_scanline(&info_, &left, &width);
      if (window.top > 0) jpeg_skip_scanlines(&info_, window.top);
    });
    std::vector<JSAMPLE> line(size_t{info_.output_width} * info_.output_components);
    const JSAMPLE* wanted = line.data() + (window.left - left) * info_.output_components;
    const int64_t length = window.width * image.dim(2);
    uint8_t* const out = image.mutable_data<uint8_t>();
    int64_t rows = 0;
    const bool is_whole = RunsWithoutJump(errors_.target, [&] {
      for (; rows < window.height; ++rows) {
        JSAMPROW row = std::ssize(line) == length ? out + rows * length : line.data();
        jpeg_read_scanlines(&info_, &row, 1);
        if (info_.out_color_space == JCS_CMYK) {
          InksToRgb(wanted, window.width, out + rows * length);
        } else if (row == line.data()) {
          std::copy_n(wanted, length, out + rows * length);
        }
      }
    });
    const float fraction = static_cast<float>(rows) / static_cast<float>(window.height);
    Require(is_whole || (errors_.msg_code == JERR_INPUT_EOF && fraction >= acceptable_fraction),
            "Invalid JPEG data: ", errors_.text, ", after ", rows, " of ", window.height, " rows");
    std::fill(out + rows * length, out + image.elements(), 0);
  }

  // Adobe's programs store the inks inverted.
  void InksToRgb(const JSAMPLE* inks, int64_t pixels, uint8_t* out) const {
    const int flip = info_.saw_Adobe_marker != FALSE ? 0 : 255;
    for (int64_t i = 0; i < pixels; ++i, inks += 4) {
      for (int ink = 0; ink < 3; ++ink) *out++ = (inks[ink] ^ flip) * (inks[3] ^ flip) / 255;
    }
  }

  bool recovers_truncated_;
  Errors errors_;
  jpeg_source_mgr source_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct info_{};
};

struct Encoder : jpeg_destination_mgr {
  Encoder() : jpeg_destination_mgr{} {
    info.err = &errors;
    init_destination = [](j_compress_ptr codec) { Flush(codec, 0); };
    empty_output_buffer = [](j_compress_ptr codec) { return Flush(codec, sizeof(chunk)); };
    term_destination = [](j_compress_ptr codec) {
      Flush(codec, sizeof(chunk) - codec->dest->free_in_buffer);
    };
  }
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder() { jpeg_destroy_compress(&info); }

  static boolean Flush(j_compress_ptr codec, size_t size) {
    Encoder& self = *static_cast<Encoder*>(codec->dest);
    if (!TryAppend(self.file, self.chunk, size)) ERREXIT1(codec, JERR_OUT_OF_MEMORY, 0);
    self.next_output_byte = self.chunk;
    self.free_in_buffer = sizeof(chunk);
    return TRUE;
  }

  Errors errors;
  jpeg_compress_struct info{};
  JOCTET chunk[4096] = {};
  std::string file;
};

void Configure(jpeg_compress_struct& info, const Shape& shape, const JpegEncoding& options) {
  info.image_height = shape[0];
  info.image_width = shape[1];
  info.input_components = static_cast<int>(shape[2]);
  info.in_color_space = shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  info.optimize_coding = options.optimizes_size ? TRUE : FALSE;
  info.density_unit = options.density_per_cm ? 2 : 1;
  info.X_density = options.x_density;
  info.Y_density = options.y_density;
  jpeg_set_quality(&info, options.quality, TRUE);
  if (options.progressive) jpeg_simple_progression(&info);
  if (!options.downsamples_chroma) info.comp_info[0].h_samp_factor = info.comp_info[0].v_samp_factor = 1;
}

}  // namespace

Tensor DecodeJpeg(std::string_view file, const JpegDecoding& options) {
  return Decoder(file, options.recovers_truncated).Decode(options);
}

Shape JpegShape(std::string_view file) { return Decoder(file, false).ReadHeader(); }

std::string EncodeJpeg(const Tensor& image, const JpegEncoding& options) {
  CheckImageSize(image.shape());
  Require(image.dim(2) == 1 || image.dim(2) == 3, "image must have 1 or 3 channels, but has shape ",
          image.shape());
  const std::string xmp = std::string("http://ns.adobe.com/xap/1.0/") + '\0' + options.xmp_metadata;
  // The library's row type is not const, though it only reads.
  auto* const pixels = const_cast<JSAMPLE*>(image.data<uint8_t>());
  const int64_t length = image.dim(1) * image.dim(2);
  Encoder encoder;
  jpeg_compress_struct& info = encoder.info;
  const bool is_done = RunsWithoutJump(encoder.errors.target, [&] {
    jpeg_create_compress(&info);
    info.dest = &encoder;
    Configure(info, image.shape(), options);
    jpeg_start_compress(&info, TRUE);
    if (!options.xmp_metadata.empty()) {
      jpeg_write_marker(&info, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(xmp.data()), xmp.size());
    }
    while (info.next_scanline < info.image_height) {
      JSAMPROW row = pixels + info.next_scanline * length;
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  });
  Require(is_done, "JPEG encoding failed: ", encoder.errors.text);
  return std::move(encoder.file);
}

}  // namespace runnel
