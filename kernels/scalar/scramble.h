// SplitMix64's finaliser (Steele, Lea and Flood, 2014). It is one to one.
#ifndef LG_SCRAMBLE_H
#define LG_SCRAMBLE_H

#include "scalar/bits.h"

LG_INLINE lg_u64 lg_scramble(lg_u64 bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

#endif
