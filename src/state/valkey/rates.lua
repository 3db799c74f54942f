-- Counts calls by the generic cell rate algorithm, as `policy::RateLimiter` does. Each key holds the
-- time at which its whole allowance is available again, in microseconds.
--
-- For each key the arguments are the calls to count, the time that one costs, the period, and the
-- least time to refill that the replica knows of. The answer has the calls let through, and the new
-- time to refill.

-- A limit of over ten calls a second is not worth a write to the disk. After a restart, it goes on
-- from what the replicas know.
local MIN_COST_TO_SAVE = 100000

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local answer = {}
for i, key in ipairs(KEYS) do
  local calls, cost = tonumber(ARGV[4 * i - 3]), tonumber(ARGV[4 * i - 2])
  local period, known = tonumber(ARGV[4 * i - 1]), tonumber(ARGV[4 * i])
  local stored = (tonumber(redis.call('GET', key)) or 0) - now
  local to_refill = math.min(math.max(stored, known), period)
  if cost > 0 then
    calls = math.min(calls, math.floor((period - to_refill) / cost))
  end
  to_refill = to_refill + calls * cost
  local lifetime = string.format('%.0f', math.floor(to_refill / 1000) + 1)
  redis.set_repl(cost >= MIN_COST_TO_SAVE and redis.REPL_ALL or redis.REPL_NONE)
  redis.call('SET', key, string.format('%.0f', now + to_refill), 'PX', lifetime)
  answer[i] = { calls, to_refill }
end
return answer
