// Streams, events and graphs.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "standin.h"

typedef struct work {
  struct work *next;
  void (*run)(void *data);
  size_t bytes;
  _Alignas(16) char data[];
} work;

struct CUgraph_st {
  work *first, *last;
  int count;
};

struct CUstream_st {
  CUcontext context;
  CUgraph capture;
  bool invalidated;
};

enum { MAX_QUEUED = 1000 };

// All streams share one queue, and one at a time may capture.
static struct CUgraph_st queue;
static CUstream capturing;
// For specs.
long standin_waits, standin_graph_launches;

static void append(CUgraph list, void (*run)(void *), const void *data, size_t bytes) {
  work *item = malloc(sizeof *item + bytes);
  *item = (work){NULL, run, bytes};
  memcpy(item->data, data, bytes);
  *(list->last ? &list->last->next : &list->first) = item;
  list->last = item;
  list->count++;
}

static void append_all(CUgraph list, CUgraph from) {
  for (work *item = from->first; item; item = item->next)
    append(list, item->run, item->data, item->bytes);
}

static void drain(CUgraph list, bool runs) {
  for (work *item = list->first, *next; item; item = next) {
    next = item->next;
    if (runs) item->run(item->data);
    free(item);
  }
  *list = (struct CUgraph_st){0};
}

void standin_finish(void) {
  STANDIN_LOCKED;
  if (!queue.first) return;
  standin_expose_memory(true);
  drain(&queue, true);
  standin_expose_memory(false);
}

static CUresult check_stream(CUstream stream) {
  if (!stream) standin_abort("work was put on the default stream");
  if (stream->context != standin_context) return CUDA_ERROR_INVALID_CONTEXT;
  return stream->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult standin_enqueue(CUstream stream, void (*run)(void *), const void *data, size_t bytes) {
  STANDIN_LOCKED;
  CUresult result = check_stream(stream);
  if (!result) append(stream->capture ? stream->capture : &queue, run, data, bytes);
  if (queue.count >= MAX_QUEUED) standin_finish();
  return result;
}

bool standin_may_wait(void) {
  STANDIN_LOCKED;
  if (!capturing || capturing->context != standin_context) return true;
  capturing->invalidated = true;
  return false;
}

static CUresult wait_for_all(void) {
  STANDIN_LOCKED;
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  standin_waits++;
  standin_finish();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  if (!standin_context) return CUDA_ERROR_INVALID_CONTEXT;
  if (flags != CU_STREAM_NON_BLOCKING) standin_abort("a stream would wait for the default one");
  *stream = calloc(1, sizeof **stream);
  (*stream)->context = standin_context;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  CUresult result = check_stream(stream);
  return result ? result : wait_for_all();
}

struct CUevent_st {
  bool timed, recorded, reached;
  struct timespec time;
};

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

static void reach_event(void *data) {
  CUevent event = *(CUevent *)data;
  event->reached = clock_gettime(CLOCK_MONOTONIC, &event->time) == 0;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  event->recorded = true;
  event->reached = false;
  return standin_enqueue(stream, reach_event, &event, sizeof event);
}

CUresult cuEventSynchronize(CUevent event) {
  return event->recorded && !event->reached ? wait_for_all() : CUDA_SUCCESS;
}

// The one queue already has this order.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  if (flags || !event->recorded) standin_abort("a stream would wait for nothing");
  return check_stream(stream);
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
  if (!hStart->timed || !hEnd->timed) return CUDA_ERROR_INVALID_HANDLE;
  if (!hStart->reached || !hEnd->reached) return CUDA_ERROR_NOT_READY;
  *pMilliseconds = (hEnd->time.tv_sec - hStart->time.tv_sec) * 1e3 +
                   (hEnd->time.tv_nsec - hStart->time.tv_nsec) / 1e6;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  STANDIN_LOCKED;
  if (capturing) return CUDA_ERROR_ILLEGAL_STATE;
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) standin_abort("only relaxed capture is modelled");
  CUresult result = check_stream(stream);
  if (!result) (capturing = stream)->capture = calloc(1, sizeof *stream->capture);
  return result;
}

CUresult cuGraphDestroy(CUgraph graph) {
  drain(graph, false);
  free(graph);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  STANDIN_LOCKED;
  if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  *graph = stream->invalidated ? NULL : stream->capture;
  if (!*graph) cuGraphDestroy(stream->capture);
  *stream = (struct CUstream_st){.context = stream->context};
  capturing = NULL;
  return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  CUgraph copy = calloc(1, sizeof *copy);
  append_all(copy, graph);
  *ready = (CUgraphExec)copy;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) { return cuGraphDestroy((CUgraph)ready); }

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  STANDIN_LOCKED;
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  CUresult result = check_stream(stream);
  if (!result) append_all(&queue, (CUgraph)ready);
  standin_graph_launches++;
  return result;
}
