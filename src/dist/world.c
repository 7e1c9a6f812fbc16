#include "dist/world.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backend/nccl_stream.h"
#include "core/fork.h"
#include "core/hash.h"
#include "dist/open_mpi.h"

enum { DEFAULT_TIMEOUT = 600, PIECE_BYTES = 32 << 20 };

// What a rank says it is doing, once the ranks have found that they differ.
typedef struct whereabouts {
  char what[384];
  neap_site_text site;
} whereabouts;

// The maximum of a word and of its complement together show whether all the ranks gave the same.
enum { WHAT, NOT_WHAT, DETAIL, NOT_DETAIL, VALUE, WORD_COUNT };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  atomic_bool has_joined;
  _Atomic(neap_context *) owner;
  neap_place place;
  neap_world_settings settings;
  bool is_broken, is_busy;
  // MPI goes on writing to these after a wait has timed out.
  int64_t words[WORD_COUNT];
  whereabouts own, *everyone;
} world = {.settings = {DEFAULT_TIMEOUT, NEAP_DEFAULT_ROUTE, PIECE_BYTES}};

static bool check_not_forked(neap_context *context) {
  return !neap_is_fork_child() ||
         neap_fail(context, "a child of fork cannot use MPI, since only its parent is a rank of the job");
}

bool neap_world_break(void) {
  world.is_broken = true;
  if (!neap_is_fork_child()) neap_nccl_abandon();
  return false;
}

// A waiting rank gives way, since ranks may outnumber cores, and then sleeps for a small share of its wait.
// Data moves only while both sides poll, so that lane stays awake for longer.
static void give_way(neap_lane lane, double waited) {
  if (waited < (lane == NEAP_DATA_LANE ? 0.25 : 0.002))
    sched_yield();
  else
    nanosleep(&(struct timespec){.tv_nsec = waited < 0.064 ? (long)(waited / 64 * 1e9) : 1000000}, NULL);
}

static bool wait_for(neap_context *context, neap_lane lane, const char *what) {
  bool is_idle = false;
  for (double start = neap_wall_seconds(); neap_mpi_poll(context, lane, &is_idle) && !is_idle;) {
    double waited = neap_wall_seconds() - start;
    if (waited > world.settings.timeout)
      neap_fail(context, "timed out: rank %d waited %g s for the others at %s (dist.init sets the timeout)",
                world.place.rank, world.settings.timeout, what);
    if (context->failed || !neap_may_continue(context)) break;
    give_way(lane, waited);
  }
  return is_idle || neap_world_break();
}

static bool exchange(neap_context *context, neap_transfer transfer, const char *what) {
  return (neap_mpi_post(context, NEAP_CONTROL_LANE, &transfer) || neap_world_break()) &&
         wait_for(context, NEAP_CONTROL_LANE, what);
}

static bool explain_mismatch(neap_context *context, const char *what) {
  snprintf(world.own.what, sizeof world.own.what, "%s", what);
  world.own.site = context->site ? neap_site_format(&context->sites, context->site) : (neap_site_text){""};
  neap_transfer gather = {NEAP_ALL_GATHER, .dtype = NEAP_UINT8, .count = sizeof world.own,
                          .input = (char *)&world.own, .output = (char *)world.everyone};
  if (!exchange(context, gather, what)) return false;
  int other = 1;
  while (other < world.place.size - 1 && strcmp(world.everyone[other].what, world.everyone[0].what) == 0)
    other++;
  neap_fail(context, "the ranks are out of step:");
  for (int rank = 0; rank <= other; rank += other) {
    const whereabouts *found = &world.everyone[rank];
    neap_fail_add(context, "%s rank %d is at %s", rank ? ", and" : "", rank, found->what);
    if (found->site.text[0]) neap_fail_add(context, " (%s)", found->site.text);
  }
  return false;
}

bool neap_world_agree(neap_context *context, neap_agreement *agreement) {
  agreement->is_detail_shared = true;
  if (world.place.size == 1) return true;
  int64_t what = (int64_t)neap_hash_bytes(0, agreement->what, strlen(agreement->what));
  int64_t detail = (int64_t)agreement->detail, *words = world.words;
  memcpy(words, (int64_t[]){what, ~what, detail, ~detail, agreement->value}, sizeof world.words);
  neap_transfer maximum = {NEAP_ALL_REDUCE, NEAP_MAX, .dtype = NEAP_INT64, .count = WORD_COUNT,
                           .output = (char *)words};
  if (!exchange(context, maximum, agreement->what)) return false;
  agreement->is_detail_shared = words[DETAIL] == ~words[NOT_DETAIL];
  agreement->value = words[VALUE];
  return words[WHAT] == ~words[NOT_WHAT] || explain_mismatch(context, agreement->what);
}

bool neap_world_advance(neap_context *context, bool waits) {
  if (!world.is_busy) return true;
  if (!check_not_forked(context)) return false;
  bool is_idle = waits;
  if (waits ? !wait_for(context, NEAP_DATA_LANE, "a transfer")
            : !neap_mpi_poll(context, NEAP_DATA_LANE, &is_idle))
    return neap_world_break();
  world.is_busy = !is_idle;
  return true;
}

static bool post(neap_context *context, const neap_transfer *transfer, bool waits) {
  world.is_busy = true;
  return (neap_mpi_post(context, NEAP_DATA_LANE, transfer) || neap_world_break()) &&
         neap_world_advance(context, waits);
}

