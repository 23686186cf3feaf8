-- Makes the iterators of `gmatch`. Their state is in Lua, where the collector can see it.
--
-- A call into Rust costs more than a short match, so `next_matches` gives a batch of them.
local next_matches, unpack = ...
local none = {}

-- For a pattern with at most one capture, which needs half the instructions.
local function single(subject, pattern)
  local captures, given, from = none, 0, 0
  return function()
    local at = given + 1
    local capture = captures[at]
    if capture then
      given = at
      return capture
    end
    if not from then return end
    local batch, _, rest = next_matches(subject, pattern, from)
    captures, given, from = batch or none, 1, rest
    if batch then return batch[1] end
  end
end

local function several(subject, pattern)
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
    return unpack(captures, given - width + 1, given)
  end
end

return single, several
