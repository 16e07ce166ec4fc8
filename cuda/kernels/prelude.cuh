// It stands before every kernel. NVRTC compiles them with no header, and with all sizes as constants.

struct Half {
  unsigned short bits;
};

template <class To, class From>
__device__ inline To Convert(From value) {
  return static_cast<To>(value);
}
template <>
__device__ inline float Convert<float, Half>(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}
template <>
__device__ inline Half Convert<Half, float>(float value) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}
// By way of int, so that it wraps as on the host.
template <>
__device__ inline unsigned char Convert<unsigned char, float>(float value) {
  return static_cast<unsigned char>(static_cast<int>(value));
}

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T items[kCount];
};

template <class Value, int kCount, class Stored>
__device__ inline void LoadPack(Value (&values)[kCount], const Stored* from) {
  const Pack<Stored, kCount> pack = *reinterpret_cast<const Pack<Stored, kCount>*>(from);
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = Convert<Value>(pack.items[i]);
}

template <class Value, int kCount, class Stored>
__device__ inline void StorePack(const Value (&values)[kCount], Stored* to) {
  Pack<Stored, kCount> pack;
#pragma unroll
  for (int i = 0; i < kCount; ++i) pack.items[i] = Convert<Stored>(values[i]);
  *reinterpret_cast<Pack<Stored, kCount>*>(to) = pack;
}

// These two keep a NaN.
template <class T>
__device__ inline T Min(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
__device__ inline T Max(T a, T b) {
  return a > b || a != a ? a : b;
}

// Integers wrap, as TensorFlow's do.
template <class T>
struct Wrapping {
  using Type = T;
};
template <>
struct Wrapping<int> {
  using Type = unsigned;
};
template <>
struct Wrapping<long long> {
  using Type = unsigned long long;
};
template <class T>
__device__ inline T Add(T a, T b) {
  return static_cast<typename Wrapping<T>::Type>(a) + b;
}
template <class T>
__device__ inline T Sub(T a, T b) {
  return static_cast<typename Wrapping<T>::Type>(a) - b;
}
template <class T>
__device__ inline T Mul(T a, T b) {
  return static_cast<typename Wrapping<T>::Type>(a) * b;
}
template <class T>
__device__ inline T Neg(T a) {
  return Mul(a, static_cast<T>(-1));
}
template <class T>
__device__ inline T Abs(T a) {
  return a < 0 ? Neg(a) : a;
}
__device__ inline float Abs(float a) { return fabsf(a); }
template <class T>
__device__ inline T Relu(T a) {
  return a < 0 ? 0 : a;
}
template <class T>
__device__ inline T Relu6(T a) {
  return a > 6 ? 6 : Relu(a);
}

// A gather reads the first entry in place of one that is not there.
template <class Index>
__device__ inline Index Checked(long long index, long long limit, int* bad_index) {
  if (index >= 0 && index < limit) return static_cast<Index>(index);
  *bad_index = 1;
  return 0;
}

// Gives each of a row's lanes the result of all. More than a warp of them are a whole block.
template <int kLanes, class T, class Combine>
__device__ inline T AcrossLanes(T value, Combine combine) {
#pragma unroll
  for (int step = (kLanes < 32 ? kLanes : 32) / 2; step > 0; step /= 2)
    value = combine(value, static_cast<T>(__shfl_xor_sync(~0U, value, step)));
  if constexpr (kLanes > 32) {
    // Each lambda has a type of its own, so no two reductions share this.
    __shared__ T warps[kLanes / 32];
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
#pragma unroll
    for (int warp = 1; warp < kLanes / 32; ++warp) value = combine(value, warps[warp]);
  }
  return value;
}

// An epilogue, for some channels of one pixel. kActivation counts as Activation does.
template <bool kHasBias, bool kHasResidual, int kActivation, int kCount, class T>
__device__ inline void Finish(float (&values)[kCount], const T* bias, const T* residual, T* out) {
  float addends[2][kCount] = {};
  if constexpr (kHasBias) LoadPack(addends[0], bias);
  if constexpr (kHasResidual) LoadPack(addends[1], residual);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kHasBias) values[i] += addends[0][i];
    if constexpr (kHasResidual) values[i] += addends[1][i];
    values[i] = kActivation == 1 ? Relu(values[i]) : kActivation == 2 ? Relu6(values[i]) : values[i];
  }
  StorePack(values, out);
}
