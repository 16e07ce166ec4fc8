// The less common windows and cells, CTC, and ops that TensorFlow has retired or runs only on a GPU.

#include <cmath>

#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(UncommonLayers, Values) {
  const Tensor image = F32({1, 2, 2, 1}, {1, 4, 3, 2});
  const Attr ones = IntList({1, 1, 1, 1});
  const Attr whole = IntList({1, 2, 2, 1});
  const Attrs valid = {{"strides", ones}, {"rates", ones}, {"padding", Str("VALID")}};
  const Attrs solid = {{"strides", IntList({1, 1, 1, 1, 1})}, {"padding", Str("VALID")}};
  const Attrs norm = {{"variance_epsilon", 1.0F}, {"scale_after_normalization", true}};
  const auto voxel = [](float value) { return F32({1, 1, 1, 1, 1}, {value}); };
  const auto pixel = [](float value) { return F32({1, 1, 1, 1}, {value}); };
  const auto one = [](float value) { return F32({1}, {value}); };
  CheckOps({
      {"Dilation2D", {image, F32({2, 2, 1}, {0, 0, 2, 0})}, valid, {pixel(5)}},
      {"ExtractImagePatches",
       {image},
       {{"ksizes", whole}, {"strides", ones}, {"rates", ones}, {"padding", Str("VALID")}},
       {image.Reshaped({1, 1, 1, 4})}},
      {"Conv",
       {F32({2, 1, 1}, {1, 2}), F32({1, 1, 2, 1}, {3, 4})},
       {{"strides", ones},
        {"padding", Str("SAME")},
        {"data_format", Str("CHANNELS_FIRST")},
        {"batch_dims", Int(0)}},
       {F32({1, 1, 1}, {11})}},
      {"Conv3DBackpropInput", {voxel(2), voxel(3), voxel(5)}, solid, {voxel(15)}},
      {"Conv3DBackpropFilter", {voxel(2), voxel(3), voxel(5)}, solid, {voxel(10)}},
      {"MaxPoolGradGradWithArgmax",
       {image, F32({1, 2, 2, 1}, {5, 6, 7, 8}), I64({1, 1, 1, 1}, {1})},
       {{"ksize", whole}, {"strides", ones}, {"padding", Str("VALID")}},
       {pixel(6)}},
      {"FractionalAvgPool",
       {image},
       {{"pooling_ratio", AttrList{.floats = {1, 2, 1.5, 1}}}},
       {pixel(2.5), I64({2}, {0, 2}), I64({2}, {0, 2})}},
      {"BatchNormWithGlobalNormalization", {pixel(7), one(1), one(3), one(10), one(4)}, norm, {pixel(22)}},
      {"BatchNormWithGlobalNormalizationGrad",
       {pixel(7), one(1), one(3), one(4), pixel(1)},
       norm,
       {pixel(2), one(-2), one(-1.5), one(1), one(3)}},
      {"DataFormatVecPermute", {I32({4}, {1, 2, 3, 4})}, {}, {I32({4}, {1, 4, 2, 3})}},
  });
}

TEST(Ctc, Values) {
  // Two steps of even odds. Three of the four alignments give the label.
  const Tensor even = F32({2, 1, 2}, {0, 0, 0, 0});
  const Tensor place = I64({1, 2}, {0, 0});
  const Tensor length = I32({1}, {2});
  const Tensor loss = F32({1}, {-std::log(0.75F)});
  const float sixth = 1.0F / 6;
  CheckOps({
      {"CTCLoss",
       {even, place, I32({1}, {0}), length},
       {},
       {loss, F32({2, 1, 2}, {-sixth, sixth, -sixth, sixth})}},
      {"CTCLossV2",
       {even, place, I32({1}, {1}), length},
       {},
       {loss, F32({2, 1, 2}, {sixth, -sixth, sixth, -sixth})}},
      {"CTCBeamSearchDecoder",
       {even, length},
       {{"beam_width", Int(2)}, {"top_paths", Int(1)}},
       {place, I64({1}, {0}), I64({2}, {1, 1}), F32({1, 1}, {std::log(0.75F)})}},
  });
  CheckOpFailures({
      {"CTCLossV2", {even, place, I32({1}, {2}), length}, {}, "not in [1, 2)"},
      {"CTCLoss", {even, I64({1, 2}, {1, 0}), I32({1}, {0}), length}, {}, "out of bounds"},
      {"CTCGreedyDecoder", {even, I32({1}, {3})}, {}, "sequence_length(0)", Code::kFailedPrecondition},
  });
}

}  // namespace
}  // namespace runnel::test
