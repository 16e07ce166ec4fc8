// Depthwise convolution and pooling. A thread makes kVector channels of one pixel.

extern "C" __global__ void run(const T* __restrict__ image, const T* __restrict__ filter,
                               const T* __restrict__ bias, const T* __restrict__ residual,
                               T* __restrict__ out) {
  const Index at = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * kVector;
  if (at >= kBatch * kOutHeight * kOutWidth * kOutChannels) return;
  const Index channel = at % kOutChannels;
  const Index pixel = at / kOutChannels;
  const Index top = pixel / kOutWidth % kOutHeight * kStrideY - kPaddingTop;
  const Index left = pixel % kOutWidth * kStrideX - kPaddingLeft;
  image += pixel / (kOutHeight * kOutWidth) * kHeight * kWidth * kChannels + channel / (kOutChannels / kChannels);

  constexpr bool kTakesMax = !kIsDepthwise && !kAverages;
  constexpr int kUnrolled = kWindowHeight * kWindowWidth <= 49 ? kWindowHeight * kWindowWidth : 4;
  float result[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) result[i] = kTakesMax ? -__int_as_float(0x7f800000) : 0;
  Index count = 0;
#pragma unroll kUnrolled
  for (Index tap = 0; tap < kWindowHeight * kWindowWidth; ++tap) {
    const Index y = top + tap / kWindowWidth * kDilationY;
    const Index x = left + tap % kWindowWidth * kDilationX;
    const bool is_inside = y >= 0 && y < kHeight && x >= 0 && x < kWidth;
    const bool counts = is_inside || kCountsPadding;
    float values[kVector] = {};
    float weights[kVector];
    if (is_inside) LoadPack(values, image + (y * kWidth + x) * kChannels);
    if constexpr (kIsDepthwise) LoadPack(weights, filter + tap * kOutChannels + channel);
    count += counts;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      if constexpr (kIsDepthwise) values[i] *= weights[i];
      if (counts) result[i] = kTakesMax ? Max(result[i], values[i]) : result[i] + values[i];
    }
  }
#pragma unroll
  for (int i = 0; kAverages && i < kVector; ++i) result[i] /= count;
  Finish<kHasBias, kHasResidual, kActivation>(result, bias + channel, residual + at, out + at);
}
