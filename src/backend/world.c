// Joining the job that a launcher started, and handing each exchange to its transport.
#include "backend/world.h"

#include <stdlib.h>

#include "backend/devices.h"
#include "core/error.h"
#include "platform/platform.h"

lg_world lg_this_world = {.size = 1};

static long setting(const char *name) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 10) : 0;
}

// How many processes the launcher says that it started: 0 with no launcher, and 1 at the least.
static long count_launched(void) {
  long count = setting("OMPI_COMM_WORLD_SIZE");
  if (!count) count = setting("PMI_SIZE");
  if (count) return count;
  // A lone task of srun, such as a shell, needs no MPI.
  count = setting("SLURM_STEP_NUM_TASKS");
  if (count) return count > 1 ? count : 0;
  return getenv("PMIX_RANK") != NULL;
}

static bool start_mpi(long launched) {
  lg_path path = lg_path_of_part("luagrad_mpi");
  if (!lg_file_exists(path.text))
    return lg_fail(
        "this process was started by mpirun or srun, but luagrad was built without MPI; install it "
        "(on Debian or Ubuntu, libopenmpi-dev and openmpi-bin) and build again");
  // Global, since MPI's plug-ins may look for its symbols there.
  void *library = lg_open_library(path.text, true);
  lg_start_mpi_function start = library ? lg_find_symbol(library, "lg_start_mpi") : NULL;
  if (!start) return lg_fail("MPI is not available: %s", lg_error_message());
  if (!start()) return false;
  return lg_this_world.size >= launched ||
         lg_fail(
             "%ld processes were started, but MPI joins %d: use the mpirun of the MPI that luagrad "
             "was built with, or give srun --mpi=pmix",
             launched, lg_this_world.size);
}

bool lg_world_join(double timeout) {
  static bool has_joined;
  if (!(timeout > 0)) return lg_fail("the timeout must be above 0, not %g", timeout);
  lg_this_world.timeout = timeout;
  long launched = has_joined ? 0 : count_launched();
  if (!launched) return true;
  if (!start_mpi(launched)) return false;
  has_joined = true;
  return getenv("OMP_NUM_THREADS") || lg_threads() <= lg_this_world.cores ||
         lg_set_threads(lg_this_world.cores);
}

int64_t lg_world_rank(void) { return lg_this_world.rank + 1; }
int64_t lg_world_local_rank(void) { return lg_this_world.local_rank + 1; }
int64_t lg_world_size(void) { return lg_this_world.size; }

static bool call_nccl(const char *name, lg_exchange *exchange) {
  lg_kernel kernel = exchange->device->backend->find_kernel(name);
  return kernel(&(lg_launch){.device = exchange->device, .params = exchange});
}

bool lg_begin_exchange(lg_exchange *exchange) {
  if (lg_this_world.size == 1) return true;
  lg_this_world.begin(exchange);
  if (exchange->device == lg_cpu_device()) return true;
  return lg_this_world.finish(exchange) && call_nccl("begin_nccl", exchange);
}

bool lg_finish_exchange(lg_exchange *exchange) {
  if (lg_this_world.size == 1) return true;
  return exchange->device == lg_cpu_device() ? lg_this_world.finish(exchange)
                                             : call_nccl("finish_nccl", exchange);
}
