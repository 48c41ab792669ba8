// Memory that notices stray accesses.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core.h"

namespace emulator {

constexpr size_t PAGE = 4096;
constexpr size_t GUARD = 1 << 20;  // wide, since a wrong row index lands far from the edge
constexpr size_t CHECKED_SLACK = 256;

static size_t round_up(size_t n, size_t multiple) { return (n + multiple - 1) / multiple * multiple; }

Guarded::Guarded(size_t size, size_t alignment, bool guard_the_start, bool hollow) : size(size) {
  size_t accessible = round_up(size, PAGE);
  void* whole = mmap(nullptr, accessible + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (whole == MAP_FAILED) return;
  begin_ = static_cast<char*>(whole) + GUARD;
  end_ = begin_ + accessible;
  if (!hollow) {
    if (mprotect(begin_, accessible, PROT_READ | PROT_WRITE) != 0) return;
    memset(begin_, POISON, accessible);
  }
  data = guard_the_start ? begin_ : end_ - round_up(size, alignment);
}

// The addresses stay reserved and inaccessible, so that a use after free faults.
Guarded::~Guarded() {
  if (data && size) mmap(begin_, end_ - begin_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

bool Guarded::holds(const void* p, size_t bytes) const {
  size_t offset = reinterpret_cast<uintptr_t>(p) - reinterpret_cast<uintptr_t>(data);
  return offset <= size && bytes <= size - offset;
}

bool Guarded::slack_intact() const {
  auto poisoned = [](const char* from, const char* to) {
    return from == to || (*from == char(POISON) && memcmp(from, from + 1, to - from - 1) == 0);
  };
  return poisoned(std::max(begin_, data - CHECKED_SLACK), data) &&
         poisoned(data + size, std::min(end_, data + size + CHECKED_SLACK));
}

}  // namespace emulator
