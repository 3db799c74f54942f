-- Gives a replica the changes that it lacks, and makes one change of its own if none of those is in
-- the way. First it checks that Valkey has lost nothing that the replica has seen.
--
-- Each change has the next `sequence` number. An `epoch` lasts until data is lost. A `term` is the
-- changes between two new connections, so those from before and after a restart never share one:
-- if a term has ended at a lower number than a replica saw in it, Valkey has gone back in time.
--
-- A `stamp` is the term and number of the last change to a kind. By those that a replica has seen, a
-- loss costs people their secrets, or their sign-ins, only if one of them was changed in what is lost.

local head = KEYS[1] -- a hash of single values
local index = KEYS[2] -- each record's name, `KIND:ID`, by the number of its last change
local expiry = KEYS[3] -- names, by when their records expire
local removed = KEYS[4] -- names, by when their records were removed
local terms = KEYS[5] -- the terms that have ended, by their last number
local record_prefix, key_ids, wall_time, new_connection = unpack(ARGV, 1, 4)
local seen_epoch, seen_term, seen_sequence, seen_stamps = tonumber(ARGV[5]), ARGV[6], tonumber(ARGV[7]), ARGV[8]
local cursor, is_reading_all = tonumber(ARGV[9]), ARGV[10] == '1'
local action, name, scope, value, lifetime = unpack(ARGV, 11, 15)

local FORMAT = '1'
-- A new epoch voids all other kinds.
local LASTING = { accounts = true, ['ended-sessions'] = true, secrets = true, ['sign-ins'] = true }
local STAMPED = { 'secrets', 'sign-ins' }
local MAX_TERMS = 1000
local PAGE_RECORDS, PAGE_BYTES = 500, 2 ^ 20
-- A replica that is away for longer reads everything again.
local REMOVALS_KEPT_MS = 600000

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local fields = call('HMGET', head, 'format', 'key', 'epoch', 'sequence', 'term', 'next_term', 'floor', 'lost_at')
local format, key_id, term, next_term = fields[1], fields[2], fields[5] or '', fields[6]
local epoch, sequence = tonumber(fields[3]) or 0, tonumber(fields[4]) or 0
local floor, lost_at = tonumber(fields[7]) or 0, fields[8]

if format and format ~= FORMAT then
  return redis.error_reply('REMORA a newer Remora has written it; upgrade this replica')
end
if key_id and not string.find(key_ids, key_id, 1, true) then
  return redis.error_reply('REMORA it is encrypted with another key; give every replica the same age keys')
end

local function digits(number)
  return string.format('%.0f', number)
end

local function set(field, text)
  -- A Valkey that is out of memory lets a script go on whose first write is a deletion.
  call('HDEL', head, field)
  call('HSET', head, field, text)
end

local function kind_of(record)
  return string.match(record, '^[^:]*')
end

local function count_change(kind)
  if next_term then
    call('ZADD', terms, sequence, term)
    call('ZREMRANGEBYRANK', terms, 0, -MAX_TERMS - 1)
    call('HDEL', head, 'next_term')
    term, next_term = next_term, false
  end
  sequence = sequence + 1
  local number = digits(sequence)
  call('HSET', head, 'sequence', number, 'term', term, 'last:' .. kind, number, 'term:' .. kind, term)
end

local function note_change(record)
  count_change(kind_of(record))
  call('ZADD', index, sequence, record)
end

local function remove(record)
  call('DEL', record_prefix .. record)
  call('ZREM', expiry, record)
  call('ZADD', removed, now, record)
  note_change(record)
end

local function note_loss()
  lost_at = wall_time
  set('lost_at', lost_at)
end

local function begin_epoch()
  call('DEL', removed)
  local all = call('ZRANGE', index, 0, -1, 'WITHSCORES')
  for i = 1, #all, 2 do
    local record = all[i]
    if not LASTING[kind_of(record)] or call('EXISTS', record_prefix .. record) == 0 then
      call('DEL', record_prefix .. record)
      call('ZREM', index, record)
      call('ZREM', expiry, record)
    end
    sequence = math.max(sequence, tonumber(all[i + 1]))
  end
  -- With this member, an index that is missing has been lost.
  call('ZADD', index, 0, '')
  epoch, floor = math.max(now, epoch + 1, seen_epoch + 1), 0
  call('HSET', head, 'format', FORMAT, 'epoch', digits(epoch), 'began', digits(sequence), 'floor', 0)
  -- So that data from before this epoch never passes for unchanged.
  next_term = digits(epoch)
  for _, kind in ipairs(STAMPED) do
    count_change(kind)
  end
end

