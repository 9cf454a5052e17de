-- Claims each key that has no value of the caller's type. Returns the drop log's id and count, and then two items
-- for each key: its claim, or '' if it has a value, and 'held' if the caller holds that claim.
--
-- For each key the caller gives the stored bytes that it could not decode, or ''. If they are still there and have
-- a mark, they count as another type. Without a mark they may be another client's, and the second item is 'denied'.
--
-- The holder is the process that the others wait for, until a time that it keeps renewing. A claim outlives a change
-- of holder, so whichever load ends first is stored. log and since are the drop log's position when the claim was made.
-- The claim and the log last at least ttl milliseconds. A value of another type stays until a loaded one replaces it.
local caller, nonce, ttl, term = nextArg(), nextArg(), tonumber(nextArg()), tonumber(nextArg())
local undecoded = {}
for i = 2, #KEYS do undecoded[KEYS[i]] = nextArg() end
local tags, now = restArgs(), nowMillis()

-- With the time in it, a repeated request cannot bring back a claim that a write has voided.
local fresh = nonce .. table.concat(redis.call('TIME'), '.')

-- Twice what is needed, since each extension of a claim is announced to every process.
local function prolong(k)
  if redis.call('PTTL', k) < ttl then redis.call('PEXPIRE', k, decimal(2 * ttl)) end
end

if redis.call('EXISTS', dropLog) == 0 then redis.call('HSET', dropLog, 'id', fresh, 'count', 0) end
prolong(dropLog)
local logID, logCount = field(dropLog, 'id'), field(dropLog, 'count')

local function claim(k)
  local present = lookup(k)
  if present and not isOtherType(field(k, 'type')) then
    if present == '' or present ~= undecoded[k] then return '', '' end
    if not field(k, 'type') then return '', 'denied' end
  end

  local log = field(k, 'log')
  local isNew = not field(k, 'claim') or log and droppedSince(log, field(k, 'since'), tags)
  if isNew then
    if not present then remove(k) end
    redis.call('HSET', k, 'claim', fresh, 'log', logID, 'since', logCount)
  end
  if isNew or tonumber(field(k, 'until') or 0) <= now then
    redis.call('HSET', k, 'holder', caller, 'until', decimal(now + term))
  end
  if not present then prolong(k) end
  return field(k, 'claim'), field(k, 'holder') == caller and 'held' or ''
end

local reply = {logID, logCount}
for i = 2, #KEYS do reply[2 * i - 1], reply[2 * i] = claim(KEYS[i]) end
return reply
