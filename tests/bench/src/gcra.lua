-- A generic cell rate check on the server's clock, with as few commands as it can take.
-- ARGV: microseconds per unit, capacity. Replies: allowed, remaining, retry after, reset after.
local interval, capacity = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local level = math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0) + interval
local over = level - capacity * interval
if over > 0 then
  return {0, 0, over, level - interval}
end
redis.call('SET', KEYS[1], string.format('%d', now + level), 'PX', math.ceil(level / 1000))
return {1, math.floor(-over / interval), 0, level}
