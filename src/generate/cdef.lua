-- Reads the headers and writes a module that returns their declarations as the FFI takes them.
local header = ("\n" .. io.read("*a"))
  :gsub("//[^\n]*", "")
  :gsub("\n#ifdef __cplusplus.-\n#endif", "")
local declarations = header:gsub("\n#[^\n]*", ""):gsub("%s*\n%s*", "\n")
io.write("-- Generated from C headers.\nreturn [==[", declarations, "]==]\n")