local function has_lost(its_term, its_number)
  local last = its_term == term and sequence or tonumber(call('ZSCORE', terms, its_term))
  if not last and call('ZCARD', terms) >= MAX_TERMS then
    last = tonumber(call('ZRANGE', terms, 0, 0, 'WITHSCORES')[2])
  end
  return (last or -1) < its_number
end

local function has_gone_back()
  if seen_epoch ~= epoch then
    return seen_epoch > epoch
  end
  return has_lost(seen_term, seen_sequence)
end

-- Removes those from before this epoch, since any of them may have been removed in what is lost.
local function void(kind)
  for _, record in ipairs(call('ZRANGEBYSCORE', index, 1, call('HGET', head, 'began'))) do
    if kind_of(record) == kind then
      remove(record)
    end
  end
end

local function was_evicted(record)
  return call('EXISTS', record_prefix .. record) == 0
    and call('ZSCORE', index, record)
    and not call('ZSCORE', removed, record)
    and (tonumber(call('ZSCORE', expiry, record)) or math.huge) > now
end

local function describe_head()
  local stamps = ''
  for _, kind in ipairs(STAMPED) do
    local stamp = call('HMGET', head, 'term:' .. kind, 'last:' .. kind)
    stamps = stamps .. kind .. ' ' .. stamp[1] .. ' ' .. stamp[2] .. ';'
  end
  return { epoch, term, sequence, stamps, lost_at }
end

-- What was evicted may have been a mark.
local function start_over_after_eviction()
  note_loss()
  begin_epoch()
  return { describe_head(), { 1, 0, 0 }, 0, {} }
end

if not format then
  if seen_epoch > 0 or call('EXISTS', index) == 1 then
    note_loss()
  end
  begin_epoch()
elseif call('EXISTS', index) == 0 or has_gone_back() or action == 'begin epoch' then
  note_loss()
  begin_epoch()
elseif seen_epoch > 0 and seen_epoch < epoch and not lost_at then
  -- A new replica came first, and took the empty store for a new one.
  note_loss()
end
if new_connection ~= '' or not format then
  -- The first id is that of the replica's current key.
  set('key', string.match(key_ids, '%x+'))
end
if new_connection ~= '' then
  next_term = new_connection
  set('next_term', next_term)
end
-- Each replica checks, since it may have seen more than the one that began the epoch.
if seen_epoch ~= epoch then
  for kind, its_term, its_number in string.gmatch(seen_stamps, '([^ ;]+) (%x+) (%d+);') do
    if has_lost(its_term, tonumber(its_number)) then
      void(kind)
    end
  end
end

for _, record in ipairs(call('ZRANGEBYSCORE', expiry, 0, now, 'LIMIT', 0, 100)) do
  remove(record)
end
for _, record in ipairs(call('ZRANGEBYSCORE', removed, 0, now - REMOVALS_KEPT_MS, 'LIMIT', 0, 100)) do
  floor = math.max(floor, tonumber(call('ZSCORE', index, record)) or 0)
  call('ZREM', index, record)
  call('ZREM', removed, record)
  set('floor', digits(floor))
end

local starts_over = seen_epoch ~= epoch or (cursor < floor and not is_reading_all)
local from = starts_over and 0 or cursor
local changes, bytes, reached = {}, 0, sequence
local page = call('ZRANGEBYSCORE', index, '(' .. digits(from), '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE_RECORDS)
for i = 1, #page, 2 do
  local record = page[i]
  local stored = call('GET', record_prefix .. record)
  if not stored and was_evicted(record) then
    return start_over_after_eviction()
  end
  changes[#changes + 1] = { record, stored }
  bytes = bytes + #(stored or '')
  if bytes >= PAGE_BYTES or #changes == PAGE_RECORDS then
    reached = tonumber(page[i + 1])
    break
  end
end

local is_complete, is_done = reached == sequence, false
if action ~= '' and is_complete and not starts_over and not is_reading_all then
  local last = scope == 'kind' and call('HGET', head, 'last:' .. kind_of(name)) or call('ZSCORE', index, name)
  is_done = (tonumber(last) or 0) <= cursor
end
if is_done and name ~= '' and was_evicted(name) then
  return start_over_after_eviction()
elseif is_done and action == 'put' then
  call('SET', record_prefix .. name, value)
  call('ZREM', removed, name)
  call('ZREM', expiry, name)
  if lifetime ~= '' then
    call('PEXPIREAT', record_prefix .. name, digits(now + lifetime))
    call('ZADD', expiry, digits(now + lifetime), name)
  end
  note_change(name)
elseif is_done and action == 'remove' and call('ZSCORE', index, name) and not call('ZSCORE', removed, name) then
  remove(name)
elseif is_done and action == 'note loss' then
  note_loss()
end

local flags = { starts_over and 1 or 0, is_complete and 1 or 0, is_done and 1 or 0 }
return { describe_head(), flags, is_complete and sequence or reached, changes }
