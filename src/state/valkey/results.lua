-- Keeps a result for a while. The oldest make room: first the account's own, and then anybody's.

-- They are not worth a write to the disk, since the tool can be called again.
redis.set_repl(redis.REPL_NONE)

local all = KEYS[1] -- `SIZE:ACCOUNT:HANDLE` of each result, by when it expires
local sizes = KEYS[2] -- bytes by account, and of all together under the empty name
local prefix, account, handle, value = unpack(ARGV, 1, 4)
local lifetime, account_ceiling, ceiling = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
-- What a result takes beside its value.
local OVERHEAD = 512

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function add_size(owner, bytes)
  for _, field in ipairs({ owner, '' }) do
    if call('HINCRBY', sizes, field, bytes) <= 0 then
      call('HDEL', sizes, field)
    end
  end
end

local function drop(entry)
  local size, owner, its_handle = string.match(entry, '^(%d+):(%x+):(.*)$')
  call('DEL', prefix .. owner .. ':' .. its_handle)
  call('ZREM', prefix .. owner, entry)
  if call('ZREM', all, entry) == 1 then
    add_size(owner, -size)
  end
end

local function make_room(entries, field, most)
  while (tonumber(call('HGET', sizes, field)) or 0) > most do
    local oldest = call('ZRANGE', entries, 0, 0)[1]
    if not oldest then
      return
    end
    drop(oldest)
  end
end

-- As the first write, this is what a Valkey that is out of memory refuses.
if not call('SET', prefix .. account .. ':' .. handle, value, 'PX', lifetime, 'NX') then
  return
end
local size = #value + OVERHEAD
for _, entry in ipairs(call('ZRANGEBYSCORE', all, 0, now, 'LIMIT', 0, 100)) do
  if not string.find(entry, handle, 1, true) then
    drop(entry)
  end
end
make_room(prefix .. account, account, account_ceiling - size)
make_room(all, '', ceiling - size)

local entry = size .. ':' .. account .. ':' .. handle
call('ZADD', prefix .. account, now + lifetime, entry)
if call('ZADD', all, now + lifetime, entry) == 1 then
  add_size(account, size)
end
for _, key in ipairs({ all, sizes, prefix .. account }) do
  call('PEXPIRE', key, lifetime)
end
