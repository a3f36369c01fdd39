// What becomes of sums on their way to memory, WIDTH neighbouring filters at a time.
//
// `writer(filter)` loads what belongs to those filters, and gives a function of an index in the
// result and the sums that go there. `padding()` is what lies around the image, in each byte.
#ifndef GPURT_EPILOGUES_CUH
#define GPURT_EPILOGUES_CUH
#include "vectors.cuh"

// As `Activation` in devices/epilogue.py, but for GELU.
template <class T> struct Activation {
    T slope, low, high;

    template <int WIDTH> __device__ void apply(Vector<T, WIDTH>& values) const {
#pragma unroll
        for (T& x : values.items) x = clamp(x < 0 ? x * slope : x);
    }

private:
    __device__ T clamp(T x) const {  // not fmax, which would drop a NaN
#if __CUDA_ARCH__ >= 800
        if constexpr (is_same<T, float>) {
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
            asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
            return x;
        }
#endif
        x = x < low ? low : x;
        return x > high ? high : x;
    }
};

// `activation(sum + bias + residual)`, where either addend may be null.
template <class T, int WIDTH_> struct FloatEpilogue {
    static constexpr int WIDTH = WIDTH_;
    using Sum = Wide<T>;
    using Sums = Vector<Sum, WIDTH>;

    T* y;
    const T *bias, *residual;
    Activation<Sum> activation;

    __device__ u32 padding() const { return 0; }

    __device__ auto writer(u32 filter) const {
        const Sums biases = bias ? widened(bias + filter) : Sums::of(0);
        return [=](i64 index, Sums sums) {
            sums += biases;
            if (residual) sums += widened(residual + index);
            activation.apply(sums);
            Vector<T, WIDTH> results;
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) results[i] = T(sums[i]);
            results.store(y + index);
        };
    }

private:
    __device__ static Sums widened(const T* first) {
        const auto values = Vector<T, WIDTH>::read(first);
        Sums sums;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) sums[i] = Sum(values[i]);
        return sums;
    }
};

// As `IntegerLayer` in devices/integers.py, for sums of `x * (weight - its zero point)`.
template <class X, class Y, int WIDTH_> struct IntegerEpilogue {
    static constexpr int WIDTH = WIDTH_;
    using Sum = i32;
    using Sums = Vector<i32, WIDTH>;
    using Reals = Vector<float, WIDTH>;

    Y* y;
    const float* x_scale;
    const X* x_zero;
    const i32 *zero_points, *weight_sums, *integer_bias;
    const float *scales, *bias;
    Activation<float> activation;  // for codes, its bounds are theirs less `zero`
    i32 gelu, zero;

    __device__ u32 padding() const { return u8(__ldg(x_zero)) * 0x01010101u; }

    __device__ auto writer(u32 filter) const {
        Sums offsets = Sums::read(integer_bias + filter);
        const Sums weights = Sums::read(weight_sums + filter);
        Reals factors = Reals::read(scales + filter);
        const Reals biases = Reals::read(bias + filter);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            offsets[i] -= u32(__ldg(x_zero)) * weights[i];
            factors[i] *= __ldg(x_scale);
        }
        return [=](i64 index, Sums sums) {
            Reals reals;
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                sums[i] += u32(offsets[i]);
                reals[i] = __fmul_rn(sums[i], factors[i]);  // never fused, so that devices agree
            }
            if constexpr (is_same<Y, i32>) sums.store(y + index);
            else if constexpr (is_same<Y, float>) activated(reals, biases).store(y + index);
            else coded(reals).store(y + index);
        };
    }

private:
    __device__ Reals activated(Reals reals, const Reals& biases) const {
        reals += biases;
        if (!gelu) activation.apply(reals);
        else
#pragma unroll
            for (float& x : reals.items) x = 0.5f * x * (1 + erff(x * 0.70710678118654752440f));
        return reals;
    }

    // Converting to an integer is slow. A sum with 1.5 * 2**23 is rounded into its lowest bits.
    __device__ Vector<Y, WIDTH> coded(const Reals& reals) const {
        Vector<Y, WIDTH> codes;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const float bounded = fminf(fmaxf(reals[i], activation.low), activation.high);
            codes[i] = Y(__float_as_int(bounded + 12582912.0f) + zero);
        }
        return codes;
    }
};

// The sums as they are.
template <class T, int WIDTH_> struct NoEpilogue {
    static constexpr int WIDTH = WIDTH_;
    using Sum = T;

    T* y;

    __device__ u32 padding() const { return 0; }
    __device__ auto writer(u32) const {
        return [=](i64 index, const Vector<T, WIDTH>& sums) { sums.store(y + index); };
    }
};

#endif
