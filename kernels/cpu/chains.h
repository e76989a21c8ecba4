// Superinstructions for the map kernel: chains of scalar ops that run as one loop, with no stores
// between them. They round as the separate ops do.
#pragma once

#include "cpu/vector_loops.h"

enum { LG_MAX_CHAIN_INPUTS = 8, LG_MAX_CHAINED_STEPS = 64 };

// What becomes of one step of a formula.
typedef struct lg_chain {
  lg_vector_loop loop;  // NULL unless a chain ends here
  int input_count, args[LG_MAX_CHAIN_INPUTS];
  bool is_inner;  // a later step's chain calculates it
} lg_chain;

// Fills in a chain for each step, and returns whether it found any. The formula has at most
// LG_MAX_CHAINED_STEPS. Steps with `data` in `uniform` are known already, and stay out of chains.
#define lg_find_chains LG_ISA_NAME(lg_find_chains)
bool lg_find_chains(const lg_formula *formula, lg_dtype dtype, const lg_lane_input *uniform,
                    lg_chain *chains);
