// A stand-in for the part of NCCL that hone uses. It follows driver.cc in the core's one unit, and queues
// on its streams. The ranks, threads or processes, meet in a mapped file that the unique id names.
// Every call takes the slow way that a nonblocking communicator may, and any breach of its rules fails.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <climits>

namespace emulator {

struct NcclId {
  char path[128];
};

struct NcclConfig {
  size_t size;
  unsigned magic, version;
  int blocking, cluster_size, min_ctas, max_ctas;
  const char* net_name;
  int split_share;
};

namespace {

enum NcclResult {
  nccl_success = 0,
  nccl_cuda_error = 1,
  nccl_system_error = 2,
  nccl_invalid_argument = 4,
  nccl_invalid_usage = 5,
  nccl_remote_error = 6,
  nccl_in_progress = 7,
};

constexpr int NCCL_UINT8 = 1, NCCL_FLOAT32 = 7, NCCL_SUM = 0;
constexpr size_t MAX_MESSAGE = 64 << 20;
constexpr size_t COMM_BYTES = 16 << 20;  // the real one takes device memory too

enum class Collective { all_reduce, broadcast, all_gather };

// A rank's part of the file. Its nth collective uses message n % 2, which all have read before it posts n + 2.
struct Desk {
  std::atomic<uint64_t> joined, posted;
  char device[64];
  struct Message {
    Collective kind;
    int root;
    size_t bytes;
    alignas(8) char data[MAX_MESSAGE];
  } messages[2];
};

struct Comm {
  NcclId id;
  int rank, count, file;
  Desk* desks;
  Primary* context;
  std::function<NcclResult()> pending;  // the call that is still in progress
  NcclResult error = nccl_success;
  std::string why;
  bool aborted = false;

  NcclResult fail(NcclResult result, std::string text) {
    why = text;
    return error = result;
  }

  // A rank locks its own byte of the file, until it leaves or dies.
  bool alive(int other) const {
    struct flock probe = {F_WRLCK, SEEK_SET, other, 1};
    return fcntl(file, F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
  }
};

std::map<Comm*, std::shared_ptr<Comm>> comms;
std::string last_nccl_error;

// NCCLCounts of nccl.go.
struct NcclCounts {
  int64_t reduced_bytes, aborts, comms;
} nccl_counts;

NcclResult refuse(NcclResult result, std::string why) {
  last_nccl_error = why;
  return result;
}

template <class Body>
int nccl_api(Comm* comm, Body body) {
  std::lock_guard<std::mutex> guard(lock);
  if (!comms.count(comm)) return refuse(nccl_invalid_argument, "that is not a communicator");
  if (comm->context != current_context) return refuse(nccl_invalid_usage, "the communicator's device is not this thread's");
  return body();
}

NcclResult begin(Comm* comm, std::function<NcclResult()> call) {
  if (comm->error) return refuse(comm->error, comm->why);
  if (comm->pending) return refuse(nccl_invalid_argument, "the communicator was used while its last call was in progress");
  comm->pending = [call, polls = 0]() mutable { return polls++ ? call() : nccl_in_progress; };
  return nccl_in_progress;
}

NcclResult await_ranks(Comm* comm) {
  for (int r = 0; r < comm->count; r++) {
    if (!comm->desks[r].joined) return nccl_in_progress;
    if (r != comm->rank && !strcmp(comm->desks[r].device, comm->desks[comm->rank].device)) {
      return comm->fail(nccl_invalid_usage, format("ranks %d and %d have the same GPU", comm->rank, r));
    }
  }
  // Only now, since a rank that left earlier would give the late ones another error.
  if (planted("broken-nccl")) return comm->fail(nccl_system_error, "no room in /dev/shm");
  unlink(comm->id.path);
  return nccl_success;
}

// As in a ring, where a sum starts depends on the element, and all ranks get the same bits.
void reduce(const Comm& comm, int turn, float* out, size_t n) {
  int terms = comm.count - planted("wrong-nccl");
  for (size_t i = 0; i < n; i++) {
    float sum = 0;
    for (int j = 0; j < terms; j++) sum += reinterpret_cast<const float*>(comm.desks[(i + j) % comm.count].messages[turn].data)[i];
    out[i] = sum;
  }
  nccl_counts.reduced_bytes += 4 * n;
}

struct Operation {
  std::shared_ptr<Comm> comm;
  Collective kind;
  int root;
  const void* in;
  char* out;
  size_t bytes;
  uint64_t number = 0;

