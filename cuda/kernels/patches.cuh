// Lays the window of each pixel out as a row of kRowLength, so that a product can convolve. Zeros fill it up.

extern "C" __global__ void run(const T* __restrict__ image, T* __restrict__ patches) {
  const Index at = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * kVector;
  if (at >= kBatch * kOutHeight * kOutWidth * kRowLength) return;
  const Index pixel = at / kRowLength;
  const Index top = pixel / kOutWidth % kOutHeight * kStrideY - kPaddingTop;
  const Index left = pixel % kOutWidth * kStrideX - kPaddingLeft;
  image += pixel / (kOutHeight * kOutWidth) * kHeight * kWidth * kChannels;

  constexpr int kRun = kChannels % kVector == 0 ? kVector : 1;
  float row[kVector];
#pragma unroll
  for (int first = 0; first < kVector; first += kRun) {
    const Index column = at % kRowLength + first;
    const Index tap = column / kChannels;
    const Index y = top + tap / kWindowWidth * kDilationY;
    const Index x = left + tap % kWindowWidth * kDilationX;
    float values[kRun] = {};
    if (tap < kWindowHeight * kWindowWidth && y >= 0 && y < kHeight && x >= 0 && x < kWidth)
      LoadPack(values, image + (y * kWidth + x) * kChannels + column % kChannels);
#pragma unroll
    for (int i = 0; i < kRun; ++i) row[first + i] = values[i];
  }
  StorePack(row, patches + at);
}
