// NCCL between the processes of this machine, through a shared file. A collective runs at once,
// since a GPU goes on by itself while its host waits for another rank.
#include "standin.h"

#if __has_include(<nccl.h>)
#include <fcntl.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_RANKS = 8, PIECE = 1 << 12 };

typedef struct table {
  atomic_long arrivals;
  CUcontext contexts[MAX_RANKS];
  _Alignas(8) char pieces[MAX_RANKS][PIECE];
} table;

struct ncclComm {
  table *shared;
  int rank, size;
  long meetings;
};

static struct ncclComm only;

// STANDIN_NCCL_HANG stands for a network that drops packets, with no error from NCCL.
enum { HANGS_AT_START = 1, HANGS_IN_TRANSFER };
static bool hangs(int where) { return standin_setting("STANDIN_NCCL_HANG", 0) == where; }

static void meet(void) {
  only.shared->arrivals++;
  for (only.meetings++; only.shared->arrivals < only.meetings * only.size;) usleep(50);
}

const char *ncclGetErrorString(ncclResult_t result) {
  return result ? "refused by the stand-in" : "no error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  snprintf(uniqueId->internal, sizeof uniqueId->internal, "/luagrad-standin-%d", getpid());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  if (only.shared || !standin_context || nranks > MAX_RANKS) return ncclInvalidUsage;
  while (hangs(HANGS_AT_START)) pause();
  int file = shm_open(commId.internal, O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, sizeof(table)) != 0) return ncclSystemError;
  table *shared = mmap(NULL, sizeof(table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  only = (struct ncclComm){shared, rank, nranks, 0};
  shared->contexts[rank] = standin_context;
  meet();
  shm_unlink(commId.internal);
  for (int other = 0; other < nranks; other++)
    if (other != rank && shared->contexts[other] == standin_context) return ncclInvalidUsage;
  *comm = &only;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (standin_state()) standin_abort("NCCL would crash without the driver");
  if (standin_setting("STANDIN_NCCL_TELLS", 0)) puts("NCCL was closed");
  return comm == &only ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  bool fails = standin_setting("STANDIN_NCCL_FAULT", 0) == comm->rank + 1;
  *asyncError = fails ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

enum { SUMS = -1, GATHERS = -2 };

typedef struct collective {
  const char *from;
  char *to;
  size_t bytes;
  ncclDataType_t type;
  int root;  // or what it does instead
} collective;

static void add(ncclDataType_t type, void *sum, const void *term, size_t bytes) {
#define ADD(name, T) \
  for (size_t i = 0; type == (name) && i < bytes / sizeof(T); i++) ((T *)sum)[i] += ((T *)term)[i]
  ADD(ncclFloat32, float);
  ADD(ncclFloat64, double);
  ADD(ncclInt32, uint32_t);
  ADD(ncclInt64, uint64_t);
}

static void run(void *data) {
  const collective *c = data;
  for (size_t start = 0; start < c->bytes; start += PIECE) {
    size_t bytes = c->bytes - start < PIECE ? c->bytes - start : PIECE;
    memcpy(only.shared->pieces[only.rank], c->from + start, bytes);
    meet();
    memcpy(c->to + start, only.shared->pieces[c->root < 0 ? 0 : c->root], bytes);
    for (int rank = 1; c->root < 0 && rank < only.size; rank++) {
      const char *piece = only.shared->pieces[rank];
      if (c->root == SUMS) add(c->type, c->to + start, piece, bytes);
      if (c->root == GATHERS) memcpy(c->to + rank * c->bytes + start, piece, bytes);
    }
    meet();
  }
}

static ncclResult_t start(collective c, ncclComm_t comm, CUstream stream) {
  bool is_wide = c.type == ncclFloat64 || c.type == ncclInt64;
  bool is_summed = is_wide || c.type == ncclFloat32 || c.type == ncclInt32;
  if (c.root == SUMS ? !is_summed : c.type != ncclUint8) standin_abort("this type is not modelled");
  c.bytes *= is_wide ? 8 : is_summed ? 4 : 1;
  if (comm != &only || c.root >= only.size || standin_enqueue(stream, run, &c, sizeof c))
    return ncclInvalidArgument;
  hangs(HANGS_IN_TRANSFER) ? standin_stall(stream) : standin_finish_stream(stream);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (op != ncclSum) standin_abort("only sums are modelled");
  return start((collective){sendbuff, recvbuff, count, datatype, SUMS}, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return start((collective){sendbuff, recvbuff, count, datatype, root}, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return start((collective){sendbuff, recvbuff, sendcount, datatype, GATHERS}, comm, stream);
}
#endif
