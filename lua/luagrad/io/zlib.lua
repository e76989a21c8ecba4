-- zlib, for gzip files and for CRC-32.
local library = require("luagrad.internal.library")

return library.lazy({
  name = "z",
  versions = { "1" },
  package = "zlib1g",
  cdef = [[
    void *gzopen(const char *path, const char *mode);
    int gzread(void *file, void *buffer, unsigned length);
    int gzdirect(void *file);
    const char *gzerror(void *file, int *code);
    int gzclose(void *file);
    unsigned long crc32_z(unsigned long crc, const void *bytes, size_t length);
  ]],
})
