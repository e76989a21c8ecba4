# shellcheck shell=sh
# Sets up a Wine prefix for the build in $WINDOWS_BUILD.
export WINEPREFIX="$WINDOWS_BUILD/wine" WINEDEBUG=-all LC_ALL=C.UTF-8
# No installers of .NET or a browser, no menu entries, and no debugger that waits after a crash.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d'
export LUAGRAD_CACHE="Z:$WINDOWS_BUILD/cache"
unset DISPLAY WAYLAND_DISPLAY WINEARCH
[ -d "$WINEPREFIX" ] || wine wineboot --init 2>/dev/null
