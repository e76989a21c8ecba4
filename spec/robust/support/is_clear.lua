-- Tells an error that somebody wrote for the user from one that Lua raised on unchecked input.
local UNCHECKED = {
  "attempt to ",
  "bad argument #",
  "cannot convert '",
  "has no member named",
  "invalid capture",
  "invalid order function",
  "invalid value (",
  "malformed pattern",
  "not enough memory",
  "size of C type",
  "stack overflow",
  "table index is",
  "table overflow",
  "too many results to unpack",
  "' initial value must be",
  "' limit must be",
}

-- Whether `message` is a written one that holds `wanted`.
return function(message, wanted)
  if type(message) ~= "string" or not message:find(wanted, 1, true) then return false end
  for _, text in ipairs(UNCHECKED) do
    if message:find(text, 1, true) then return false end
  end
  return true
end
