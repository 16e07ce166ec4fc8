// The three transforms around the products of Winograd's 3x3 convolution, for tiles of kTile by kTile results.
// They interpolate at 0, 1, -1 and infinity, and for a tile of 4 also at 2 and -2. A transformed array is
// [point, tile, channel], and a transformed filter [point, input, output].

constexpr int kSide = kTile + 2;
constexpr Index kTilesDown = (kOutHeight + kTile - 1) / kTile;
constexpr Index kTilesAcross = (kOutWidth + kTile - 1) / kTile;
constexpr Index kTiles = kBatch * kTilesDown * kTilesAcross;

__device__ inline void FilterLine(const float* g, float* u) {
  if constexpr (kTile == 2) {
    u[0] = g[0];
    u[1] = (g[0] + g[1] + g[2]) / 2;
    u[2] = (g[0] - g[1] + g[2]) / 2;
  } else {
    u[0] = g[0] / 4;
    u[1] = -(g[0] + g[1] + g[2]) / 6;
    u[2] = -(g[0] - g[1] + g[2]) / 6;
    u[3] = (g[0] + 2 * g[1] + 4 * g[2]) / 24;
    u[4] = (g[0] - 2 * g[1] + 4 * g[2]) / 24;
  }
  u[kSide - 1] = g[2];
}

__device__ inline void ImageLine(const float* d, float* v) {
  if constexpr (kTile == 2) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  } else {
    v[0] = 4 * d[0] - 5 * d[2] + d[4];
    v[1] = (d[4] - 4 * d[2]) + (d[3] - 4 * d[1]);
    v[2] = (d[4] - 4 * d[2]) - (d[3] - 4 * d[1]);
    v[3] = (d[4] - d[2]) + 2 * (d[3] - d[1]);
    v[4] = (d[4] - d[2]) - 2 * (d[3] - d[1]);
    v[5] = 4 * d[1] - 5 * d[3] + d[5];
  }
}

__device__ inline void ResultLine(const float* m, float* y) {
  if constexpr (kTile == 2) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  } else {
    y[0] = m[0] + (m[1] + m[2]) + (m[3] + m[4]);
    y[1] = (m[1] - m[2]) + 2 * (m[3] - m[4]);
    y[2] = (m[1] + m[2]) + 4 * (m[3] + m[4]);
    y[3] = (m[1] - m[2]) + 8 * (m[3] - m[4]) + m[5];
  }
}

// Applies kLine to the rows that `read` gives and then to the columns, and hands each result to `write`.
template <int kFrom, int kTo, void (*kLine)(const float*, float*), class Read, class Write>
__device__ inline void Transform(Read read, Write write) {
  float columns[kTo][kFrom];
  float from[kFrom];
  float to[kTo];
#pragma unroll
  for (int y = 0; y < kFrom; ++y) {
#pragma unroll
    for (int x = 0; x < kFrom; ++x) from[x] = read(y, x);
    kLine(from, to);
#pragma unroll
    for (int x = 0; x < kTo; ++x) columns[x][y] = to[x];
  }
#pragma unroll
  for (int x = 0; x < kTo; ++x) {
    kLine(columns[x], to);
#pragma unroll
    for (int y = 0; y < kTo; ++y) write(y, x, to[y]);
  }
}

extern "C" __global__ void filter(const float* __restrict__ weights, float* __restrict__ points) {
  constexpr Index kCount = kChannels * kOutChannels;
  const Index at = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= kCount) return;
  Transform<3, kSide, FilterLine>([&](int y, int x) { return weights[(y * 3 + x) * kCount + at]; },
                                  [&](int y, int x, float value) { points[(y * kSide + x) * kCount + at] = value; });
}

extern "C" __global__ void spread(const float* __restrict__ image, float* __restrict__ points) {
  constexpr Index kCount = kTiles * kChannels;
  const Index at = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= kCount) return;
  const Index tile = at / kChannels;
  const Index top = tile / kTilesAcross % kTilesDown * kTile - kPaddingTop;
  const Index left = tile % kTilesAcross * kTile - kPaddingLeft;
  image += tile / (kTilesDown * kTilesAcross) * kHeight * kWidth * kChannels + at % kChannels;
  Transform<kSide, kSide, ImageLine>(
      [&](int y, int x) {
        const bool is_inside = top + y >= 0 && top + y < kHeight && left + x >= 0 && left + x < kWidth;
        return is_inside ? image[((top + y) * kWidth + left + x) * kChannels] : 0.0F;
      },
      [&](int y, int x, float value) { points[(y * kSide + x) * kCount + at] = value; });
}

extern "C" __global__ void collect(const float* __restrict__ points, const float* __restrict__ bias,
                                   const float* __restrict__ residual, float* __restrict__ out) {
  constexpr Index kCount = kTiles * kOutChannels;
  const Index at = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= kCount) return;
  const Index tile = at / kOutChannels;
  const Index channel = at % kOutChannels;
  const Index top = tile / kTilesAcross % kTilesDown * kTile;
  const Index left = tile % kTilesAcross * kTile;
  const Index first_row = tile / (kTilesDown * kTilesAcross) * kOutHeight + top;
  Transform<kSide, kTile, ResultLine>(
      [&](int y, int x) { return points[(y * kSide + x) * kCount + at]; },
      [&](int y, int x, float value) {
        if (top + y >= kOutHeight || left + x >= kOutWidth) return;
        const Index place = ((first_row + y) * kOutWidth + left + x) * kOutChannels + channel;
        float values[] = {value};
        Finish<kHasBias, kHasResidual, kActivation>(values, bias + channel, residual + place, out + place);
      });
}
