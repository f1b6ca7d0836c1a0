-- For wrk with one thread: posts the lines of a file in turn, and sorts the replies.
-- Arguments: the file; a header's name and a text it must hold ("-" for none); seconds of lead-in.
-- Times are taken here because wrk pads its own with estimates. They hold for one connection only.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } moment; int clock_gettime(int, moment *);")
local moment, CLOCK_MONOTONIC = ffi.new("moment"), 1
local requests, times_ms, position = {}, {}, 0
local header, wanted, counts_from, sent_at, worker

local function now()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, moment)
  return tonumber(moment.s) + tonumber(moment.ns) / 1e9
end

function setup(thread) worker = thread end

function init(args)
  for body in io.lines(args[1]) do requests[#requests + 1] = wrk.format("POST", nil, nil, body) end
  header, wanted, counts_from = args[2], args[3], now() + tonumber(args[4])
  num_right, num_other, num_failed, times = 0, 0, 0, times_ms
end

function request()
  position = position % #requests + 1
  sent_at = now()
  return requests[position]
end

function response(status, headers)
  local at = now()
  if status ~= 200 then
    num_failed = num_failed + 1
  elseif header ~= "-" and not (headers[header] or ""):find(wanted, 1, true) then
    num_other = num_other + 1
  else
    num_right = num_right + 1
    if at >= counts_from then times_ms[#times_ms + 1] = (at - sent_at) * 1000 end
  end
end

function done(summary)
  local errors = summary.errors
  local num_failed = worker:get("num_failed") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format(
    '{"elapsed_s": %f, "num_right": %d, "num_other": %d, "num_failed": %d, "times_ms": [%s]}',
    summary.duration / 1e6, worker:get("num_right"), worker:get("num_other"), num_failed,
    table.concat(worker:get("times"), ",")
  ))
end