  bool in_bounds() const {
    size_t out_bytes = kind == Collective::all_gather ? bytes * comm->count : bytes;
    return block_holding(primary().device, uintptr_t(in), bytes) && block_holding(primary().device, uintptr_t(out), out_bytes);
  }

  // After an error it never ends, as the real one may not, until an abort.
  Status operator()(uint64_t) {
    if (comm->aborted) return {};
    if (!in_bounds()) return {illegal_address, "memory was freed under a collective"};
    if (!number) post();
    if (comm->error || !all_posted()) return {not_ready, "a collective still waits for another rank"};
    comm->context->maybe_ahead = kind == Collective::broadcast;
    if (kind == Collective::all_reduce) reduce(*comm, number % 2, reinterpret_cast<float*>(out), bytes / 4);
    if (kind == Collective::broadcast) memcpy(out, message(root).data, bytes);
    for (int r = 0; kind == Collective::all_gather && r < comm->count; r++) memcpy(out + r * bytes, message(r).data, bytes);
    return {};
  }

  Desk::Message& message(int rank) const { return comm->desks[rank].messages[number % 2]; }

  void post() {
    number = comm->desks[comm->rank].posted + 1;
    Desk::Message& mine = message(comm->rank);
    mine.kind = kind, mine.root = root, mine.bytes = bytes;
    memcpy(mine.data, in, bytes);
    comm->desks[comm->rank].posted = number;
  }

