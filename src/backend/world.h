// The processes of one job, and the exchanges between them. MPI carries the CPU's memory and NCCL a
// GPU's. Ranks count from 0 here, as they do in both.
#pragma once

#include "core/device.h"

typedef enum lg_collective {
  LG_BARRIER,
  LG_ALL_REDUCE,
  LG_BROADCAST,
  LG_ALL_GATHER,
  LG_LEAVE
} lg_collective;

// The ranks compare these before any data moves, so that a disagreement is an error and not a hang.
typedef struct lg_intent {
  uint64_t signature;
  int64_t origin;  // as in lg_collective_params
  char text[88];   // "all_reduce of float32 {3} on cpu"
} lg_intent;

// In place. `data` holds `count` elements, or for LG_ALL_GATHER that many for each rank in turn.
// Only float32, float64, int32 and int64 are summed, and only a sum may pass 2^31 bytes.
typedef struct lg_exchange {
  lg_intent intent;
  lg_collective kind;
  int root;
  lg_device *device;
  lg_dtype dtype;
  char *data;
  int64_t count;

  // The transport's, zeroed at first.
  struct lg_exchange *next;
  bool is_over;
  int failure;
} lg_exchange;

// An exchange that has begun must be finished. Until then, it and its memory belong to the
// transport. On a GPU it is ordered with the device's other work. The CUDA back end offers these
// two as the kernels "begin_nccl" and "finish_nccl", whose parameters are the exchange.
bool lg_begin_exchange(lg_exchange *exchange);
bool lg_finish_exchange(lg_exchange *exchange);

typedef struct lg_world {
  int rank, size, local_rank;
  int cores;       // this rank's share of its machine's
  double timeout;  // in seconds
  int64_t collectives_done;
  // These move the CPU's memory. For another device they only compare intents.
  void (*begin)(lg_exchange *exchange);
  bool (*finish)(lg_exchange *exchange);
  // Writes the reason, and stops every rank. Any thread may call it.
  void (*end_job)(int status, const char *reason);
  // The exit hook, which acts once. Hooks run from last to first, so a device whose driver has one
  // of its own registers this again.
  void (*leave)(int status);
  // Set by a device that has joined. The first is called each second, on another thread, and gives
  // the reason to end the job, if there is one.
  const char *(*_Atomic find_device_problem)(void);
  void (*close_device)(void);
} lg_world;

extern lg_world lg_this_world;

// What the MPI library exports as `lg_start_mpi`. It fills in lg_this_world.
typedef bool (*lg_start_mpi_function)(void);

// ---- Kernels, which backend/collectives.c has for every device. Inputs are row-major, and of one
// dtype.

// "collective": an output for each input, and for LG_ALL_GATHER with a first dimension of ranks.
typedef struct lg_collective_params {
  int32_t kind, root;
  int64_t signature;
  // This collective's serial number in the job, and that of the collective whose gradient it
  // carries. A graph runs many times, so inside one they count down from -1. 0 means unknown.
  int64_t number, origin;
} lg_collective_params;
bool lg_run_collective(const lg_launch *launch);

// "begin_average": no output. It copies the float inputs into a bucket, and sends that on its way.
// "finish_average": waits for the bucket. Only the inputs' shapes are read, which the outputs have.
typedef struct lg_average_params {
  int64_t bucket, signature;
  const struct lg_formula *divide;
} lg_average_params;
bool lg_run_begin_average(const lg_launch *launch);
bool lg_run_finish_average(const lg_launch *launch);

const char *lg_collective_name(lg_collective kind);
