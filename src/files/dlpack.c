// Any thread may call a deleter, but only a tensor's own may release it.
#include <stdlib.h>

#include "autodiff/tape.h"
#include "core/error.h"
#include "core/tensor.h"
#include "files/files.h"
#include "platform/locks.h"
#include "platform/platform.h"

typedef struct loan {
  lg_dlpack managed;
  lg_tensor *tensor;
  uintptr_t lender;
  struct loan *next;
} loan;

static lg_mutex lock = LG_MUTEX_INIT;
static loan *returned;

bool lg_begin_loan(lg_device *device) {
  return device && (!device->backend->begin_loan || device->backend->begin_loan(device));
}

void lg_end_loan(lg_device *device) {
  if (device && device->backend->end_loan) device->backend->end_loan(device);
}

void lg_dlpack_sweep(void) {
  lg_lock(&lock);
  for (loan **link = &returned; *link;) {
    loan *ended = *link;
    if (ended->lender == lg_thread_id()) {
      *link = ended->next;
      lg_end_loan(ended->tensor->device);
      lg_note_returned(ended->tensor);
      lg_release(ended->tensor);
      free(ended);
    } else {
      link = &ended->next;
    }
  }
  lg_unlock(&lock);
}

static void give_back(lg_dlpack *managed) {
  loan *ended = managed->manager_ctx;
  lg_lock(&lock);
  ended->next = returned;
  returned = ended;
  lg_unlock(&lock);
  lg_dlpack_sweep();
}

lg_dlpack *lg_dlpack_export(lg_tensor *x) {
  loan *made = lg_calloc(1, sizeof *made);
  bool has_begun = made && lg_begin_loan(x->device);
  if (!has_begun || !lg_note_lent(x)) {
    if (has_begun) lg_end_loan(x->device);
    free(made);
    return NULL;
  }
  made->tensor = lg_retain(x);
  made->lender = lg_thread_id();
  made->managed.dl_tensor.ndim = lg_ndim(x);
  made->managed.dl_tensor.shape = (int64_t *)lg_shape(x);
  made->managed.dl_tensor.strides = (int64_t *)lg_strides(x);
  made->managed.manager_ctx = made;
  made->managed.deleter = give_back;
  return &made->managed;
}
