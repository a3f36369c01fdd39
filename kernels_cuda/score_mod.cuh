// How attention turns the product of a query and a key into a score; see `devices/attention.py`.
#ifndef GPURT_SCORING_CUH
#define GPURT_SCORING_CUH
#include "rows.cuh"

template <class T> __device__ T* advanced(T* x, i64 bytes) { return (T*)((char*)x + bytes); }

// An array of [batch, heads, rows, columns]. Strides are in bytes, and 0 where it is broadcast.
template <class T> struct View {
    T* data;
    i64 strides[4];

    __device__ T* row(i64 sample, i64 head, i64 index) const {
        return advanced(data, sample * strides[0] + head * strides[1] + index * strides[2]);
    }
};

// Out of line, or it would be copied into every turn of an unrolled loop that seldom needs it.
template <class R> __device__ __noinline__ R soft_cap(R score, R cap) {
    return tanh(score / cap) * cap;
}

template <class T> struct ScoreMod {
    using R = Real<T>;
    enum Blank : i64 { NONE, MASKED, ANY };

    View<const bool> choice;  // these three may be null
    View<const T> bias;
    const i64* lengths;
    i64 offset, left, right, keep_if;
    Blank blank;
    double scale, softcap, fill;

    // The score_mod for one query, which sees the keys from `first` to `end - 1`.
    struct Query {
        const bool* choices;
        const T* biases;
        i64 choice_step, bias_step, first, end;
        bool keep_if;
        R scale, softcap, fill;

        // Turn into scores the products with N keys, which lie from `key` on in runs of RUN that
        // start STEP apart. Each option is looked at once for all of them.
        template <int STEP, int RUN = 1, int N>
        __device__ void apply(i64 key, R (&scores)[N]) const {
            constexpr int SPAN = (N / RUN - 1) * STEP + RUN;
            const int low = min(max(first - key, 0ll), i64(SPAN));
            const int high = min(max(end - key, 0ll), i64(SPAN));
            const auto place = [](int i) { return i / RUN * STEP + i % RUN; };
            const auto in_bounds = [&](int i) { return u32(min(place(i), high - 1)); };
#pragma unroll
            for (R& score : scores) score *= scale;
            if (softcap > 0) {
#pragma unroll
                for (R& score : scores) score = soft_cap(score, softcap);
            }
            if (choices && high) {
                const bool* choice = choices + key * choice_step;
#pragma unroll
                for (int i = 0; i < N; ++i)
                    scores[i] = choice[in_bounds(i) * choice_step] == keep_if ? scores[i] : fill;
            }
            if (biases && high) {
                const T* bias = advanced(biases, key * bias_step);
#pragma unroll
                for (int i = 0; i < N; ++i)
                    scores[i] += R(*advanced(bias, in_bounds(i) * bias_step));
            }
            if (low || high < SPAN) {
#pragma unroll
                for (int i = 0; i < N; ++i)
                    scores[i] = low <= place(i) && place(i) < high ? scores[i] : -infinity();
            }
        }

        __device__ R operator()(i64 key, R product) const {
            R score[1] = {product};
            apply<1>(key, score);
            return score[0];
        }
    };

    __device__ Query query(i64 sample, i64 head, i64 index, i64 keys) const {
        const i64 used = lengths ? min(max(lengths[sample], 0ll), keys) : keys;
        const i64 position = index + offset + (lengths ? used : 0);
        return {choice.row(sample, head, index), bias.row(sample, head, index),
                choice.strides[3], bias.strides[3],
                left < 0 ? 0 : max(position - left, 0ll),
                right < 0 ? used : min(position + right + 1, used),
                keep_if != 0, R(scale), R(softcap), R(fill)};
    }

    // Whether a query's weights are all zero, given the sum of its exponentials.
    __device__ bool is_blank(R total) const {
        return blank == ANY ? !(total > 0) : blank == MASKED && total == 0;
    }
};

// What to subtract from scores before exp. Under a maximum of -inf, every exponential must be 0.
template <class R> __device__ R reference_point(R most) { return most == -infinity() ? 0 : most; }

#endif
