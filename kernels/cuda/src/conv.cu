// The convolution, norms and gates in front of DeltaNet. A warp slides along one piece of a segment
// with one head of [q | k | v].
//
// A segment's inputs are the three rows of its history and then its own: token t is input t + 3.
#include "delta_layer.cuh"

constexpr int THREADS = 128;
constexpr int TAPS = 4, HISTORY = TAPS - 1;
constexpr float L2_EPS = 1e-6f;

// The tokens in a whole piece. Only a segment's first piece reaches back to the history, and a warp
// has a lane for the gates of each token.
constexpr int PIECE = 16;
static_assert(HISTORY <= PIECE && PIECE <= WARP, "");

// See ops.ConvWeights.
struct ConvWeights {
  const float *taps, *decay, *dt_bias;
};

DEVICE int head_of_warp() { return blockIdx.y * (THREADS / WARP) + warp_id(); }
DEVICE bool has_head(DeltaShape s) { return head_of_warp() < 2 * s.key_heads + s.value_heads; }

// A warp's head, and the inputs that meet its taps.
template <class T>
struct Slider {
  DeltaShape s;
  Segment segment;
  const T* proj;
  const float* history;
  int value_head;  // negative for a query or key
  int column;
  float length;  // of a normed query or key
  Lane lane;
  Held taps[TAPS], window[TAPS];

  // Stops just before token `first` of the segment.
  DEVICE Slider(const T* proj, const float* history, const float* all_taps, Segment segment, int first, DeltaShape s)
      : s(s),
        segment(segment),
        proj(proj),
        history(history),
        value_head(head_of_warp() - 2 * s.key_heads),
        column(value_head < 0 ? head_of_warp() * s.key_dim : s.v_at(value_head)),
        length(head_of_warp() < s.key_heads ? rsqrtf((float)s.key_dim) : 1.0f),
        lane(s, value_head < 0 ? s.key_dim : s.value_dim) {
#pragma unroll
    for (int j = 0; j < TAPS; j++) lane.read(taps[j], all_taps + j * s.channels() + column);
#pragma unroll
    for (int j = 0; j < HISTORY; j++) read_input(window[j + 1], first + j);
  }

  DEVICE i64 history_at(int slot, int row) const { return ((i64)slot * HISTORY + row) * s.channels() + column; }
  DEVICE i64 proj_at(int token) const { return (i64)(segment.start + token) * s.proj_width() + column; }
  DEVICE i64 qkv_at(int token) const { return (i64)(segment.start + token) * s.channels() + column; }

  DEVICE void read_input(Held& x, int input) const {
    if (input >= HISTORY) {
      lane.read(x, proj + proj_at(input - HISTORY));
    } else if (segment.from != NO_SLOT) {
      lane.read(x, history + history_at(segment.from, input));
    } else {
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) x[i] = 0.0f;
    }
  }

  // Moves on to the next token, and gives its weighted sum before and after silu.
  DEVICE void advance(int token, Held& sum, Held& active) {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
#pragma unroll
      for (int j = 0; j < HISTORY; j++) window[j][i] = window[j + 1][i];
    }
    lane.read(window[HISTORY], proj + proj_at(token));
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      sum[i] = 0.0f;
#pragma unroll
      for (int j = 0; j < TAPS; j++) sum[i] += taps[j][i] * window[j][i];
      active[i] = silu(sum[i]);
    }
  }
};

DEVICE float softplus(float x) { return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x))); }

// Runs the pieces of one level.
ACT_KERNEL(conv, conv_bf16, conv_f32, THREADS,
           (T* qkv, float* gates, float* history, const T* proj, ConvWeights weights, const Piece* pieces,
            const Segment* segments, DeltaShape s),
           (qkv, gates, history, proj, weights, pieces, segments, s)) {
  if (!has_head(s)) return;
  Piece piece = pieces[blockIdx.x];
  Segment segment = segments[piece.segment];
  int first = piece.start - segment.start;
  Slider<T> head(proj, history, weights.taps, segment, first, s);

  for (int t = first; t < first + piece.len; t++) {
    Held sum, y;
    head.advance(t, sum, y);
    if (head.value_head < 0) {
      float factor = head.length * rsqrtf(head_dot(y, y) + L2_EPS);
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) y[i] *= factor;
    }
    head.lane.write(qkv + head.qkv_at(t), y);
  }

  // The only reader of the old history writes the new, oldest row first, so they may share a slot.
  if (first == 0 && segment.to != NO_SLOT) {
    for (int j = 0; j < HISTORY; j++) {
      Held x;
      head.read_input(x, segment.len + j);
      head.lane.write(history + head.history_at(segment.to, j), x);
    }
  }

  if (int h = head.value_head; h >= 0 && lane_id() < piece.len) {
    i64 row = piece.start + lane_id();
    const T* a = proj + row * s.proj_width() + s.a_at(h);
    float* g = gates + row * 2 * s.value_heads + h;
    g[0] = weights.decay[h] * softplus(to_float(a[0]) + weights.dt_bias[h]);
    g[s.value_heads] = sigmoid(to_float(a[s.value_heads]));
  }
}

