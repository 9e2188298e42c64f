-- A call to /check goes round 10,000 keys. Any other request is wrk's own, which is faster.
if wrk.path == "/check" then
  local calls, turn = {}, 0
  function init()
    for number = 1, 10000 do
      local body = string.format('{"zone": "api", "key": "user:%d"}', number * 7919)
      calls[number] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
    end
  end
  function request()
    turn = turn % #calls + 1
    return calls[turn]
  end
end

-- One line of figures. There is no response(), which would make wrk parse every header.
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("figures %d %d %d %d %d %d\n",
    summary.requests, summary.duration, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(95), latency:percentile(99)))
end
