// The operands of a tiled product, and how they reach shared memory.
//
// An operand is a set of lines: the rows on the left, or the columns on the right. It is read in
// units of UNIT bytes, and a unit lies at the sum of its line's place and its term's.
#ifndef GPURT_OPERANDS_CUH
#define GPURT_OPERANDS_CUH
#include "images.cuh"
#include "mma.cuh"

struct Found {
    const u8* unit;
    bool inside;  // or else it is padding
};

// Lines that are contiguous and equally spaced.
template <int UNIT_> struct Matrix {
    static constexpr int UNIT = UNIT_;
    static constexpr bool PADDED = false;
    i64 units, group_step, line_step;

    // The lines of one tile.
    struct Lines {
        const u8* first;
        u32 step;

        // A function that finds this unit of the line so far below `top`.
        __device__ auto finder(u32 top, u32 unit) const {
            const u8* const start = first + u64(top) * step + unit * UNIT;
            return [start, this](u32 below) { return Found{start + u64(below) * step, true}; };
        }
    };

    __device__ Lines lines(const u8* data, u32 group, u64 first, u32, void*) const {
        return {data + group * group_step + first * line_step, u32(line_step)};
    }
};

// A line for each output of each image: what lies under the window, by tap and then by channel.
template <int UNIT_, int RANK> struct Patches {
    static constexpr int UNIT = UNIT_;
    static constexpr bool PADDED = true;
    i64 units, group_step, unit_step;
    Divisor tap_units;
    Images<RANK> images;

    struct alignas(16) Place {
        u64 offset;
        i32 at[RANK];
    };

    __device__ Place corner(const u8* data, u64 line) const {
        Place place;
        images.window.locate(line % images.window.positions, place.at);
        const u64 image = line / images.window.positions;
        place.offset = u64(data) + image * images.image_step + images.offset_of(place.at);
        return place;
    }

    __device__ Place term(u32 unit) const {
        Place place;
        images.window.reach(unit / tap_units, place.at);
        place.offset = unit % tap_units * unit_step + images.template offset_of<u32>(place.at);
        return place;
    }

    __device__ Found find(Place corner, const Place& term) const {
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis)
            inside &= u32(corner.at[axis]) + term.at[axis] < images.window.image[axis];
        return {reinterpret_cast<const u8*>(corner.offset + term.offset), inside};
    }

    struct Lines {
        const Patches& patches;
        const Place* corners;

        __device__ auto finder(u32 top, u32 unit) const {
            return [this, top, term = patches.term(unit)](u32 below) {
                return patches.find((corners + top)[below], term);
            };
        }
    };

    // The block fills a table in shared memory, which may be read after its next barrier.
    __device__ Lines lines(const u8* data, u32 group, u64 first, u32 count, void* table) const {
        Place* const corners = static_cast<Place*>(table);
        const u32 line = threadIdx.x;  // a tile has no more lines than threads
        if (line < count) corners[line] = corner(data + group * group_step, first + line);
        return {*this, corners};
    }
};

// From sm_80, copies of 4 bytes or more go to shared memory while the thread carries on.
template <int BYTES> constexpr bool COPIES_ASYNC = GPURT_ARCH >= 800 && BYTES >= 4;

// The condition is a predicate, where the compiler would make a branch of it.
template <int BYTES> __device__ void start_copy(bool wanted, void* to, const void* from) {
#define GPURT_COPY(caching)                                                 \
    asm volatile("{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n"      \
                 "@wanted cp.async." caching ".shared.global [%1], [%2], %3;\n}" \
                 :: "r"(u32(wanted)), "r"(shared_address(to)), "l"(from), "n"(BYTES))
    if constexpr (BYTES == 16) GPURT_COPY("cg");
    else GPURT_COPY("ca");
}

// End a batch of copies, and wait until at most PENDING batches of this thread's are under way.
template <int PENDING> __device__ void await_copies() {
#if GPURT_ARCH >= 800
    asm volatile("cp.async.commit_group;\ncp.async.wait_group %0;" :: "n"(PENDING) : "memory");
#endif
}

template <class Word> __device__ Word repeated(u32 pattern) {
    if constexpr (sizeof(Word) < 4) return Word(pattern);
    else return bit_cast<Word>(Vector<u32, sizeof(Word) / 4>::of(pattern));
}

// The block copies stage number `stage`, of DEPTH bytes, of `count` lines out of at most LINES.
// Beyond a line's end go zeros. Absent lines may hold anything, since their sums are not kept.
template <int LINES, int DEPTH, int PITCH, int THREADS, class Operand>
__device__ void fetch(const Operand& operand, const typename Operand::Lines& lines, u32 count,
                      u32 stage, u32 padding, u8* tile) {
    constexpr int UNIT = Operand::UNIT, ACROSS = DEPTH / UNIT, DOWN = THREADS / ACROSS;
    constexpr int EACH = (LINES + DOWN - 1) / DOWN, BATCH = EACH <= 16 ? EACH : 8;
    using Word = Bits<UNIT>;
    const u32 top = threadIdx.x / ACROSS, unit = stage * ACROSS + threadIdx.x % ACROSS;
    const bool within = unit < u32(operand.units);
    const Word blank = repeated<Word>(within ? padding : 0);
    const auto find = lines.finder(top, unit);
    tile += top * PITCH + threadIdx.x % ACROSS * UNIT;

#pragma unroll 1
    for (u32 first = 0; first < (BATCH == EACH ? 1 : count); first += BATCH * DOWN) {
        const i32 present = count - top - first, wanted = within ? present : 0;
        const auto to = [&](int i) { return (Word*)(tile + (first + i * DOWN) * PITCH); };
        Found found[BATCH];
        Word words[BATCH];  // all of a batch's loads are under way before the first is stored
#pragma unroll
        for (int i = 0; i < BATCH; ++i) found[i] = find(first + i * DOWN);
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const bool inside = found[i].inside &= i * DOWN < wanted;
            if constexpr (COPIES_ASYNC<UNIT>) start_copy<UNIT>(inside, to(i), found[i].unit);
            else words[i] = inside ? __ldg(reinterpret_cast<const Word*>(found[i].unit)) : blank;
        }
        if (COPIES_ASYNC<UNIT> && !Operand::PADDED && within) continue;
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
            if ((i * DOWN < present) & !(COPIES_ASYNC<UNIT> && found[i].inside))
                *to(i) = COPIES_ASYNC<UNIT> ? blank : words[i];
    }
}

#endif
