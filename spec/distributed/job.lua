-- Runs a script as a job on this machine, over loopback.
local job = { lua = arg[-1] }

-- Open MPI's settings, which any other MPI ignores.
local SETTINGS = table.concat({
  "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
  "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_odls_base_sigkill_timeout=0",
  "OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo",
  "OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
}, " ")
-- A sanitizer that was preloaded for us is for the ranks, and not for mpirun.
local MPIRUN = 'env -u LD_PRELOAD mpirun --bind-to none -n %d env LD_PRELOAD="$LD_PRELOAD"'

--- Gives a command's output and its exit status, which is 124 if it hung.
function job.shell(command)
  local paths = 'LUA_PATH="$LUA_PATH;./lua/?.lua;./lua/?/init.lua;./build/?.lua" '
    .. 'LUA_CPATH="$LUA_CPATH;./build/?.so"'
  local pipe = io.popen(("%s timeout 300 env %s 2>&1 </dev/null; echo $?"):format(paths, command))
  local output, status = pipe:read("*a"):match("^(.-)(%d+)\n$")
  pipe:close()
  return output, tonumber(status)
end

--- With 0 ranks, there is no mpirun.
function job.run(ranks, script, settings)
  local launcher = ranks > 0 and MPIRUN:format(ranks) or ""
  return job.shell(table.concat({ SETTINGS, settings or "", launcher, job.lua, script }, " "))
end

--- Runs a file of spec/distributed/ranks, every rank of which must get to its end.
function job.passes(ranks, name, settings)
  local output, status = job.run(ranks, "spec/distributed/ranks/" .. name, settings)
  local _, finished = output:gsub("all checks passed", "")
  if status ~= 0 or finished ~= math.max(ranks, 1) then error(output, 2) end
  return output
end

--- Why jobs cannot run here, if they cannot.
job.obstacle = not package.searchpath("luagrad.libluagrad_mpi", package.cpath)
  and "skipped, since luagrad was built without MPI"

return job
