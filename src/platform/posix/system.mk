SYSTEM_SOURCES := $(wildcard src/platform/posix/*.c)
SYSTEM_LUA := src/platform/posix/system.lua
INTERRUPT_SOURCE := src/platform/posix/repl/interrupt.c
COMMAND := luagrad
SO := so