// Gives the gradient of the next token's weighted sum.
template <class T>
DEVICE void sum_gradient(Held& d, Slider<T>& head, const T* d_qkv, int token) {
  Held sum, y;
  head.advance(token, sum, y);
  head.lane.read(d, d_qkv + head.qkv_at(token));
  if (head.value_head < 0) {
    float factor = rsqrtf(head_dot(y, y) + L2_EPS), along = head_dot(y, d) * factor * factor;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) d[i] = head.length * factor * (d[i] - along * y[i]);
  }
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) d[i] *= silu_slope(sum[i]);
}

// Runs the pieces of one level. The gradient of the history that each segment read goes to its own
// slot of d_read, for add_to_parents.
ACT_KERNEL(conv_backward, conv_backward_bf16, conv_backward_f32, THREADS,
           (T* d_proj, float* d_read, const float* d_history, const T* d_qkv, const float* d_gates, const float* history,
            const T* proj, ConvWeights weights, const Piece* pieces, const Segment* segments, DeltaShape s),
           (d_proj, d_read, d_history, d_qkv, d_gates, history, proj, weights, pieces, segments, s)) {
  if (!has_head(s)) return;
  Piece piece = pieces[blockIdx.x];
  Segment segment = segments[piece.segment];
  int first = piece.start - segment.start;
  Slider<T> head(proj, history, weights.taps, segment, first, s);

  // Token t is the last to use input t, so a piece runs three tokens past its end.
  Held pending[TAPS] = {};  // the gradients of inputs t to t + 3
  for (int t = first; t < first + piece.len + HISTORY; t++) {
    Held d = {};
    if (t < segment.len) {
      sum_gradient(d, head, d_qkv, t);
    } else if (segment.to != NO_SLOT) {
      Held later;
      head.lane.read(later, d_history + head.history_at(segment.to, t - segment.len));
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) pending[0][i] += later[i];
    }
    Held done;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      done[i] = pending[0][i] + head.taps[0][i] * d[i];
#pragma unroll
      for (int j = 1; j < TAPS; j++) pending[j - 1][i] = pending[j][i] + head.taps[j][i] * d[i];
    }
    if (t >= first + HISTORY) {
      head.lane.write(d_proj + head.proj_at(t - HISTORY), done);
    } else if (first == 0) {
      head.lane.write(d_read + head.history_at(piece.segment, t), done);
    }
  }

  if (int h = head.value_head; h >= 0 && lane_id() < piece.len) {
    i64 row = piece.start + lane_id(), at = row * s.proj_width() + s.a_at(h);
    const float* dg = d_gates + row * 2 * s.value_heads + h;
    float a = to_float(proj[at]), b = to_float(proj[at + s.value_heads]);
    d_proj[at] = from_float<T>(dg[0] * weights.decay[h] * sigmoid(a + weights.dt_bias[h]));
    d_proj[at + s.value_heads] = from_float<T>(dg[s.value_heads] * sigmoid(b) * sigmoid(-b));
  }
}

// Adds slot i of `own` to slot segments[i].from of `pool`. One thread takes an element through all
// the segments, so siblings add up in a fixed order.
KERNEL(add_to_parents, THREADS)(float* pool, const float* own, const Segment* segments, int count, int slot_len) {
  int element = blockIdx.x * THREADS + threadIdx.x;
  if (element >= slot_len) return;
  for (int i = 0; i < count; i++) {
    int parent = segments[i].from;
    if (parent != NO_SLOT) pool[(i64)parent * slot_len + element] += own[(i64)i * slot_len + element];
  }
}
