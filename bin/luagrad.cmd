@echo off
rem The luagrad command on Windows. It serves a checkout, an installed tree and the zip.
setlocal
set "ROOT=%~dp0.."
set "MODULES=%ROOT%\share\lua\5.1"
set "BUILT=%ROOT%\lib\lua\5.1"
if exist "%ROOT%\luagrad\init.lua" set "MODULES=%ROOT%" & set "BUILT=%ROOT%"
if exist "%ROOT%\lua\luagrad\init.lua" set "MODULES=%ROOT%\lua" & set "BUILT=%ROOT%\build"
if not defined LUA_PATH set "LUA_PATH=;"
if not defined LUA_CPATH set "LUA_CPATH=;"
if not defined LUAGRAD_LUAJIT set "LUAGRAD_LUAJIT=luajit"
set "LUA_PATH=%MODULES%\?.lua;%MODULES%\?\init.lua;%BUILT%\?.lua;%LUA_PATH%"
set "LUA_CPATH=%BUILT%\?.dll;%LUA_CPATH%"
"%LUAGRAD_LUAJIT%" -e "os.exit(require('luagrad.repl.command')(require('luagrad.internal.system').arguments(arg)), true)" -- "%~f0" %*
exit /b %ERRORLEVEL%
