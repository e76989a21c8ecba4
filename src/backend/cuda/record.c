// A list of launches as one CUDA graph.
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/gpu.h"

typedef struct recording {
  CUgraphExec graph;
  lg_scratch scratch;
  bool may_fault;
} recording;

bool lg_cuda_refuse_recording(lg_device *device) {
  lg_gpu *gpu = (lg_gpu *)device;
  if (gpu->mode == LG_RUNNING) return true;
  gpu->mode = LG_SPOILED;
  return lg_fail("this work cannot be recorded as a CUDA graph");
}

// These meet the other ranks on the host, which a failed recording could not take back.
bool lg_cuda_can_record(const char *kernel) {
  return strcmp(kernel, "collective") != 0 && strcmp(kernel, "begin_average") != 0 &&
         strcmp(kernel, "finish_average") != 0;
}

static bool capture(lg_gpu *gpu, recording *into, bool (*run)(void *), void *context) {
  lg_device *device = &gpu->device;
  // In this mode, other threads' use of CUDA does not end the capture, and neither does scratch
  // memory that the cache no longer holds.
  if (!LG_DRIVER(device, cuStreamBeginCapture, gpu->card.stream, CU_STREAM_CAPTURE_MODE_RELAXED)) {
    return false;
  }
  bool had_faulted = gpu->may_have_faulted;
  gpu->may_have_faulted = false;
  gpu->mode = LG_RECORDING;
  bool ran = run(context) && (gpu->mode == LG_RECORDING || lg_cuda_refuse_recording(device));
  gpu->mode = LG_RUNNING;
  into->may_fault = gpu->may_have_faulted;
  gpu->may_have_faulted = had_faulted;
  into->scratch = gpu->scratch;
  gpu->scratch = (lg_scratch){0};

  CUgraph graph = NULL;
  CUresult ended = lg_driver.cuStreamEndCapture(gpu->card.stream, &graph);
  bool made = ran && lg_cuda_succeeded(device, "cuStreamEndCapture", ended) &&
              LG_DRIVER(device, cuGraphInstantiateWithFlags, &into->graph, graph, 0);
  if (graph) lg_driver.cuGraphDestroy(graph);
  if (!made) into->graph = NULL;
  return made;
}

// On a stream that captures, an allocation would belong to the graph, and a free would be an error.
static bool capture_aside(lg_gpu *gpu, recording *into, bool (*run)(void *), void *context) {
  if (!lg_cuda_move_pools(gpu, gpu->side_stream)) return false;
  bool made = capture(gpu, into, run, context);
  return lg_cuda_move_pools(gpu, gpu->card.stream) && made;
}

void *lg_cuda_record(lg_device *device, bool (*run)(void *context), void *context) {
  recording *made = lg_calloc(1, sizeof *made);
  if (!made) return NULL;
  if (lg_cuda_leave(device, lg_cuda_enter(device) && lg_cuda_refuse_recording(device) &&
                                capture_aside((lg_gpu *)device, made, run, context))) {
    return made;
  }
  lg_cuda_forget(device, made);
  return NULL;
}

bool lg_cuda_replay(lg_device *device, void *handle) {
  lg_gpu *gpu = (lg_gpu *)device;
  recording *made = handle;
  bool queued = lg_cuda_enter(device) && lg_cuda_refuse_recording(device) &&
                LG_DRIVER(device, cuGraphLaunch, made->graph, gpu->card.stream);
  gpu->may_have_faulted |= made->may_fault;
  return lg_cuda_leave(device, queued);
}

// The driver keeps a graph that is still running until it is done.
void lg_cuda_forget(lg_device *device, void *handle) {
  recording *made = handle;
  if (made->graph && lg_driver.cuCtxPushCurrent(((lg_gpu *)device)->context) == CUDA_SUCCESS) {
    lg_driver.cuGraphExecDestroy(made->graph);
    lg_cuda_pop_context();
  }
  lg_cuda_release_scratch(device, &made->scratch, 0);
  free(made->scratch.blocks);
  free(made);
}
