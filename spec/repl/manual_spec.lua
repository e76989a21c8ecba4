-- The blocks fenced as "lua" on a page run in order, in one process, and share their locals.
local C = require("luagrad.internal.native")
local support = require("spec.repl.support")

--- The page with all else blanked out, so that an error has the page's line number.
local function code_of(page)
  local lines, is_code = {}, false
  for line in support.read(page):gmatch("([^\n]*)\n") do
    local fence = line:match("^%s*```(.*)$")
    lines[#lines + 1] = is_code and not fence and line or ""
    if fence then is_code = fence == "lua" end
  end
  return table.concat(lines, "\n")
end

describe("the manual", function()
  for _, page in ipairs(support.lines("ls *.md docs/*.md")) do
    local code = code_of(page)
    if code:find("%S") then
      it("has Lua that runs in " .. page, function()
        local folder = support.new_folder()
        finally(function() support.remove(folder) end)
        support.write(folder .. "/page.lua", "lg.seed(0) " .. code)
        local output, status =
          support.shell(("cd %s && %s page.lua"):format(folder, support.COMMAND))
        assert(status == 0, output:sub(-1000))
      end)
    end

    it("has links that lead somewhere in " .. page, function()
      local folder, broken = page:match("^(.*/)") or "", {}
      for target in
        support.read(page):gsub("```.-```", ""):gsub("`.-`", ""):gmatch("%]%(([^)#:]+)[)#]")
      do
        broken[#broken + 1] = not C.lg_file_exists(folder .. target) and target or nil
      end
      assert.same({}, broken)
    end)
  end
end)
