// Counts what a kernel's accesses would cost on a GPU. Lanes run one after another here, so the accesses
// of a warp are gathered into instructions: the n-th time that each lane passes one place in the code,
// since the warp last met, they are taken to pass it together.
#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

#include "core.h"

namespace emulator {
namespace {

constexpr int LANES = 32, BANKS = 32, WORD = 4, SECTOR = 32;

// What a lane asks for. One that takes no part asks for no bytes.
struct Request {
  uintptr_t address;
  int bytes;
};

struct Instruction {
  Request lanes[LANES];
};

// A place in the code, and the instructions that it has issued since the warp last met.
struct Site {
  Access access;
  std::vector<Instruction> issued;
  size_t passes[LANES];
};

std::unordered_map<uintptr_t, Site> sites;
std::vector<Site*> passed;
std::map<std::string, Traffic> by_kernel;

// Has a bit for each byte that this launch has read, or written, by sector.
using Footprint = std::unordered_map<uintptr_t, uint32_t>;
Footprint was_read, was_written;

// Returns how many wavefronts serve these lanes. Each bank gives one word to a wavefront, and
// lanes that want the same word share it.
int wavefronts(const Request* lanes, int count) {
  uintptr_t words[BANKS][LANES];
  int depth[BANKS] = {};
  for (const Request* lane = lanes; lane < lanes + count; lane++) {
    for (int byte = 0; byte < lane->bytes; byte += WORD) {
      uintptr_t word = (lane->address + byte) / WORD, *queue = words[word % BANKS];
      int& queued = depth[word % BANKS];
      if (std::find(queue, queue + queued, word) == queue + queued) queue[queued++] = word;
    }
  }
  return *std::max_element(depth, depth + BANKS);
}

// Accesses of 8 bytes go by half warps, and those of 16 by quarters, as do the matrices of ldmatrix.
void add_shared(Cost& cost, const Instruction& instruction) {
  int widest = WORD;
  for (const Request& lane : instruction.lanes) widest = std::max(widest, lane.bytes);
  int together = BANKS * WORD / widest;
  for (int first = 0; first < LANES; first += together) {
    int taken = wavefronts(instruction.lanes + first, together);
    cost.actual += taken;
    cost.ideal += taken > 0;
  }
}

// No request crosses a sector, for each is aligned to its size.
void add_global(Transfers& transfers, Footprint& footprint, Instruction& instruction) {
  std::sort(instruction.lanes, instruction.lanes + LANES, [](Request a, Request b) { return a.address < b.address; });
  uintptr_t covered = 0;
  int bytes = 0;
  for (const Request& lane : instruction.lanes) {
    uintptr_t end = lane.address + lane.bytes;
    if (lane.bytes == 0 || end <= covered) continue;
    transfers.sectors.actual += lane.address / SECTOR * SECTOR >= covered;
    bytes += end - std::max(lane.address, covered);
    covered = end;
    uint32_t &old = footprint[lane.address / SECTOR], asked = ((1ull << lane.bytes) - 1) << lane.address % SECTOR;
    transfers.distinct += __builtin_popcount(asked & ~old);
    old |= asked;
  }
  transfers.sectors.ideal += (bytes + SECTOR - 1) / SECTOR;
  transfers.bytes += bytes;
  transfers.instructions += bytes > 0;
}

}  // namespace

Traffic& traffic_of(const char* kernel) {
  was_read = {};
  was_written = {};
  return by_kernel[kernel];
}

void note_access(const void* place, Access access, int lane, const void* address, int bytes) {
  Site& site = sites[reinterpret_cast<uintptr_t>(place) << 2 | int(access)];
  if (site.issued.empty()) {
    site.access = access;
    std::fill_n(site.passes, LANES, 0);
    passed.push_back(&site);
  }
  size_t pass = site.passes[lane]++;
  if (pass == site.issued.size()) site.issued.emplace_back();
  site.issued[pass].lanes[lane] = {reinterpret_cast<uintptr_t>(address), bytes};
}

void count_accesses(Traffic& traffic) {
  for (Site* site : passed) {
    for (Instruction& instruction : site->issued) {
      if (site->access == Access::shared) {
        add_shared(traffic.wavefronts, instruction);
      } else if (site->access == Access::read) {
        add_global(traffic.reads, was_read, instruction);
      } else {
        add_global(traffic.writes, was_written, instruction);
      }
    }
    site->issued.clear();
  }
  passed.clear();
}

// Gives one kernel's traffic and forgets it. Returns its name, which is empty once none is left. The
// caller has waited for the device.
extern "C" __attribute__((visibility("default"))) const char* emulator_take_traffic(Traffic* out) {
  static std::string name;
  if (by_kernel.empty()) return "";
  auto first = by_kernel.extract(by_kernel.begin());
  *out = first.mapped();
  return (name = first.key()).c_str();
}

}  // namespace emulator
