-- The functions that catch errors, rewritten so that none of them can swallow a stop.
--
-- `caught` returns what a script should see of an error, and raises again if a limit was passed.
-- `check` raises if a limit was passed.
local globals, caught, check = ...
local error, rawget, select, type = error, rawget, select, type
local pcall, xpcall = pcall, xpcall
local create, resume = coroutine.create, coroutine.resume

local function settle(succeeded, ...)
  if succeeded then return true, ... end
  return false, caught((...))
end

-- As in Redis, `pcall` gives the text of an error reply instead of its table.
local function settle_as_text(succeeded, ...)
  if succeeded then return true, ... end
  local problem = caught((...))
  local line = type(problem) == 'table' and rawget(problem, 'err')
  if type(line) == 'string' or type(line) == 'number' then return false, line end
  return false, problem
end

function globals.pcall(...)
  return settle_as_text(pcall(...))
end

-- A handler runs inside the hook that raised a stop, where no hook could interrupt it. So `caught`
-- comes first. It must not raise here, or Lua would call the handler again: `settle` does that.
function globals.xpcall(body, ...)
  if select('#', ...) == 0 then error("bad argument #2 to 'xpcall' (value expected)", 2) end
  local handler = ...
  return settle(xpcall(body, function(problem)
    local may_go_on, seen = pcall(caught, problem)
    if may_go_on then return handler(seen) end
  end))
end

-- Each coroutine counts instructions from zero, so a tree of short ones would never meet the hook.
local function guarded_resume(thread, ...)
  if type(thread) ~= 'thread' then error("bad argument #1 to 'resume' (coroutine expected)", 2) end
  check()
  return settle(resume(thread, ...))
end

local function unwrap(succeeded, ...)
  if succeeded then return ... end
  -- Level 2 is the tail call that led here.
  error((...), 3)
end

globals.coroutine.resume = guarded_resume

function globals.coroutine.wrap(body)
  if type(body) ~= 'function' then error("bad argument #1 to 'wrap' (Lua function expected)", 2) end
  local thread = create(body)
  return function(...) return unwrap(guarded_resume(thread, ...)) end
end
