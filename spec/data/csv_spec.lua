local helper = require("spec.helper")
local lg = require("luagrad")
local support = require("spec.io.support")

describe("read_csv", function()
  local folder = support.folder()
  teardown(folder.remove)

  --- As "name=cell|cell" for each column, with text in brackets.
  local function read(text, options)
    local columns, names = lg.data.read_csv(folder.write("table.csv", text), options)
    for i, name in ipairs(names) do
      local column = columns[name]
      names[i] = lg.is_tensor(column) and name .. "=" .. table.concat(column:totable(), "|")
        or ("%s=[%s]"):format(name, table.concat(column, "|"))
    end
    return table.concat(names, " ")
  end

  local CLEAN = "name,size,mass\nZoë,1.5,1250.25\nBo,2,-3\n"
  local EXPECTED = "name=[Zoë|Bo] size=1.5|2 mass=1250.25|-3"

  for form, text in pairs({
    clean = CLEAN,
    ["a byte-order mark and CRLF"] = "\239\187\191" .. CLEAN:gsub("\n", "\r\n"),
    ["CR, and no last line end"] = CLEAN:gsub("\n", "\r"):sub(1, -2),
    ["UTF-16"] = "\255\254" .. CLEAN:gsub("ë", "\235"):gsub(",", "\t"):gsub(".", "%0\0"),
    quotes = CLEAN:gsub("[^,\n]+", '"%0"'),
    spaces = CLEAN:gsub("[^,\n]+", " %0 "),
    ["empty rows"] = "\n" .. CLEAN:gsub("\n", "\n,,\n  \n"),
    ["trailing separators"] = CLEAN:gsub("\n", ",,\n"),
    ["a title"] = "Survey of 2024\n\n" .. CLEAN,
    ["a padded title"] = '"Survey, final",,\n,,\n' .. CLEAN,
    ["a declared separator"] = "sep=|\n" .. CLEAN:gsub(",", "|"),
    ["decimal commas"] = "Survey, final\nname;size;mass\nZoë;1,5;1.250,25\nBo;2;-3\n",
    ["quoted decimal commas"] = 'name,size,mass\nZoë,"1,5","1\194\160250,25"\nBo,2,−3\n',
    ["thousands and exponents"] = 'name,size,mass\nZoë,1.5E+00,"1,250.25"\nBo,+2.,-3\n',
  }) do
    it("reads a file with " .. form, function() assert.equal(EXPECTED, read(text)) end)
  end

  it("gives float64, with NaN for what is missing", function()
    assert.equal("float64", lg.data.read_csv(folder.write("a.csv", CLEAN)).size.dtype)
    assert.equal("a=nan|1|nan b=[NA||x] c=nan|nan|nan", read("a,b,c\n,NA,\n1,,\nn/a,x,\n"))
    assert.equal("a=1|nan|-inf", read('a\n1\n""\n-inf\n\n \n'))
    assert.equal("a= b=", read("a,b\n"))
    assert.equal("a=nan|inf|-99", read("a\n-999\nInfinity\n-99\n", { missing = { "-999" } }))
  end)

  it("keeps text whole", function()
    assert.equal('a=[x, "y"\nz| pad |5" nail]', read('a\n"x, ""y""\r\nz"\n" pad "\n5" nail\n'))
    assert.equal("a=[0x10|31.01.2024]", read("a\n0x10\n31.01.2024\n"))
  end)

  it("reads a column that is mostly words as text", function()
    assert.equal("title=[Emma|1984|Ulysses]", read("title\nEmma\n1984\nUlysses\n"))
    assert.equal("host=[10.0.0.1|172.160.200.250]", read("host\n10.0.0.1\n172.160.200.250\n"))
  end)

  it("rounds every number as Lua does", function()
    math.randomseed(1)
    local cells = { "9007199254740993.0", "0.30000000000000004", "4.9e-324", "1e999", "0e-30" }
    for _ = 1, 3000 do
      local value = (math.random() - 0.5) * 10 ^ math.random(-35, 35)
      cells[#cells + 1] = ("%%.%de"):format(math.random(0, 21)):format(value)
      cells[#cells + 1] = ("%%.%df"):format(math.random(4, 21)):format(value)
      -- Halfway between two doubles, and just above.
      cells[#cells + 1] = ("%.0f.5%s"):format(2 ^ 52 + math.random(1e9), math.random(0, 1))
    end
    local path = folder.write("a.csv", "a\n" .. table.concat(cells, "\n"))
    for i, value in ipairs(lg.data.read_csv(path).a:totable()) do
      assert.equal(tonumber(cells[i]), value, cells[i])
    end
  end)

  it("takes grouped thousands where they can be nothing else", function()
    assert.equal("a=1234567 b=2.5", read("a;b\n1.234.567;2,5\n"))
    assert.equal("a=1200|3", read("a\n1 200\n3\n"))
    assert.equal("a b=1200 c=1234567", read("a b,c\n1 200,1'234'567\n"))
  end)

  it(
    "takes a title above text if separators pad it",
    function() assert.equal("a=[x] b=[y]", read("Title,\na,b\nx,y\n")) end
  )

  it("takes years and a first blank as names", function()
    assert.equal("land=[x] 2019=1 2020=2", read("land,2019,2020\nx,1,2\n"))
    assert.equal("a=[x] 2019=1 2020=2", read("Title,,\na,2019,2020\nx,1,2\n", { header = true }))
    assert.equal("1=0 a=5", read(",a\n0,5\n"))
  end)

  it("takes the decimal mark from the other columns", function()
    assert.equal("a=1234 b=0.5", read("a;b\n1.234;0,5\n"))
    assert.equal("a=1.234 b=2", read("a,b\n1.234,2\n"))
  end)

  -- Each file, its error, the option that the error names, and what that option gives.
  for _, case in ipairs({
    { "a;b\n1.234;2\n", "line 2", 'decimal = ","', "a=1234 b=2" },
    { 'a,b\n"1,234",2\n', "line 2", 'decimal = "."', "a=1234 b=2" },
    { "a\n1\n?\n?\n", "line 3", 'missing = { "?" }', "a=1|nan|nan" },
    { 'a,b\n"x\ny",1\nz,l2\n', "line 4", 'text = { "b" }', "a=[x\ny|z] b=[1|l2]" },
    { "a\n$5\n12%\n", "line 2", 'text = { "a" }', "a=[$5|12%]" },
    { "a;b\n1,5;1\n2.5;1\n", "line 3", 'text = { "a" }', "a=[1,5|2.5] b=1|1" },
    { "id\n9007199254740993\n", "line 2", 'text = { "id" }', "id=[9007199254740993]" },
    { "5.1,x\n4.9,y\n", "line 1", "header = false", "1=5.1|4.9 2=[x|y]" },
    { "a\n1\nnone\nnone\n", "line 3", 'missing = { "none" }', "a=1|nan|nan" },
    { "Title\n\na\n1\n", "line 2", "skip = 2", "a=1" },
    { "0,1\n4,5\n", "line 1", "header = true", "0=4 1=5" },
    { "By:,me,\nx,y,z\n", "line 1", "skip = 1", "x= y= z=" },
    { "By:,me\na,b,c\n1,2,3\n", "line 2", "skip = 1", "a=1 b=2 c=3" },
    { "By:,me,\na,b,c\n1,2,3\n", "line 2", "skip = 1", "a=1 b=2 c=3" },
    { "a,b\nm,kg\n1,2\n", "line 2", "skip = { 2 }", "a=1 b=2" },
    { "a,b\n1,2\n3\n", "line 3", "skip = { 3 }", "a=1 b=2" },
    { "a,b\nx,2\nTotal,2\n", "line 3", "skip = { 3 }", "a=[x] b=2" },
    { "a,b\nx,2\nTotal,2\n", "line 3", "skip = {}", "a=[x|Total] b=2|2" },
    { "a\nZo\235\n", "line 2", 'encoding = "WINDOWS-1252"', "a=[Zoë]" },
    { "ip,n\n172.160.200.250,1\n", "line 2", 'text = { "ip" }', "ip=[172.160.200.250] n=1" },
    { "ip;n\n172.160.200.250;0,5\n", "line 2", 'text = { "ip" }', "ip=[172.160.200.250] n=0.5" },
    { "v,n\n1.100.200,1\n", "line 2", 'decimal = ","', "v=1100200 n=1" },
    { 'a,b\n1.234,"0,5"\n', "line 2", 'decimal = ","', "a=1234 b=0.5" },
    { "note\nyes, now\nno, later\n", "line 1", 'separator = "\\t"', "note=[yes, now|no, later]" },
    { "Title\na,b\nx,y\n", "line 1", "skip = 1", "a=[x] b=[y]" },
    { " a   b \n 7 100\n12   5 \n", "line 2", 'separator = " "', "a=7|12 b=100|5" },
    { "net sales\n7 100\n", "line 2", 'separator = ";"', "net sales=7100" },
    { "a\n1,5\n2,5\n", "line 2", 'separator = ";"', "a=1.5|2.5" },
    { "Title\n\na,b\nx,y\n", "line 1", "skip = 2", "a=[x] b=[y]" },
    { "a;b\n1.234.567;2\n", "line 2", 'decimal = ","', "a=1234567 b=2" },
    { "a;v\n1,5;2.5\n", "line 2", 'text = { "v" }', "a=1.5 v=[2.5]" },
    { "a\n1\n\n3\n\n", "line 3", "skip_blank_lines = false", "a=1|nan|3" },
    { "a\n1\n\n3\n\n", "line 3", "skip_blank_lines = true", "a=1|3" },
    { "a\r\n\r\nx\r\n", "line 2", "skip_blank_lines = false", "a=[|x]" },
    { "a,\n1,\n,\n3,\n", "line 3", "skip_blank_lines = false", "a=1|nan|3" },
  }) do
    local text, line, option, expected = unpack(case)
    it(("asks for %s for %q"):format(option, text), function()
      helper.raises(function() read(text) end, "table.csv: " .. line, option)
      assert.equal(expected, read(text, loadstring("return {" .. option .. "}")()))
    end)
  end

  it("refuses what no option can mend", function()
    for text, cause in pairs({
      [""] = "no rows",
      ["PK\3\4"] = "zip",
      ['a,b\n1,"x\n2,y\n'] = "line 2: a quote is never closed",
      ["a,a\n1,2\n"] = 'two columns "a"',
    }) do
      folder.refuses("bad.csv", text, cause, lg.data.read_csv)
    end
    helper.raises(function() read(CLEAN, { text = { "nome" } }) end, 'no column "nome"')
    helper.raises(function() read(CLEAN, { decimal = "," }) end, "line 2", "1.5")
  end)
end)
