-- Checks of cjson, cmsgpack, struct and bit. Any error but a "broken:" one is a refusal of the input.

local function ensure(holds, what)
  if not holds then error("broken: " .. what) end
end

-- Tables that are keys cannot be looked up in a copy, and are passed over.
local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then return a == b or (a ~= a and b ~= b) end
  for key, value in pairs(a) do
    if type(key) ~= "table" and not same(value, b[key]) then return false end
  end
  for key in pairs(b) do
    if type(key) ~= "table" and a[key] == nil then return false end
  end
  return true
end

-- The first trip may round numbers or cut what is too deep. The second changes nothing.
local function check_round_trip(value, encode, decode)
  local is_read, once = pcall(decode, encode(value))
  ensure(is_read, "what was encoded does not decode")
  ensure(same(once, decode(encode(once))), "a round trip changes a value")
end

local checks = {}

function checks.json(text)
  check_round_trip(cjson.decode(text), cjson.encode, cjson.decode)
end

function checks.msgpack(bytes, number)
  pcall(cmsgpack.unpack_one, bytes, number)
  pcall(cmsgpack.unpack_limit, bytes, number, #number)
  ensure(cmsgpack.unpack(cmsgpack.pack(bytes)) == bytes, "a string changes")
  check_round_trip({cmsgpack.unpack(bytes)}, cmsgpack.pack, cmsgpack.unpack)
end

function checks.struct(format, bytes)
  local has_size, size = pcall(struct.size, format)
  pcall(struct.pack, format, bytes, bytes, bytes)
  pcall(struct.unpack, format, bytes, bytes)
  local values = {struct.unpack(format, bytes)}
  local len = table.remove(values) - 1
  ensure(len <= #bytes and (not has_size or size == len), "unpack reads another size")
  if has_size then
    ensure(#struct.pack(format, unpack(values)) == size, "pack writes another size")
  end
end

function checks.bit(a, b)
  local word = bit.tobit(a)
  ensure(bit.tobit(tonumber(bit.tohex(a), 16)) == word, "tohex")
  ensure(bit.bswap(bit.bswap(a)) == word and bit.bnot(a) == -1 - word, "bswap or bnot")
  ensure(#bit.tohex(a, b) <= 8, "tohex with a width")
  ensure(bit.ror(bit.rol(a, b), b) == word, "rotation")
  ensure(bit.bxor(a, b) == bit.bor(a, b) - bit.band(a, b), "bxor")
  local scale = 2 ^ bit.band(b, 31)
  ensure(bit.arshift(a, b) == math.floor(word / scale), "arshift")
  ensure(bit.rshift(a, b) == bit.tobit(math.floor(word % 2 ^ 32 / scale)), "rshift")
  ensure(bit.lshift(a, b) == bit.tobit(word * scale % 2 ^ 32), "lshift")
end

return function(name, ...)
  checks[name](...)
  return 1
end
