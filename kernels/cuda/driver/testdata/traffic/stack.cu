// Asks whether an access just past a thread's stack reaches the core. The loader may put shared
// variables there, but a test cannot make it, so the kernel listens in the core's place.
#include "../../../src/prelude.cuh"

KERNEL(past_the_stack, 64)(int* reports) {
  auto core = emulator::context.touch;
  auto listener = +[](const void*, const void*, int bytes, bool) __attribute__((no_sanitize_thread)) {
    emulator::context.thread->value += bytes == 3;  // no access that g++ reports has this size
  };
  emulator::Thread* self = emulator::context.thread;
  self->value = 0;
  emulator::context.touch = listener;
  emulator::touch(self->stack_top - 3, 3, false);
  emulator::touch(self->stack_top, 3, false);
  emulator::context.touch = core;
  reports[threadIdx.x] = self->value;
}
