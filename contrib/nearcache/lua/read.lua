-- Returns 1 or 0 for whether this is the tracked server, and then three items for each key: its milliseconds
-- left, its value and its tags. The first is -1 for no deadline, -2 for no value and -3 for a value of another type.

-- A replica refuses this write, and so does a primary that has lost its replicas and may have been replaced.
-- One that only cannot save to disk is still the primary.
local probe = redis.pcall('DEL', KEYS[1])
if type(probe) == 'table' and not probe.err:find('MISCONF') then return probe end

-- An empty table would cost more to make and send than the rest of a key's reply.
local noTags = false

-- This is lookup in fewer calls, since they are most of a read's time.
local function readOne(k)
  local fields, tags, value, stored = redis.pcall('HGETALL', k), noTags, nil, nil
  if fields.err then
    if not fields.err:find('WRONGTYPE') then error(fields) end
    if kind(k) == 'string' then return redis.call('PTTL', k), redis.call('GET', k), noTags end
  end
  for i = 1, #fields, 2 do
    local name = fields[i]
    if name == 'v' then
      value = fields[i + 1]
    elseif name == 'type' then
      stored = fields[i + 1]
    elseif name:sub(1, 1) == '#' then
      tags = tags or {}
      tags[#tags + 1] = name:sub(2)
    end
  end
  if not value or tags and not isListed(k, tags) then return -2, '', noTags end
  if isOtherType(stored) then return -3, '', noTags end
  return redis.call('PTTL', k), value, tags
end

-- Most values without a mark are strings, and those with one are all hashes.
local strings = mark == '' and redis.call('MGET', unpack(KEYS, 2)) or {}
local reply = {tracked and 1 or 0}
for i = 1, #KEYS - 1 do
  local k, value, at = KEYS[i + 1], strings[i], 3 * i - 1
  if value then
    reply[at], reply[at + 1], reply[at + 2] = redis.call('PTTL', k), value, noTags
  else
    reply[at], reply[at + 1], reply[at + 2] = readOne(k)
  end
end
return reply