static bool post_in_pieces(neap_context *context, neap_transfer piece, bool waits) {
  int64_t size = (int64_t)neap_dtype_size(piece.dtype), most = world.settings.piece_bytes / size;
  for (int64_t left = piece.count; left > 0; left -= most) {
    piece.count = left < most ? left : most;
    if (!post(context, &piece, waits)) return false;
    piece.input += piece.count * size;
    piece.output += piece.count * size;
  }
  return true;
}

bool neap_world_transfer(neap_context *context, const neap_transfer *transfer, bool waits) {
  size_t bytes = (size_t)transfer->count * neap_dtype_size(transfer->dtype);
  bool gathers = transfer->collective == NEAP_ALL_GATHER;
  bool has_parts = gathers || transfer->collective == NEAP_REDUCE_SCATTER;
  if (bytes == 0) return true;
  if (world.place.size == 1) return !has_parts || memcpy(transfer->output, transfer->input, bytes);
  if (!has_parts) return post_in_pieces(context, *transfer, waits);
  if (bytes * (size_t)world.place.size <= (size_t)world.settings.piece_bytes)
    return post(context, transfer, waits);
  // The pieces of all the parts do not lie together, so each rank's part goes by itself.
  if (gathers) memcpy(transfer->output + (size_t)world.place.rank * bytes, transfer->input, bytes);
  for (int rank = 0; rank < world.place.size; rank++) {
    neap_transfer part = *transfer;
    part.collective = gathers ? NEAP_BROADCAST : NEAP_REDUCE_TO_ROOT;
    part.root = rank;
    if (gathers) part.output += (size_t)rank * bytes;
    if (!gathers) part.input += (size_t)rank * bytes;
    if (!post_in_pieces(context, part, waits)) return false;
  }
  return true;
}

// A rank that has finished waits for the others, however long they take, and makes their collectives fail.
static void leave(int status, void *unused) {
  static neap_context context; // the script's has closed, and only the error is used
  (void)unused;
  if (neap_is_fork_child()) return;
  world.is_broken |= world.is_busy;
  world.settings.timeout = INFINITY;
  fflush(NULL);
  while (status == 0 && !world.is_broken &&
         !neap_world_agree(&context, &(neap_agreement){.what = "the end of its script"}))
    neap_clear_error(&context);
  if (status == 0 && world.is_broken) status = EXIT_FAILURE;
  if (status != 0)
    fprintf(stderr, "neap: rank %d of %d failed, which ends the job\n", world.place.rank, world.place.size);
  neap_mpi_leave(status);
}

// Each task would otherwise train alone, as rank 0 of 1.
static bool check_no_other_launcher(neap_context *context) {
  static const char *const sizes[] = {"SLURM_STEP_NUM_TASKS", "PMI_SIZE"};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    const char *size = getenv(sizes[i]);
    if (size && strtol(size, NULL, 10) > 1)
      return neap_fail(
          context,
          "%s is %.20s, but these tasks cannot find each other; start them with Open MPI's mpirun, "
          "or with srun --mpi=pmix",
          sizes[i], size);
  }
  return true;
}

bool neap_world_is_allowed(neap_context *context) {
  return !context->withholds_files ||
         neap_fail(context, "the host withholds files from this script, and MPI and NCCL with them");
}

static bool join(neap_context *context) {
  bool is_hosted = neap_mpi_was_started();
  world.place = (neap_place){.size = 1, .local_size = 1};
  if (!is_hosted && !getenv("OMPI_COMM_WORLD_SIZE") && !getenv("PMIX_RANK"))
    return check_no_other_launcher(context);
  if (!check_not_forked(context) || !neap_world_is_allowed(context) || !neap_mpi_join(context, &world.place))
    return false;
  world.everyone = neap_allocate(context, (size_t)world.place.size * sizeof *world.everyone);
  return world.everyone && (is_hosted || on_exit(leave, NULL) == 0 || neap_fail_out_of_memory(context));
}

const neap_place *neap_world_place(void) { return atomic_load(&world.has_joined) ? &world.place : NULL; }

// A fork cannot wait for the lock, since MPI may fork as it starts.
static void renew_lock(void) { pthread_mutex_init(&lock, NULL); }
static void watch_forks(void) { pthread_atfork(NULL, NULL, renew_lock); }

const neap_place *neap_world_join(neap_context *context) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (neap_world_place()) return &world.place;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&lock);
  if (!neap_world_place()) atomic_store(&world.has_joined, join(context));
  pthread_mutex_unlock(&lock);
  return neap_world_place();
}

neap_world_settings *neap_world_claim(neap_context *context) {
  neap_context *owner = NULL;
  if (!neap_world_join(context)) return NULL;
  if (world.place.size == 1 && world.settings.route != NEAP_ROUTE_NCCL) return &world.settings;
  if (!check_not_forked(context) || !neap_world_is_allowed(context)) return NULL;
  if (!atomic_compare_exchange_strong(&world.owner, &owner, context) && owner != context)
    return neap_fail(context, "another Lua state of this process is the one that talks to the other ranks");
  if (world.is_broken)
    return neap_fail(context, "an earlier failure has left the ranks out of step for good");
  return &world.settings;
}

neap_route neap_world_route(void) { return world.settings.route; }

void neap_world_disclaim(neap_context *context) {
  if (world.owner != context || neap_is_fork_child()) return;
  if (neap_nccl_abandon()) world.is_broken = true;
  world.owner = NULL;
}
