// Streams, events and graphs.
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "standin.h"

typedef struct work {
  struct work *next;
  void (*run)(void *data);
  size_t bytes;
  _Alignas(16) char data[];
} work;

struct CUgraph_st {
  work *first, *last;
};

struct CUstream_st {
  CUstream next;
  CUcontext context;
  struct CUgraph_st queue;
  long queued, finished;
  CUgraph capture;
  bool is_legacy, invalidated, stalled;
};

// A place in a stream's queue.
typedef struct point {
  CUstream stream;
  long queued;
} point;

enum { MAX_QUEUED = 1000 };

// One stream at a time may capture.
static CUstream streams, capturing;
// For specs.
long standin_waits, standin_graph_launches;

static void append(CUgraph list, void (*run)(void *), const void *data, size_t bytes) {
  work *item = malloc(sizeof *item + bytes);
  *item = (work){NULL, run, bytes};
  memcpy(item->data, data, bytes);
  *(list->last ? &list->last->next : &list->first) = item;
  list->last = item;
}

static work *take_first(CUgraph list) {
  work *item = list->first;
  if (item && !(list->first = item->next)) list->last = NULL;
  return item;
}

// Other streams run only as far as this one waits for them, which shows a missing wait.
static void run_to(void *data) {
  const point *end = data;
  for (CUstream stream = end->stream; stream->finished < end->queued;) {
    work *item = take_first(&stream->queue);
    stream->finished++;
    item->run(item->data);
    free(item);
  }
}

static void reach(point end) {
  while (end.stream->stalled) pause();
  STANDIN_LOCKED;
  if (end.stream->finished >= end.queued) return;
  standin_expose_memory(true);
  run_to(&end);
  standin_expose_memory(false);
}

static point end_of(CUstream stream) {
  STANDIN_LOCKED;
  return (point){stream, stream->queued};
}

void standin_finish_stream(CUstream stream) { reach(end_of(stream)); }

void standin_finish(void) {
  STANDIN_LOCKED;
  for (CUstream stream = streams; stream; stream = stream->next) standin_finish_stream(stream);
}

void standin_stall(CUstream stream) { stream->stalled = true; }
bool standin_is_capturing(CUstream stream) { return stream->capture; }

static CUstream add_stream(bool is_legacy) {
  STANDIN_LOCKED;
  CUstream stream = malloc(sizeof *stream);
  *stream =
      (struct CUstream_st){.next = streams, .context = standin_context, .is_legacy = is_legacy};
  return streams = stream;
}

