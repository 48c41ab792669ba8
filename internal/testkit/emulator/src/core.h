// The parts of the emulator's core. One lock in driver.cc guards all of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "abi.h"

namespace emulator {

// The values of CUresult that the emulator returns.
enum Code {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  no_device = 100,
  invalid_device = 101,
  invalid_context = 201,
  invalid_ptx = 218,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  out_of_resources = 701,
  misaligned_address = 716,
  launch_failed = 719,
  driver_mismatch = 803,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_wrong_thread = 908,
};

struct Status {
  Code code = success;
  std::string why;
};

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...);

// Fresh memory is full of this byte, which makes a NaN in both bfloat16 and float32.
constexpr int POISON = 0xff;

// Memory that ends at an inaccessible page, or starts at one. The slack on either side is
// poisoned, so that a stray read gives NaN and a stray write shows afterwards.
struct Guarded {
  char* data = nullptr;  // null if the system has no memory
  size_t size = 0;

  // Hollow memory has addresses, but nothing behind them.
  Guarded(size_t size, size_t alignment, bool guard_the_start, bool hollow = false);
  Guarded(const Guarded&) = delete;
  ~Guarded();

  bool holds(const void* p, size_t bytes) const;
  bool slack_intact() const;

 private:
  char *begin_, *end_;  // of the accessible pages
};

struct Grid {
  const Module* module;
  const Entry* entry;
  void** arguments;
  Dim3 blocks, threads;
  size_t dynamic_shared;
  uint64_t seed;
  bool (*is_global)(const void* p);
};

// Runs a kernel to its end, or to its first fault.
Status run(const Grid& grid);

// Each takes a warp's 32 threads, by lane, with their operands posted.
void warp_shuffle(Thread* const* lanes);
void warp_ballot(Thread* const* lanes);
void warp_mma(Thread* const* lanes);
void warp_ldmatrix(Thread* const* lanes);
void warp_ldmatrix_trans(Thread* const* lanes);

// The types of traffic.go.
struct Cost {
  int64_t actual, ideal;
};
struct Transfers {
  Cost sectors;
  int64_t bytes, instructions, distinct;
};
struct Traffic {
  Cost wavefronts;
  Transfers reads, writes;
  int64_t mmas;
};

enum class Access { shared, read, write };  // the last two are of global memory

// Starts the count of a launch, and returns the total of its kernel.
Traffic& traffic_of(const char* kernel);
// Notes a lane's part in an instruction of the running warp.
void note_access(const void* site, Access access, int lane, const void* address, int bytes);
// Adds up the instructions that were noted, once all the warp's lanes wait.
void count_accesses(Traffic& traffic);

}  // namespace emulator
