// The weights that attention's dropout keeps, as a mask {heads, queries, keys}.
#include "cuda/attention.h"

LG_ENTRY(attention_kept, lg_attention_kept_args, LG_BLOCK) {
  for (lg_i64 i = lg_thread(); i < args.count; i += lg_threads()) {
    const lg_i64 row = lg_divide(i, args.keys), head = lg_divide(row, args.queries);
    const lg_u32 query = (lg_u32)(row - head * args.queries.size);
    const lg_u32 key = (lg_u32)(i - row * args.keys.size);
    args.kept[i] = lg_dropout_keeps(lg_dropout_row(args.seeds[head], query), key, args.dropout);
  }
}
