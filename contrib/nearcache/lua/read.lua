-- Returns 1 or 0 for whether this is the tracked server, and then three items for each key: its milliseconds
-- left, its value and its tags. The first is -1 for no deadline, -2 for no value and -3 for a value of another type.

-- A replica refuses this write, and so does a primary that has lost its replicas and may have been replaced.
-- One that only cannot save to disk is still the primary.
local probe = redis.pcall('DEL', KEYS[1])
if type(probe) == 'table' and not probe.err:find('MISCONF') then return probe end

-- An empty table would cost more to make and send than the rest of a key's reply.
local noTags = false

-- This is lookup in fewer calls, since they are most of a read's time.
local function readHash(k)
  local fields, tags, value, stored = redis.pcall('HGETALL', k), noTags, nil, nil
  if fields.err and not fields.err:find('WRONGTYPE') then error(fields) end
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

local reply = {tracked and 1 or 0}
for i, value in ipairs(redis.call('MGET', unpack(KEYS, 2))) do
  local k, at = KEYS[i + 1], 3 * i - 1
  if value then
    reply[at], reply[at + 1], reply[at + 2] = redis.call('PTTL', k), value, noTags
  else
    reply[at], reply[at + 1], reply[at + 2] = readHash(k)
  end
end
return reply
