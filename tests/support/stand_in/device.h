// Makes the host's C++ compiler accept CUDA C. `scheduler.cpp` supplies what is declared here.
#pragma once

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __noinline__ inline
#define __launch_bounds__(threads)

struct Dim3 { unsigned x, y, z; };

extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
char* stand_in_address(const void* address, unsigned long size, unsigned long alignment);
void __syncthreads();
void stand_in_warp(unsigned mask, int operation, unsigned value, unsigned* values);
void stand_in_yield();

void* memcpy(void*, const void*, decltype(sizeof 0));
#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(cbrt)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(erf) UNARY(erfc)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(copysign) BINARY(fmod) BINARY(atan2) BINARY(pow) BINARY(hypot)
}

#define AUTOPAR_ADDRESS(address, size, alignment) stand_in_address(address, size, alignment)

inline void __threadfence() {}
inline void __syncwarp(unsigned mask) {
    unsigned values[32];
    stand_in_warp(mask, 0, 0, values);
}
inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance) {
    unsigned values[32];
    stand_in_warp(mask, distance, value, values);
    return values[(threadIdx.y * blockDim.x + threadIdx.x) % 32 ^ distance];
}
inline int __any_sync(unsigned mask, int flag) {
    unsigned values[32], found = 0;
    stand_in_warp(mask, -1, flag != 0, values);
    for (int lane = 0; lane < 32; ++lane) found |= mask >> lane & 1 ? values[lane] : 0;
    return found;
}

inline double __longlong_as_double(long long x) { double y; memcpy(&y, &x, 8); return y; }
inline long long __double_as_longlong(double x) { long long y; memcpy(&y, &x, 8); return y; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

// Only the overloads that CUDA has. Other threads get a turn first, so a swap can fail.
#define ATOMIC(T, name, parameters, update) \
    inline T name parameters { stand_in_yield(); const T old = *p; *p = update; return old; }
#define INTEGER_ATOMICS(T) \
    ATOMIC(T, atomicAdd, (T* p, T x), (T)((unsigned long long)old + x)) \
    ATOMIC(T, atomicMax, (T* p, T x), old < x ? x : old) \
    ATOMIC(T, atomicExch, (T* p, T x), x) \
    ATOMIC(T, atomicCAS, (T* p, T expected, T x), old == expected ? x : old)
INTEGER_ATOMICS(int) INTEGER_ATOMICS(unsigned) INTEGER_ATOMICS(unsigned long long)
inline float flushed(float x) { return fabsf(x) < 1.17549435e-38f ? copysignf(0, x) : x; }
ATOMIC(double, atomicAdd, (double* p, double x), old + x)
ATOMIC(float, atomicAdd, (float* p, float x), flushed(flushed(old) + flushed(x)))
