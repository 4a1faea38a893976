// Runs a GPU kernel's LLVM IR on the host. Each of a warp's 32 threads is a coroutine that runs alone until it
// reaches a vote, a shuffle or a barrier. So threads drift as far apart as a real GPU may let them.

#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

enum { WARP = 32, STACK_BYTES = 1 << 20, FINISHED = -1 };

typedef void (*Entry)(const uint64_t *parameters, void *const *calls);

static ucontext_t scheduler, threads[WARP];
static char *stacks;
static Entry entry;
static const uint64_t *parameters;
static int block, blocks, thread, misused;
static int waiting_at[WARP];  // which call in the kernel, by number
static uint32_t offered[WARP], gathered[WARP];

static void meet(int site, int mask, uint32_t value) {
  misused |= mask != -1;
  waiting_at[thread] = site;
  offered[thread] = value;
  swapcontext(&threads[thread], &scheduler);
}

int emulated_read_ptx_sreg_tid_x(int site) { return thread; }
int emulated_read_ptx_sreg_ctaid_x(int site) { return block; }
int emulated_read_ptx_sreg_nctaid_x(int site) { return blocks; }
void emulated_bar_warp_sync(int site, int mask) { meet(site, mask, 0); }

uint32_t emulated_vote_ballot_sync(int site, int mask, uint8_t vote) {
  meet(site, mask, vote & 1);
  uint32_t ballot = 0;
  for (int k = 0; k < WARP; k++) ballot |= gathered[k] << k;
  return ballot;
}

uint32_t emulated_shfl_sync_idx_i32(int site, int mask, uint32_t value, int source, int highest) {
  misused |= highest != WARP - 1;
  meet(site, mask, value);
  return gathered[source & (WARP - 1)];
}

uint32_t emulated_shfl_sync_bfly_i32(int site, int mask, uint32_t value, int flip, int highest) {
  return emulated_shfl_sync_idx_i32(site, mask, value, thread ^ flip, highest);
}

static void *const gpu_calls[] = {
    emulated_read_ptx_sreg_tid_x, emulated_read_ptx_sreg_ctaid_x, emulated_read_ptx_sreg_nctaid_x,
    emulated_bar_warp_sync, emulated_vote_ballot_sync, emulated_shfl_sync_idx_i32, emulated_shfl_sync_bfly_i32};

static void run_thread(void) {
  entry(parameters, gpu_calls);
  waiting_at[thread] = FINISHED;
}

// Returns 0, or 1 if the threads of a warp did not all meet at the same call, which on a GPU is undefined.
int run_grid(Entry kernel, const uint64_t *values, int count) {
  if (!stacks) stacks = malloc((size_t)WARP * STACK_BYTES);
  entry = kernel, parameters = values, blocks = count, misused = 0;
  for (block = blocks - 1; block >= 0; block--) {
    for (int k = 0; k < WARP; k++) {
      getcontext(&threads[k]);
      threads[k].uc_stack = (stack_t){.ss_sp = stacks + (size_t)k * STACK_BYTES, .ss_size = STACK_BYTES};
      threads[k].uc_link = &scheduler;
      makecontext(&threads[k], run_thread, 0);
    }
    for (unsigned round = block;; round++) {
      for (int k = 0; k < WARP; k++) {
        thread = (13 * k + 7 * round + 5) % WARP;  // another order each time
        swapcontext(&scheduler, &threads[thread]);
      }
      for (int k = 0; k < WARP; k++) {
        misused |= waiting_at[k] != waiting_at[0];
        gathered[k] = offered[k];
      }
      if (misused) return 1;
      if (waiting_at[0] == FINISHED) break;
    }
  }
  return 0;
}
