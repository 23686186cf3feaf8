-- What the string library makes of a text and a pattern, as one string.

local every_byte = ""
for byte = 0, 255 do every_byte = every_byte .. string.char(byte) end

local function render(succeeded, ...)
  if not succeeded then
    -- Messages begin with a place, which differs.
    return string.find(..., "too complex", 1, true) and error(...) or "error"
  end
  local values = {...}
  for index = 1, select("#", ...) do values[index] = tostring(values[index]) end
  return table.concat(values, ",")
end

local function all_matches(text, pattern)
  local found = {}
  for first, second in string.gmatch(text, pattern) do
    found[#found + 1] = render(true, first, second)
  end
  return table.concat(found, ";")
end

return function(text, pattern, replacement, number)
  number = tonumber(number)
  return table.concat({
    render(pcall(string.find, text, pattern, number)),
    render(pcall(string.find, text, pattern, number, true)),
    render(pcall(string.match, text, pattern, number)),
    render(pcall(all_matches, text, pattern)),
    render(pcall(string.gsub, text, pattern, replacement, number)),
    render(pcall(string.gsub, text, pattern, {[replacement] = text, a = false})),
    render(pcall(string.gsub, text, pattern, string.len)),
    render(pcall(string.gsub, every_byte, pattern, "")),
    render(pcall(string.format, pattern, text, replacement, number)),
  }, "\n")
end