  bool all_posted() const {
    for (int r = 0; r < comm->count; r++) {
      bool gone = r != comm->rank && !comm->alive(r);  // asked first, since a rank may post and then leave
      if (comm->desks[r].posted < number) {
        if (gone && !planted("silent-nccl")) comm->fail(nccl_remote_error, "the connection was closed by a peer");
        return false;
      }
      if (message(r).kind != kind || message(r).root != root || message(r).bytes != bytes) {
        comm->fail(nccl_invalid_usage, format("ranks %d and %d called different collectives", comm->rank, r));
        return false;
      }
    }
    return true;
  }
};

int collective(Collective kind, const void* in, void* out, size_t count, int type, int root, Comm* comm, Stream* stream) {
  return nccl_api(comm, [&] {
    if (type != (kind == Collective::all_reduce ? NCCL_FLOAT32 : NCCL_UINT8)) return refuse(nccl_invalid_argument, "that type is not emulated");
    Operation op = {comms[comm], kind, root, in, static_cast<char*>(out), count * (type == NCCL_FLOAT32 ? 4 : 1)};
    if (root < 0 || root >= comm->count || op.bytes > MAX_MESSAGE) return refuse(nccl_invalid_argument, "no such root, or too many bytes to emulate");
    if (!op.in_bounds()) return refuse(nccl_invalid_argument, "a buffer is not in the memory of the communicator's device");
    return begin(comm, [=] {
      Status status = enqueue(stream, op);
      return status.code && status.code != not_ready ? comm->fail(nccl_cuda_error, status.why) : nccl_success;
    });
  });
}

NcclResult leave(Comm* comm) {
  comm->aborted = true;
  comm->pending = nullptr;
  comm->context->used -= COMM_BYTES;
  comm->context->maybe_ahead = false;
  unlink(comm->id.path);
  munmap(comm->desks, comm->count * sizeof(Desk));
  close(comm->file);
  comms.erase(comm);
  return nccl_success;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int ncclGetVersion(int* version) {
  *version = planted("old-nccl") ? 21403 : 21801;
  return nccl_success;
}

const char* ncclGetErrorString(int result) { return result == nccl_remote_error ? "remote error" : "refused by the stand-in"; }

const char* ncclGetLastError(Comm*) {
  std::lock_guard<std::mutex> guard(lock);
  thread_local std::string kept;
  return (kept = last_nccl_error).c_str();
}

// The name fills the id, so that a binding which passes only part of it fails.
int ncclGetUniqueId(NcclId* id) {
  snprintf(id->path, sizeof id->path, "/tmp/hone-nccl-%0106dXXXXXX", 0);
  return close(mkstemp(id->path)) ? nccl_system_error : nccl_success;
}

int ncclCommInitRankConfig(Comm** out, int count, NcclId id, int rank, NcclConfig* config) {
  std::lock_guard<std::mutex> guard(lock);
  *out = nullptr;
  if (rank == 0 && setting("NCCL_DEBUG") != "") puts("NCCL version 2.18.1, a stand-in"), fflush(stdout);
  if (!current_context) return refuse(nccl_invalid_usage, "this thread has no device");
  if (rank < 0 || rank >= count) return refuse(nccl_invalid_argument, "no such rank");
  if (config->size != sizeof *config || config->magic != 0xcafebeef || config->version != 21801 || config->blocking != 0 || config->net_name ||
      std::max({config->cluster_size, config->min_ctas, config->max_ctas, config->split_share}) != INT_MIN) {
    return refuse(nccl_invalid_argument, "only the default config, made nonblocking, is emulated");
  }
  if (free_memory() < COMM_BYTES) return refuse(nccl_cuda_error, "out of memory");
  int file = open(id.path, O_RDWR | O_CLOEXEC);
  struct flock mine = {F_WRLCK, SEEK_SET, rank, 1};
  void* desks = MAP_FAILED;
  if (fcntl(file, F_OFD_SETLK, &mine) == 0 && ftruncate(file, count * sizeof(Desk)) == 0) {
    desks = mmap(nullptr, count * sizeof(Desk), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  if (desks == MAP_FAILED) {
    close(file);
    return refuse(nccl_system_error, "the id is stale, or the rank is taken");
  }
  Comm* comm = *out = new Comm{id, rank, count, file, static_cast<Desk*>(desks), current_context};
  comms[comm].reset(comm);
  primary().used += COMM_BYTES;
  snprintf(comm->desks[rank].device, sizeof Desk::device, "%s", visible_devices()[current_context - primaries].c_str());
  comm->desks[rank].joined = 1;
  return begin(comm, [=] { return await_ranks(comm); });
}

int ncclCommGetAsyncError(Comm* comm, int* state) {
  return nccl_api(comm, [&] {
    if (comm->pending && comm->pending() != nccl_in_progress) comm->pending = nullptr;
    *state = comm->pending ? nccl_in_progress : comm->error ? refuse(comm->error, comm->why) : nccl_success;
    return nccl_success;
  });
}

int ncclAllReduce(const void* in, void* out, size_t count, int type, int op, Comm* comm, Stream* stream) {
  return op == NCCL_SUM ? collective(Collective::all_reduce, in, out, count, type, 0, comm, stream) : nccl_invalid_argument;
}

int ncclBroadcast(const void* in, void* out, size_t count, int type, int root, Comm* comm, Stream* stream) {
  return collective(Collective::broadcast, in, out, count, type, root, comm, stream);
}

int ncclAllGather(const void* in, void* out, size_t count, int type, Comm* comm, Stream* stream) {
  return collective(Collective::all_gather, in, out, count, type, 0, comm, stream);
}

int ncclCommFinalize(Comm* comm) {
  return nccl_api(comm, [&] { return begin(comm, [] { return nccl_success; }); });
}

int ncclCommDestroy(Comm* comm) {
  return nccl_api(comm, [&] { return comm->pending || comm->error ? refuse(nccl_invalid_usage, "destroying it now could block") : leave(comm); });
}

// Any thread may abort.
int ncclCommAbort(Comm* comm) {
  std::lock_guard<std::mutex> guard(lock);
  if (!comms.count(comm)) return refuse(nccl_invalid_argument, "that is not a communicator");
  nccl_counts.aborts++;
  return leave(comm);
}

void emulator_take_nccl_counts(NcclCounts* out) {
  std::lock_guard<std::mutex> guard(lock);
  *out = std::exchange(nccl_counts, {});
  out->comms = comms.size();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace emulator
