// Reports a kernel's loads and stores to traffic.cc, in the build that counts them. There g++ inlines
// everything and, as for its thread sanitizer, calls one of the hooks below before each access. So the
// hook's return address tells which instruction that is.
#pragma once

#ifdef __SANITIZE_THREAD__

#define EMULATOR_HOOK __attribute__((noinline, no_sanitize_thread, used))

namespace emulator {

// Most accesses are to the thread's own stack, which stands for its registers. Its bounds must be exact,
// for the loader may put shared variables right beside it.
__attribute__((always_inline, no_sanitize_thread)) inline void report(const void* site, const void* p, int bytes, bool write) {
  if (p < __builtin_frame_address(0) || p >= context.thread->stack_top) context.touch(site, p, bytes, write);
}

// A struct moves in the widest pieces that its size and address allow.
__attribute__((always_inline, no_sanitize_thread)) inline void report_struct(const void* site, const char* p, long bytes, bool write) {
  long bits = reinterpret_cast<long>(p) | bytes | 16, piece = bits & -bits;
  for (long done = 0; done < bytes; done += piece) report(site, p + done, piece, write);
}

// For the wrappers, whose accesses the core makes.
EMULATOR_HOOK static void touch(const void* p, int bytes, bool write) { report(__builtin_return_address(0), p, bytes, write); }

}  // namespace emulator

#define EMULATOR_HOOKS(bytes)                                                                                     \
  EMULATOR_HOOK void __tsan_read##bytes(void* p) { emulator::report(__builtin_return_address(0), p, bytes, false); } \
  EMULATOR_HOOK void __tsan_write##bytes(void* p) { emulator::report(__builtin_return_address(0), p, bytes, true); }

extern "C" {
EMULATOR_HOOKS(1)
EMULATOR_HOOKS(2)
EMULATOR_HOOKS(4)
EMULATOR_HOOKS(8)
EMULATOR_HOOKS(16)
EMULATOR_HOOK void __tsan_read_range(void* p, long bytes) {
  emulator::report_struct(__builtin_return_address(0), static_cast<char*>(p), bytes, false);
}
EMULATOR_HOOK void __tsan_write_range(void* p, long bytes) {
  emulator::report_struct(__builtin_return_address(0), static_cast<char*>(p), bytes, true);
}
EMULATOR_HOOK void __tsan_init() {}
}

#undef __noinline__
#define __noinline__
#undef __launch_bounds__
#define __launch_bounds__(...) __attribute__((flatten)) __attribute__((nothrow))

#else

namespace emulator {
inline void touch(const void*, int, bool) {}
}  // namespace emulator

#endif
