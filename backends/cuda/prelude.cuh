// What autopar's kernels are made of. It includes no header, as headers take seconds to compile.
// Compile with --fmad=false --ftz=false, or the arithmetic will not give NumPy's bits.

// Every access to memory goes through this, so that a checker can stand between.
#ifndef AUTOPAR_ADDRESS
#define AUTOPAR_ADDRESS(address, size, alignment) (address)
#endif
#define INLINE __device__ __forceinline__

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

extern __shared__ i64 shared_words[];

namespace ap {

template <class T> struct Complex { T re, im; };
template <class T> INLINE constexpr bool is_signed() { return (T)-1 < (T)0; }
template <class T> INLINE u64 bits(T x) { return (u64)x & (~0ULL >> (64 - 8 * sizeof(T))); }

// ---- Memory

template <class T> INLINE T* at(const char* p) {
    return (T*)AUTOPAR_ADDRESS(p, sizeof(T), alignof(T));
}
template <class T> INLINE T load(const char* p) { return *at<T>(p); }
template <> INLINE bool load<bool>(const char* p) { return *at<u8>(p) != 0; }
template <class T> INLINE void store(char* p, T value) { *at<T>(p) = value; }
INLINE i64 latest(const char* p) { return *(volatile i64*)at<i64>(p); }

// For the fields of packed records, as a GPU faults on an access that is not aligned.
template <class T> INLINE T load_packed(const char* p) {
    T value;
    memcpy(&value, AUTOPAR_ADDRESS(p, sizeof(T), 1), sizeof(T));
    return value;
}
template <class T> INLINE void store_packed(char* p, T value) {
    memcpy((char*)AUTOPAR_ADDRESS(p, sizeof(T), 1), &value, sizeof(T));
}

// Numbers pass between host and device as 64-bit words.
template <class T> INLINE i64 word(T x) { return (i64)x; }
INLINE i64 word(f64 x) { return __double_as_longlong(x); }
INLINE i64 word(f32 x) { return word((f64)x); }
INLINE f64 number(i64 word) { return __longlong_as_double(word); }

// ---- Integers, which wrap

template <class T> INLINE T add(T a, T b) { return (T)((u64)a + (u64)b); }
template <class T> INLINE T sub(T a, T b) { return (T)((u64)a - (u64)b); }
template <class T> INLINE T mul(T a, T b) { return (T)((u64)a * (u64)b); }
template <class T> INLINE T neg(T a) { return (T)(0 - (u64)a); }
template <class T> INLINE T abs(T a) { return is_signed<T>() && (i64)a < 0 ? neg(a) : a; }
template <class T> INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T max(T a, T b) { return a < b ? b : a; }
template <class T> INLINE T quotient(T a, T b) { return b ? (T)(bits(a) / bits(b)) : (T)0; }
template <class T> INLINE T remainder(T a, T b) { return b ? (T)(bits(a) % bits(b)) : (T)0; }

template <class T> INLINE T floordiv(T a, T b) {
    if (!is_signed<T>()) return quotient(a, b);
    if (b == 0 || b == (T)-1) return mul(a, b);
    const T rest = a % b;
    return (T)(a / b - (rest != 0 && (i64)(rest ^ b) < 0));
}
template <class T> INLINE T mod(T a, T b) {
    if (!is_signed<T>()) return remainder(a, b);
    if (b == 0 || b == (T)-1) return 0;
    const T rest = a % b;
    return rest != 0 && (i64)(rest ^ b) < 0 ? (T)(rest + b) : rest;
}
template <class T> INLINE T shl(T a, T n) { return bits(n) < 8 * sizeof(T) ? (T)((u64)a << n) : (T)0; }
template <class T> INLINE T shr(T a, T n) {
    if (bits(n) < 8 * sizeof(T)) return (T)(a >> n);
    return is_signed<T>() && (i64)a < 0 ? (T)-1 : (T)0;
}
template <class T> INLINE T bit_length(T a) { return (T)(64 - __clzll((i64)bits(a))); }
template <class T> INLINE T bit_count(T a) { return (T)__popcll(bits(a)); }

template <class T> INLINE bool add_fits(T a, T b) {
    const T sum = add(a, b);
    return is_signed<T>() ? (i64)((a ^ sum) & (b ^ sum)) >= 0 : sum >= a;
}
template <class T> INLINE bool sub_fits(T a, T b) {
    return is_signed<T>() ? (i64)((a ^ b) & (a ^ sub(a, b))) >= 0 : a >= b;
}
template <class T> INLINE bool mul_fits(T a, T b) { return mul((u64)a, (u64)b) == (u64)mul(a, b); }
INLINE bool mul_fits(i64 a, i64 b) { return __mul64hi(a, b) == mul(a, b) >> 63; }
INLINE bool mul_fits(u64 a, u64 b) { return __umul64hi(a, b) == 0; }

// By long division, a bit at a time. The modulus is below 2^63, so doubling a residue cannot wrap.
INLINE i64 mul_mod(i64 a, i64 b, i64 modulus) {
    const u64 m = (u64)max(modulus, (i64)1), x = (u64)mod(a, (i64)m), y = (u64)mod(b, (i64)m);
    const u64 low = x * y;
    u64 rest = __umul64hi(x, y);
    for (int bit = 63; bit >= 0; --bit) {
        rest = 2 * rest + (low >> bit & 1);
        if (rest >= m) rest -= m;
    }
    return (i64)rest;
}

template <class T> INLINE T raised(T square, T exponent, bool& fits) {
    T result = 1;
    for (u64 left = bits(exponent);;) {
        if (left & 1) {
            fits &= mul_fits(result, square);
            result = mul(result, square);
        }
        if (!(left >>= 1)) return result;
        fits &= mul_fits(square, square);
        square = mul(square, square);
    }
}
template <class T> INLINE T power(T a, T n) { bool fits = true; return raised(a, n, fits); }
template <class T> INLINE bool power_fits(T a, T n) { bool fits = true; raised(a, n, fits); return fits; }

template <class T> INLINE T wrap(T index, T length) { return (i64)index < 0 ? add(index, length) : index; }
template <class T> INLINE bool within(T index, T length) { return (u64)index < (u64)max(length, (T)0); }

// ---- Floats

template <class T> INLINE T lesser(T a, T b) {
    if (a != a || b != b) return a + b;
    return b < a || (b == a && word(b) < 0) ? b : a;
}
template <class T> INLINE T greater(T a, T b) { return -lesser(-a, -b); }

// C's remainder is exact. Python's is that, moved to the divisor's side of zero.
template <class T> INLINE T float_mod(T a, T b) {
    const T rest = (T)fmod((f64)a, (f64)b);
    if (rest == 0) return (T)copysign(0.0, (f64)b);
    return (b < 0) != (rest < 0) ? rest + b : rest;
}
template <class T> INLINE T float_floordiv(T a, T b) {
    if (b == 0) return a / b;
    const T rest = (T)fmod((f64)a, (f64)b);
    T ratio = (a - rest) / b;
    if (rest != 0 && (b < 0) != (rest < 0)) ratio -= 1;
    if (ratio == 0) return (T)copysign(0.0, (f64)(a / b));
    const T whole = (T)floor((f64)ratio);
    return ratio - whole > (T)0.5 ? whole + 1 : whole;
}

// ---- Complex numbers

template <class T> INLINE Complex<T> complex(T re, T im) { return {re, im}; }
template <class To, class T> INLINE Complex<To> recast(Complex<T> a) { return {(To)a.re, (To)a.im}; }
template <class T> INLINE Complex<T> add(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }
template <class T> INLINE Complex<T> sub(Complex<T> a, Complex<T> b) { return {a.re - b.re, a.im - b.im}; }
template <class T> INLINE Complex<T> neg(Complex<T> a) { return {-a.re, -a.im}; }
template <class T> INLINE bool eq(Complex<T> a, Complex<T> b) { return a.re == b.re && a.im == b.im; }
template <class T> INLINE bool ne(Complex<T> a, Complex<T> b) { return !eq(a, b); }
template <class T> INLINE bool is_nonzero(Complex<T> a) { return a.re != 0 || a.im != 0; }
template <class T> INLINE Complex<T> mul(Complex<T> a, Complex<T> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
// Smith's method, which scales by the divisor's larger part so that nothing overflows early.
template <class T> INLINE Complex<T> div(Complex<T> a, Complex<T> b) {
    if (!is_nonzero(b)) return {a.re / (T)fabs((f64)b.re), a.im / (T)fabs((f64)b.re)};
    if (fabs((f64)b.re) >= fabs((f64)b.im)) {
        const T ratio = b.im / b.re, scale = b.re + b.im * ratio;
        return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
    }
    const T ratio = b.re / b.im, scale = b.im + b.re * ratio;
    return {(a.re * ratio + a.im) / scale, (a.im * ratio - a.re) / scale};
}

// ---- Threads

const u32 WARP = 32, WHOLE_WARP = 0xffffffffu;

INLINE i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE i64 thread_count() { return (i64)gridDim.x * blockDim.x; }

// Takes the fastest-moving index out of an item's number. Dividing 32 bits is far quicker.
INLINE i64 peel(i64& rest, i64 length) {
    const i64 all = rest;
    rest = (all | length) >> 32 ? all / length : (i64)((u32)all / (u32)length);
    return all - rest * length;
}

// The state of the lane whose number differs from this one's by the bits of `distance`.
template <class S> INLINE S from_partner(u32 mask, S state, u32 distance) {
    u32 pieces[(sizeof(S) + 3) / 4] = {};
    memcpy(pieces, &state, sizeof(S));
    for (u32& piece : pieces) piece = __shfl_xor_sync(mask, piece, distance);
    memcpy(&state, pieces, sizeof(S));
    return state;
}

// Gives each lane the join of the states in its group of `last` lanes, in their order. Groups of
// `first` lanes agree already. The grouping is fixed, so every run gives the same bits.
template <class S, class Join> INLINE S across_lanes(u32 mask, S state, u32 first, u32 last, Join join) {
    for (u32 distance = first; distance < last; distance *= 2) {
        const S other = from_partner(mask, state, distance);
        state = threadIdx.x & distance ? join(other, state) : join(state, other);
    }
    return state;
}

// The lanes of a warp that work on one item together: a power of two, up to the whole warp.
struct Team {
    u32 size, lane, mask;
    i64 number, count;

    INLINE Team(i64 lanes) : size((u32)lanes), lane(threadIdx.x & (size - 1)) {
        const int shift = 63 - __clzll(lanes);
        mask = (WHOLE_WARP >> (WARP - size)) << (threadIdx.x % WARP - lane);
        number = thread_number() >> shift;
        count = thread_count() >> shift;
    }
    INLINE void sync() const { if (size > 1) __syncwarp(mask); }
    INLINE bool any(bool flag) const { return size > 1 ? __any_sync(mask, flag) != 0 : flag; }
    INLINE void clear(char* p, i64 bytes) const {
        sync();
        for (i64 k = 8 * lane; k < bytes; k += 8 * size) store<i64>(p + k, 0);
        sync();
    }
};

// A block's shared memory starts with a state for each warp.
template <class S> INLINE char* state_of_warp(u32 warp) { return (char*)shared_words + warp * sizeof(S); }

// The join of the states of a block's teams, in their order. Only thread 0 gets it.
template <class S, class Join> INLINE S across_block(S state, u32 lanes, Join join) {
    state = across_lanes(WHOLE_WARP, state, lanes, WARP, join);
    if (threadIdx.x % WARP == 0) store(state_of_warp<S>(threadIdx.x / WARP), state);
    __syncthreads();
    if (threadIdx.x == 0)
        for (u32 warp = 1; warp < blockDim.x / WARP; ++warp)
            state = join(state, load<S>(state_of_warp<S>(warp)));
    __syncthreads();
    return state;
}

// `start`, joined with the states of the block's earlier threads.
template <class S, class Join> INLINE S before_thread(S start, S state, S nothing, Join join) {
    S before = nothing;
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        const S other = from_partner(WHOLE_WARP, state, distance);
        if (threadIdx.x & distance) before = join(other, before);
        state = threadIdx.x & distance ? join(other, state) : join(state, other);
    }
    if (threadIdx.x % WARP == 0) store(state_of_warp<S>(threadIdx.x / WARP), state);
    __syncthreads();
    for (u32 warp = 0; warp < threadIdx.x / WARP; ++warp)
        start = join(start, load<S>(state_of_warp<S>(warp)));
    __syncthreads();
    return join(start, before);
}

// ---- Atomics, each of which gives the value that it replaced

template <int size> struct Swapped { typedef u32 Unit; };
template <> struct Swapped<8> { typedef u64 Unit; };

// A narrow element is swapped along with its neighbours.
template <class T, class Change> INLINE T update(char* p, Change change) {
    typedef typename Swapped<sizeof(T)>::Unit Unit;
    const u32 skipped = (u32)((u64)p % sizeof(Unit));
    Unit* unit = at<Unit>(p - skipped);
    for (Unit seen = *(volatile Unit*)unit;;) {
        T old;
        const Unit piece = seen >> 8 * skipped;
        memcpy(&old, &piece, sizeof(T));
        const T changed = change(old);
        Unit new_piece = piece;
        memcpy(&new_piece, &changed, sizeof(T));
        const Unit wanted = seen ^ (piece ^ new_piece) << 8 * skipped;
        const Unit found = wanted == seen ? seen : atomicCAS(unit, seen, wanted);
        if (found == seen) return old;
        seen = found;
    }
}
template <class T> INLINE T add_to(char* p, T x) { return update<T>(p, [&](T old) { return add(old, x); }); }
INLINE i32 add_to(char* p, i32 x) { return atomicAdd(at<i32>(p), x); }
INLINE u32 add_to(char* p, u32 x) { return atomicAdd(at<u32>(p), x); }
INLINE u64 add_to(char* p, u64 x) { return atomicAdd(at<u64>(p), x); }
INLINE i64 add_to(char* p, i64 x) { return (i64)atomicAdd(at<u64>(p), (u64)x); }
INLINE f64 add_to(char* p, f64 x) { return atomicAdd(at<f64>(p), x); }
// The instruction takes subnormal numbers for zero, which only a tiny operand could show.
INLINE f32 add_to(char* p, f32 x) {
    if (fabsf(x) > 1e-29f) return atomicAdd(at<f32>(p), x);
    return update<f32>(p, [&](f32 old) { return old + x; });
}
template <class T> INLINE Complex<T> add_to(char* p, Complex<T> x) {
    return {add_to(p, x.re), add_to(p + sizeof(T), x.im)};
}

// ---- Stopping. The words of the status record are listed in protocol.py.

const i64 FAILED = 0, LOCK = 16, STOP = 24, ITEM = 32, STEP = 40, SITE = 48, OPERANDS = 56;
const i64 LAST = 0x7fffffffffffffffLL;

// Launches take turns with two flags, so that a failure stops the launches after its own, and
// none of the blocks of its own, where an earlier iteration may yet fail.
INLINE bool is_skipped(char* status, i64 parity) {
    if (!load<i64>(status + FAILED + 8 * (1 - parity))) return false;
    if (threadIdx.x == 0 && threadIdx.y == 0) store<i64>(status + FAILED + 8 * parity, 1);
    return true;
}

// Places count down from LAST, so that a zeroed record holds none.
INLINE bool is_pointless(char* status, i64 parity, i64 item) {
    if (!latest(status + STOP)) return latest(status + ITEM) > LAST - item;
    store<i64>(status + FAILED + 8 * parity, 1);  // or later launches would use unfinished work
    return true;
}

// Keeps the failure that comes first in the serial order.
__device__ __noinline__ void fail(
    char* status, i64 parity, i64 item, i64 step, i64 site, const i64* operands, int count
) {
    for (bool is_done = false; !is_done && latest(status + ITEM) <= LAST - item;) {
        if (atomicCAS(at<u64>(status + LOCK), 0ULL, 1ULL) != 0) continue;
        __threadfence();
        const i64 best = latest(status + ITEM);
        if (best < LAST - item || (best == LAST - item && latest(status + STEP) < LAST - step)) {
            store(status + ITEM, LAST - item);
            store(status + STEP, LAST - step);
            store(status + SITE, site);
            for (int k = 0; k < count; ++k) store(status + OPERANDS + 8 * k, operands[k]);
            store<i64>(status + FAILED + 8 * parity, 1);
        }
        __threadfence();
        atomicExch(at<u64>(status + LOCK), 0ULL);
        is_done = true;
    }
}

INLINE void note_hit(char* p, i64 item) { atomicMax(at<u64>(p), (u64)(LAST - item)); }
INLINE bool is_past_hit(const char* p, i64 item) { return latest(p) > LAST - item; }

// ---- NumPy's PCG64 and PCG64DXSM, from any place in the stream

struct Wide { u64 low, high; };
INLINE Wide operator+(Wide a, Wide b) { return {a.low + b.low, a.high + b.high + (a.low + b.low < a.low)}; }
INLINE Wide operator*(Wide a, Wide b) {
    return {a.low * b.low, __umul64hi(a.low, b.low) + a.low * b.high + a.high * b.low};
}

template <bool is_dxsm> struct Pcg {
    Wide state, increment;
    u64 position = 0;
    // A thread's leaps are nearly all of one length, so it keeps the last as an affine map.
    u64 leap = 0;
    Wide factor = {1, 0}, term = {0, 0};

    INLINE Pcg(u64 low, u64 high, u64 increment_low, u64 increment_high)
        : state{low, high}, increment{increment_low, increment_high} {}
    INLINE static Wide multiplier() {
        if (is_dxsm) return {0xda942042e4dd58b5ULL, 0};
        return {0x4385df649fccf645ULL, 0x2360ed051fc65da4ULL};
    }
    INLINE void seek(u64 target) {
        if (target == position) return;
        if (target - position != leap) {
            leap = target - position, factor = {1, 0}, term = {0, 0};
            Wide square = multiplier(), sum = increment;
            for (u64 left = leap; left; left >>= 1) {
                if (left & 1) factor = factor * square, term = term * square + sum;
                sum = sum * (square + Wide{1, 0});
                square = square * square;
            }
        }
        state = state * factor + term;
        position = target;
    }
    INLINE f64 unit() {
        const Wide old = state;
        state = state * multiplier() + increment;
        ++position;
        u64 output;
        if (is_dxsm) {
            output = (old.high ^ old.high >> 32) * multiplier().low;
            output = (output ^ output >> 48) * (old.low | 1);
        } else {
            const u64 folded = state.high ^ state.low, rotation = state.high >> 58;
            output = folded >> rotation | folded << (-rotation & 63);
        }
        return (f64)(i64)(output >> 11) * (1.0 / 9007199254740992.0);
    }
};

}  // namespace ap

typedef ap::Complex<f32> c64;
typedef ap::Complex<f64> c128;
