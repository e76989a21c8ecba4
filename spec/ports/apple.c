// What Apple's toolchain has and zig's lacks, so that a link finds any other missing symbol: the
// library iconv, and the variable behind __builtin_cpu_supports. None of this is ever run.
void iconv_open(void) {}
void iconv(void) {}
void iconv_close(void) {}
unsigned __cpu_model[4];
