// Attention on NVIDIA's matrix units, whose layout is that of warps.glsl. The four warps of a
// work-group share 64 keys at a time, which pass through two stages in shared memory. All the
// operands' chunks must be aligned.
#include "axes.kernel"
#include "scores.kernel"

const int KEY_STEPS = 4;
const int KEYS = 16 * KEY_STEPS;
const int HEAD_STEPS = HEAD / 16;
const int HEAD_CHUNKS = HEAD / 8;
const int FETCHES = HEAD / 16;  // For each of 128 invocations.
// Rows are a chunk longer than their content, so that successive ones start in different banks.
const int PITCH = HEAD_CHUNKS + 1;

#include "fragments.kernel"

#define LeftMatrix fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define RightMatrix fcoopmatNV<16, gl_ScopeSubgroup, 16, 8>
#define SumMatrix fcoopmatNV<32, gl_ScopeSubgroup, 16, 8>

uvec4 held_keys[FETCHES], held_values[FETCHES];
LeftMatrix queries[QUERIES / 2 * HEAD_STEPS];

int fetched_row(int i) { return over(thread, HEAD_CHUNKS) + i * (THREADS / HEAD_CHUNKS); }

// The unit gives a lane two of each eight keys. This order makes them a quad of each sixteen.
void fetch_turn(Context cx, Row head, int first, int end) {
  const int column = 8 * modulo(thread, HEAD_CHUNKS);
  UNROLL for (int i = 0; i < FETCHES; ++i) {
    const int row = fetched_row(i);
    const int key = first + (row & ~15 | (row & 6) << 1 | (row & 8) >> 2 | row & 1);
    held_keys[i] = held_values[i] = uvec4(0);
    if (key < end && column < job.channels.value)
      held_keys[i] = load_chunk(launch.arena, key_row(cx, head, key) + column);
    if (key < end && column < job.columns)
      held_values[i] = load_chunk(launch.arena, value_row(cx, head, key) + column);
  }
}

void load_queries(Context cx, Row head, int first) {
  UNROLL for (int i = 0; i < QUERIES; ++i) {
    const int row = query_row(cx, head, first + lane_row(cx) + 8 * i);
    UNROLL for (int chunk = 0; chunk < HEAD_CHUNKS; ++chunk) {
      uint word = 0;
      if (8 * chunk < job.channels.value)
        word = uint(load_int(launch.arena, (row >> 1) + 4 * chunk + lane_quarter(cx)));
      UNROLL for (int k = 0; k < 2; ++k)
        queries[i / 2 * HEAD_STEPS + chunk / 2][i % 2 * 4 + chunk % 2 * 2 + k] = unpackFloat2x16(word)[k];
    }
  }
}

void score_keys(LocalPointer keys, out vec4 s[SCORE_QUADS]) {
  UNROLL for (int n = 0; n < 2 * KEY_STEPS; ++n) {
    SumMatrix totals[QUERIES / 2];
    UNROLL for (int i = 0; i < QUERIES / 2; ++i) totals[i] = SumMatrix(0.0);
    UNROLL for (int c = 0; c < HEAD_STEPS; ++c) {
      RightMatrix b;
      coopMatLoadNV(b, shared_chunks, keys + 8 * n * PITCH + 2 * c, PITCH, true);
      UNROLL for (int i = 0; i < QUERIES / 2; ++i)
        totals[i] = coopMatMulAddNV(queries[i * HEAD_STEPS + c], b, totals[i]);
    }
    UNROLL for (int i = 0; i < 2 * QUERIES; ++i)
      s[i / 2 * KEY_STEPS + n / 2][n % 2 * 2 + i % 2] = totals[i / 4][i % 4];
  }
}

void weigh_values(vec4 weights[SCORE_QUADS], LocalPointer values, inout vec4 results[RESULT_TILES]) {
  UNROLL for (int k = 0; k < KEY_STEPS; ++k) {
    LeftMatrix a[QUERIES / 2];
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      const uvec2 words = pack_halves(weights[i * KEY_STEPS + k]);
      UNROLL for (int e = 0; e < 4; ++e) a[i / 2][i % 2 * 4 + e] = unpackFloat2x16(words[e / 2])[e % 2];
    }
    UNROLL for (int j = 0; j < VALUE_TILES; ++j) {
      RightMatrix b;
      coopMatLoadNV(b, shared_chunks, values + 16 * k * PITCH + j, PITCH, false);
      UNROLL for (int i = 0; i < QUERIES / 2; ++i) {
        SumMatrix sum;
        UNROLL for (int e = 0; e < 4; ++e) sum[e] = results[i * VALUE_TILES + j][e];
        sum = coopMatMulAddNV(a[i], b, sum);
        results[i * VALUE_TILES + j] = vec4(sum[0], sum[1], sum[2], sum[3]);
      }
    }
  }
}

void work(Context cx) {
  int index = group;
  const int tile = divmod(index, job.row_tiles) * 32 * QUERIES;
  const int first = tile + 8 * QUERIES * over(thread, 32);
  const int end = key_end(cx, tile + 32 * QUERIES - 1);
  const Row head = find_row(cx, index);
  fetch_turn(cx, head, 0, end);
  load_queries(cx, head, first);
  vec4 results[RESULT_TILES];
  UNROLL for (int j = 0; j < RESULT_TILES; ++j) results[j] = vec4(0);
  float largest[QUERIES], totals[QUERIES];
  UNROLL for (int i = 0; i < QUERIES; ++i) largest[i] = LOWEST_SCORE, totals[i] = 0;

  LocalPointer stage = 0;
  DONT_UNROLL for (int key = 0; key < end; key += KEYS) {
    UNROLL for (int i = 0; i < FETCHES; ++i) {
      const int at = stage + fetched_row(i) * PITCH + modulo(thread, HEAD_CHUNKS);
      shared_chunks[at] = held_keys[i];
      shared_chunks[at + KEYS * PITCH] = held_values[i];
    }
    barrier();
    fetch_turn(cx, head, key + KEYS, end);
    vec4 s[SCORE_QUADS];
    score_keys(stage, s);
    finish_turn(cx, head, first, key, s);
    weigh_scores(s, largest, totals, results);
    weigh_values(s, stage + KEYS * PITCH, results);
    stage = 2 * KEYS * PITCH - stage;
  }
  store_fragments(cx, head, first, totals, results);
}
