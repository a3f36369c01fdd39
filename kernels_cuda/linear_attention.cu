// Linear attention. The columns of a head's state never mix, so each is one "row" of rows.cuh.
#include "rows.cuh"

// `fades`, `rates` and `history` may be null. A head has 1 or `width` fades for each token, and a
// token has 1 or `heads` rates.
//
// compile: recur
__global__ void __launch_bounds__(1024)
recur(i64 count, i64 width, i64 tokens, i64 heads, i64 columns, i64 query_heads, i64 key_heads,
      i64 output_heads, i64 fade_count, i64 rate_count, float scale,
      const float* q, const float* k, const float* v, const float* fades, const float* rates,
      float* states, float* y, float* history) {
    for_each_row(count, width, [&](i64 index, i64 length) {
        const i64 column = index % columns, head = index / columns % heads;
        const i64 sample = index / columns / heads;
        const i64 key_head = head * key_heads / heads, readers = output_heads / heads;
        const i64 sharers = output_heads / query_heads, first_query = head * readers / sharers;
        float* const state = states + (sample * heads + head) * width * columns + column;
        const auto read = [&](const float* vector) {
            float sum = 0;
            for (i64 i = threadIdx.x; i < length; i += blockDim.x)
                sum += vector[i] * state[i * columns];
            return across_row(sum, Plus());
        };

        for (i64 token = sample * tokens; token < (sample + 1) * tokens; ++token) {
            const i64 slot = token * heads + head;
            const float* key = k + (token * key_heads + key_head) * width;
            for (i64 i = threadIdx.x; fades && i < length; i += blockDim.x)
                state[i * columns] *= fades[slot * fade_count + (fade_count > 1 ? i : 0)];
            float update = v[slot * columns + column];
            if (rates) update = rates[rate_count > 1 ? slot : token] * (update - read(key));
            for (i64 i = threadIdx.x; i < length; i += blockDim.x) {
                state[i * columns] += key[i] * update;
                if (history) history[(slot * width + i) * columns + column] = state[i * columns];
            }
            for (i64 reader = 0; reader < readers; ++reader) {
                const float result =
                    scale * read(q + (token * query_heads + first_query + reader) * width);
                if (length && threadIdx.x == 0)
                    y[(slot * readers + reader) * columns + column] = result;
            }
        }
    });
}
