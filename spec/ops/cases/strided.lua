-- Views with any strides.

-- stylua: ignore
return {
  { "a:contiguous():as_strided({ 4, 3 }, { 1, 1 })", { values = { 1, 2, 3, 4, 5, 6 } }, integers = "same",
    want = { { 1, 2, 3 }, { 2, 3, 4 }, { 3, 4, 5 }, { 4, 5, 6 } } },
  { "(a * 1):contiguous():as_strided({ 2, 2 }, { -2, 4 }, 3) * 2 + 1", { 3, 4 }, integers = "same",
    skip = { sizes = "the strides suit one size" },
    like = "a:flatten():index_select(1, { 4, 8, 2, 6 }):reshape(2, 2) * 2 + 1" },
}
