-- Makes the iterator of `gmatch`. Its state is in Lua, where the collector can see it.
--
-- A call into Rust costs more than a short match, so `next_matches` gives a batch of them.
local next_matches, unpack = ...

return function(subject, pattern)
  local captures, width, from = nil, 0, 0
  local given, count = 0, 0
  return function()
    if given == count then
      if not from then return end
      captures, width, from = next_matches(subject, pattern, from)
      if not captures then return end
      given, count = 0, #captures
    end
    given = given + width
    if width == 1 then return captures[given] end
    return unpack(captures, given - width + 1, given)
  end
end
