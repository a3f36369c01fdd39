// One time step of a recurrent layer, after its matrix product. A thread takes one unit of one row.
//
// `inputs` and `recurrent` are the shares of the input and of the state in the gates, both of shape
// [batch, gate, hidden]. `active` may be null; a row that is not active keeps its state.
#include "common.cuh"

// The order of `ACTIVATIONS` in gpurt/devices/recurrent.py.
enum Kind : i32 {
    SIGMOID, TANH, RELU, AFFINE, LEAKY_RELU, THRESHOLDED_RELU, SCALED_TANH, HARD_SIGMOID, ELU,
    SOFTSIGN, SOFTPLUS
};

// Unlike fmin and fmax, this keeps a NaN.
template <class T> __device__ T clamp(T x, T low, T high) {
    return x < low ? low : x > high ? high : x;
}

struct Function {
    Kind kind;
    float alpha, beta, clip;

    template <class T> __device__ T operator()(T x) const {
        x = clamp<T>(x, -clip, clip);
        switch (kind) {
            case SIGMOID: return 1 / (1 + exp(-x));
            case TANH: return tanh(x);
            case RELU: return x < 0 ? 0 : x;
            case AFFINE: return alpha * x + beta;
            case LEAKY_RELU: return x < 0 ? alpha * x : x;
            case THRESHOLDED_RELU: return x > alpha ? x : 0;
            case SCALED_TANH: return alpha * tanh(beta * x);
            case HARD_SIGMOID: return clamp<T>(alpha * x + beta, 0, 1);
            case ELU: return x < 0 ? alpha * expm1(x) : x;
            case SOFTSIGN: return x / (1 + fabs(x));
            default: return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
        }
    }
};

// Store a unit's new state, and say whether its row is active.
template <class T>
__device__ bool commit(T value, i64 i, i64 row, const bool* active, T* state, T* output) {
    const bool live = !active || active[row];
    if (live) state[i] = value;
    output[i] = live ? value : 0;
    return live;
}

// compile: rnn_step<float>
template <class T>
__global__ void rnn_step(i64 count, i64 hidden, const T* inputs, T* state, T* output,
                         const bool* active, const T* recurrent, Function f) {
    for (i64 i : grid_range(count))
        commit(f(inputs[i] + recurrent[i]), i, i / hidden, active, state, output);
}

// The state times the reset gate. `recurrent` has only the update and reset gates.
// compile: gru_reset<float>
template <class T>
__global__ void gru_reset(i64 count, i64 hidden, const T* inputs, const T* state, T* output,
                          const bool*, const T* recurrent, Function f) {
    for (i64 i : grid_range(count)) {
        const i64 row = i / hidden, reset = hidden + i % hidden;
        const T sum = inputs[3 * hidden * row + reset] + recurrent[2 * hidden * row + reset];
        output[i] = state[i] * f(sum);
    }
}

// With a `candidate`, which is the reset state's share of the last gate, `recurrent` has two gates.
// compile: gru_step<float>
template <class T>
__global__ void gru_step(i64 count, i64 hidden, const T* inputs, T* state, T* output,
                         const bool* active, const T* recurrent, const T* candidate, const T* bias,
                         Function f, Function g) {
    for (i64 i : grid_range(count)) {
        const i64 row = i / hidden, unit = i % hidden;
        const T* x = inputs + 3 * hidden * row + unit;
        const T* r = recurrent + (candidate ? 2 : 3) * hidden * row + unit;
        const T update = f(x[0] + r[0]);
        const T share = candidate ? candidate[i] + bias[unit]
                                  : f(x[hidden] + r[hidden]) * (r[2 * hidden] + bias[unit]);
        const T proposal = g(x[2 * hidden] + share);
        commit((1 - update) * proposal + update * state[i], i, row, active, state, output);
    }
}

// `peepholes` may be null. If `coupled`, the forget gate is one minus the input gate.
// compile: lstm_step<float>
// compile: lstm_step<double>
template <class T>
__global__ void lstm_step(i64 count, i64 hidden, const T* inputs, T* state, T* output,
                          const bool* active, const T* recurrent, T* cell, const T* peepholes,
                          bool coupled, Function f, Function g, Function h) {
    enum { INPUT, OUTPUT, FORGET, CELL };
    for (i64 i : grid_range(count)) {
        const i64 row = i / hidden, unit = i % hidden;
        const auto sum = [&](int gate) {
            const i64 at = (4 * row + gate) * hidden + unit;
            return inputs[at] + recurrent[at];
        };
        const auto gate = [&](int gate, T seen) {
            return f(sum(gate) + (peepholes ? peepholes[gate * hidden + unit] * seen : 0));
        };
        const T admit = gate(INPUT, cell[i]), retain = coupled ? 1 - admit : gate(FORGET, cell[i]);
        const T updated = retain * cell[i] + admit * g(sum(CELL));
        if (commit(gate(OUTPUT, updated) * h(updated), i, row, active, state, output))
            cell[i] = updated;
    }
}
