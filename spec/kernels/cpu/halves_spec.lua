local lg = require("luagrad")

describe("a product of bfloat16 matrices", function()
  it("is exact on small whole numbers, in every layout and with odd sizes", function()
    lg.seed(1)
    local function draw(rows, columns, layout)
      local x = lg.randint(-2, 2, { rows + 1, columns + 2 }):to("bfloat16")
      if layout == "transposed" then x = x:t():contiguous():t() end
      x = x:narrow(1, 2, rows):narrow(2, 2, columns)
      return layout == "plain" and x:contiguous() or x
    end
    for _, sizes in ipairs({
      { 13, 2, 2 },
      { 20, 64, 70 },
      { 100, 33, 19 },
      { 97, 1, 5 },
      { 200, 600, 66 },
    }) do
      for _, left in ipairs({ "plain", "transposed", "shifted" }) do
        for _, right in ipairs({ "plain", "transposed", "shifted" }) do
          local a, b = draw(sizes[1], sizes[2], left), draw(sizes[3], sizes[2], right)
          a[{ 2, 1 }], a[{ 3, -1 }] = math.huge, math.huge
          local bias = b:select(2, 1)
          local exact = lg.linear(a:to("float64"), b:to("float64"), bias:to("float64"))
            :to("bfloat16")
          assert.is_true(
            lg.allclose(lg.linear(a, b, bias), exact, { rtol = 0, atol = 0, equal_nan = true })
          )
        end
      end
    end
  end)
end)
