-- Charges each of KEYS in order, until an enforced one refuses. ARGV has three values for each: the
-- microseconds between calls, the burst, and a mode: 0 to observe, 1 to enforce, 2 only to look.
-- For each key that it came to, it returns the calls left or, below zero, the microseconds to wait.
--
-- A key holds its debt in calls and when that was, so a debt outlasts a change of the rate.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local readings = {}
for index, key in ipairs(KEYS) do
  local interval, burst = tonumber(ARGV[index * 3 - 2]), tonumber(ARGV[index * 3 - 1])
  local debt, stored = 0, redis.call('GET', key)
  if stored then
    local owed, at = struct.unpack('dd', stored)
    debt = math.max(0, owed - math.max(0, now - at) / interval)
  end
  if ARGV[index * 3] == '2' then
    readings[index] = math.max(0, math.floor(burst - debt))
  elseif debt <= burst - 1 then
    local lifetime = string.format('%d', math.ceil((debt + 1) * interval / 1000))
    redis.call('SET', key, struct.pack('dd', debt + 1, now), 'PX', lifetime)
    readings[index] = math.floor(burst - 1 - debt)
  else
    readings[index] = -math.ceil((debt - burst + 1) * interval)
    if ARGV[index * 3] == '1' then
      break
    end
  end
end
return readings