// Each context has a legacy default stream, which must be asked for by name.
static CUresult check_stream(CUstream *stream) {
  STANDIN_LOCKED;
  STANDIN_NEEDS_CONTEXT;
  if (!*stream) standin_abort("work was put on the default stream");
  if (*stream == CU_STREAM_LEGACY) {
    CUstream found = streams;
    while (found && !(found->is_legacy && found->context == standin_context)) found = found->next;
    *stream = found ? found : add_stream(true);
  }
  if ((*stream)->context != standin_context) return CUDA_ERROR_INVALID_CONTEXT;
  return (*stream)->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult standin_enqueue(CUstream stream, void (*run)(void *), const void *data, size_t bytes) {
  STANDIN_LOCKED;
  CUresult result = check_stream(&stream);
  if (result || standin_is_bookkeeping()) return result;
  append(stream->capture ? stream->capture : &stream->queue, run, data, bytes);
  stream->queued += !stream->capture;
  if (stream->queued - stream->finished >= MAX_QUEUED) standin_finish_stream(stream);
  return CUDA_SUCCESS;
}

bool standin_may_wait(void) {
  STANDIN_LOCKED;
  if (!capturing || capturing->context != standin_context) return true;
  capturing->invalidated = true;
  return false;
}

static CUresult count_wait(const char *call) {
  STANDIN_LOCKED;
  standin_waits++;
  standin_note(call, "waits = true");
  standin_settle_pools();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  STANDIN_NEEDS_CONTEXT;
  if (flags != CU_STREAM_NON_BLOCKING) standin_abort("a stream would wait for the default one");
  *stream = add_stream(false);
  return CUDA_SUCCESS;
}

// Even asking after a stream that is capturing ends the capture.
static CUresult check_running(CUstream *stream) {
  CUresult result = check_stream(stream);
  if (result || !(*stream)->capture) return result;
  (*stream)->invalidated = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuStreamQuery(CUstream stream) {
  STANDIN_LOCKED;
  CUresult result = check_running(&stream);
  return result || stream->finished == stream->queued ? result : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  CUresult result = check_running(&stream);
  if (result) return result;
  standin_finish_stream(stream);
  return count_wait(__func__);
}

CUresult cuCtxSynchronize(void) {
  STANDIN_NEEDS_CONTEXT;
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  standin_finish();
  return count_wait(__func__);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return mode ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

struct CUevent_st {
  bool timed;
  point recorded;
  struct timespec time;
};

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  STANDIN_NEEDS_CONTEXT;
  *event = calloc(1, sizeof **event);
  (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

static void note_time(void *data) { clock_gettime(CLOCK_MONOTONIC, &(*(CUevent *)data)->time); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  STANDIN_LOCKED;
  CUresult result = check_stream(&stream);
  if (result) return result;
  if (stream->capture) standin_abort("events in a capture are not modelled");
  result = standin_enqueue(stream, note_time, &event, sizeof event);
  if (standin_is_bookkeeping()) note_time(&event);
  event->recorded = end_of(stream);
  return result;
}

static bool is_reached(CUevent event) {
  STANDIN_LOCKED;
  return !event->recorded.stream || event->recorded.stream->finished >= event->recorded.queued;
}

CUresult cuEventSynchronize(CUevent event) {
  STANDIN_NEEDS_CONTEXT;
  if (is_reached(event)) return CUDA_SUCCESS;
  reach(event->recorded);
  return count_wait(__func__);
}

// A card gets there by itself, unless its stream has stalled.
CUresult cuEventQuery(CUevent event) {
  STANDIN_LOCKED;
  STANDIN_NEEDS_CONTEXT;
  if (is_reached(event)) return CUDA_SUCCESS;
  if (event->recorded.stream->stalled) return CUDA_ERROR_NOT_READY;
  reach(event->recorded);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  STANDIN_LOCKED;
  CUresult result = check_stream(&stream);
  if (result) return result;
  if (flags || !event->recorded.stream) standin_abort("a stream would wait for nothing");
  if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  stream->stalled |= event->recorded.stream->stalled;
  return standin_enqueue(stream, run_to, &event->recorded, sizeof(point));
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
  if (!hStart->timed || !hEnd->timed) return CUDA_ERROR_INVALID_HANDLE;
  if (!is_reached(hStart) || !is_reached(hEnd)) return CUDA_ERROR_NOT_READY;
  *pMilliseconds = (hEnd->time.tv_sec - hStart->time.tv_sec) * 1e3 +
                   (hEnd->time.tv_nsec - hStart->time.tv_nsec) / 1e6;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  STANDIN_LOCKED;
  if (capturing) return CUDA_ERROR_ILLEGAL_STATE;
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) standin_abort("only relaxed capture is modelled");
  CUresult result = check_stream(&stream);
  if (!result) (capturing = stream)->capture = calloc(1, sizeof *stream->capture);
  return result;
}

CUresult cuGraphDestroy(CUgraph graph) {
  while (graph->first) free(take_first(graph));
  free(graph);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  STANDIN_LOCKED;
  if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  *graph = stream->invalidated ? NULL : stream->capture;
  if (!*graph) cuGraphDestroy(stream->capture);
  stream->capture = NULL, stream->invalidated = false;
  capturing = NULL;
  return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  CUgraph copy = calloc(1, sizeof *copy);
  for (work *item = graph->first; item; item = item->next)
    append(copy, item->run, item->data, item->bytes);
  *ready = (CUgraphExec)copy;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) { return cuGraphDestroy((CUgraph)ready); }

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  STANDIN_LOCKED;
  if (!standin_may_wait()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  CUresult result = check_stream(&stream);
  for (work *item = ((CUgraph)ready)->first; item && !result; item = item->next)
    result = standin_enqueue(stream, item->run, item->data, item->bytes);
  standin_note(__func__, "waits = false");
  standin_graph_launches++;
  return result;
}
