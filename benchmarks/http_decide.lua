-- wrk's script for http_decide.py: each request is a new customer. Arguments: the channel, and a pace or 0.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds, microseconds; } timeval;
  int gettimeofday(timeval *now, void *zone);
]])

local clock, headers = ffi.new("timeval"), { ["Content-Type"] = "application/json" }
local sent, body = 0, '{"request_id":"r%d","customer_id":"c%d","channel":"%s","attributes":{"age":%d}}'

local function now_ms()
  ffi.C.gettimeofday(clock, nil)
  return tonumber(clock.seconds) * 1000 + tonumber(clock.microseconds) / 1000
end

function init(args)
  channel = args[1]
  local pace, due_ms = tonumber(args[2]), now_ms()
  if pace > 0 then
    -- Each idle connection books the next place on one timetable, so a slow answer does not delay later requests.
    function delay()
      due_ms = due_ms + 1000 / pace
      return math.max(math.floor(due_ms - now_ms()), 0)
    end
  end
end

function request()
  sent = sent + 1
  return wrk.format("POST", nil, headers, body:format(sent, sent, channel, 18 + sent % 60))
end

function done(summary, latency)
  local e = summary.errors
  local line = '{"requests":%d,"seconds":%f,"errors":%d,"median_ms":%f,"p99_ms":%f}\n'
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  io.write(line:format(summary.requests, summary.duration / 1e6, errors, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
