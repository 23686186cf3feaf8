-- Each five bytes of the argument call a function of the libraries with up to four awkward values.
-- A result takes the place of the first value.

local cycle, deep, long = {}, {}, {}
cycle[1] = cycle
for _ = 1, 1100 do deep = {deep} end
for power = 30, 0, -1 do long[2 ^ power] = power end

local values = {
  0, 1, 2, -1, 0.5, 255, 8000, 2 ^ 31 - 1, 2 ^ 31, -2 ^ 31, 2 ^ 32, 2 ^ 53, 2 ^ 63, -2 ^ 63, 1e308,
  1 / 0, -1 / 0, 0 / 0, true, false, cjson.null, "", "a", "\0", "\255\r\n", "#", "1e9", "on", "ping",
  "count", "%s%d", "(.)()", "!4i3c0s", "c2147483647", "[1,{\"a\":2}]", "\145\145\1", "return ...",
  {}, {3, 1, 2}, {"a", "b"}, {[0] = 1, [1e9] = 2}, {err = "e"}, {ok = 1}, {map = {[{}] = 1}},
  {double = 0 / 0}, {__index = error, __mode = "k", __gc = error, __tostring = type, __lt = next},
  cycle, deep, long, _G, redis, error, type, pcall, coroutine.yield, coroutine.create(function() end),
}

local functions = {}
local function add(module, names)
  for name in names:gmatch("%S+") do functions[#functions + 1] = module[name] end
end
add(_G, [[assert collectgarbage error getmetatable ipairs load loadstring next pairs pcall rawequal
  rawget rawset select setmetatable tonumber tostring unpack xpcall]])
add(string, "byte char find format gmatch gsub lower match rep reverse sub")
add(table, "concat foreach foreachi getn insert maxn remove sort")
add(math, "fmod ldexp max random randomseed")
add(coroutine, "create resume status wrap")
add(bit, "arshift band bswap lshift rol tobit tohex")
add(struct, "pack size unpack")
add(cmsgpack, "pack unpack unpack_limit unpack_one")
add(cjson, [[decode decode_invalid_numbers decode_max_depth encode encode_invalid_numbers
  encode_keep_buffer encode_max_depth encode_number_precision encode_sparse_array]])
add(redis, "acl_check_cmd call error_reply log pcall set_repl setresp sha1hex status_reply")

for call in ARGV[1]:gmatch(".....") do
  local arguments, count = {}, 0
  for place, byte in ipairs({call:byte(2, 5)}) do
    arguments[place] = values[byte % 64 + 1]
    count = arguments[place] ~= nil and place or count
  end
  local chosen = functions[call:byte() % #functions + 1]
  local succeeded, result = pcall(chosen, unpack(arguments, 1, count))
  if succeeded then values[1] = result end
end
return values[1]
