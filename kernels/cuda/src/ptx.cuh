// The only inline PTX in the project. Each wrapper has a C++ twin in the emulator, and a kernel in
// probe.cu that holds both to the layouts below. Kernels include prelude.cuh, not this file.
//
// With l = lane, g = l/4, t = l%4, r = register and h = half (0 is the low 16 bits).
#pragma once

// The block's dynamic shared memory, aligned to 16 bytes.
DEVICE char* dynamic_shared_bytes() {
  extern __shared__ __align__(16) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

DEVICE u32 shared_address(const void* p) { return (u32)__cvta_generic_to_shared(p); }

// Rounds two values to bfloat16, ties to even, and puts `low` in the low half.
DEVICE u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Each stores its words, first to last, in one access to global memory, which is aligned to their size.
DEVICE void store_words(void* global, u32 a, u32 b) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(global)), "r"(a), "r"(b) : "memory");
}
DEVICE void store_words(void* global, u32 a, u32 b, u32 c, u32 d) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)), "r"(a), "r"(b), "r"(c), "r"(d)
               : "memory");
}

// c += a b on the tensor cores, by a whole warp, with bfloat16 pairs in a and b:
//   a, 16x16:  row = g + 8*(r%2)   k   = 2t + h + 8*(r/2)
//   b, 16x8:   col = g             k   = 2t + h + 8*r
//   c, 16x8:   row = g + 8*(r/2)   col = 2t + r%2
DEVICE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Loads four 8x8 bfloat16 matrices from shared memory, by a whole warp. Lane 8r + i points at row i
// of matrix r (16 bytes, aligned), and half h of out[r] becomes M_r[g][2t + h].
//   a stored [m][k]:  point at row l%16, column 8*(l/16)
//   b stored [n][k]:  point at row l%8 + 8*(l/16), column 8*((l/8)%2)
// For b, out[0..1] serve n = 0..7 and out[2..3] serve n = 8..15.
DEVICE void ldmatrix(u32 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// As ldmatrix, but half h of out[r] becomes M_r[2t + h][g].
//   a stored [k][m]:  point at row l%8 + 8*(l/16), column 8*((l/8)%2)
//   b stored [k][n]:  point at row l%16, column 8*(l/16)
DEVICE void ldmatrix_trans(u32 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// Starts to fill 16 bytes of shared memory: the first `bytes` (0 to 16) from global memory, the
// rest with zeros. Both addresses are aligned to 16 bytes and valid, even if nothing is read.
DEVICE void cp_async(void* shared, const void* global, int bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(bytes)
               : "memory");
}

// Closes this thread's group of copies, which may be empty.
DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's Pending newest groups. Other threads see the data after a barrier.
template <int Pending>
DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}
