-- Returns {claim, drop log's id, drop log's count}, or {} if there is a value.
-- The claim and the log last at least ttl milliseconds.
local nonce, ttl = nextArg(), tonumber(nextArg())
if lookup(key) then return {} end

-- With the time in it, a repeated request cannot bring back a claim that a write has voided.
local fresh = nonce .. table.concat(redis.call('TIME'), '.')
if not field(key, 'claim') then
  remove(key)
  redis.call('HSET', key, 'claim', fresh)
end
if redis.call('EXISTS', dropLog) == 0 then redis.call('HSET', dropLog, 'id', fresh, 'count', 0) end

-- Twice what is needed, since each extension of a claim is announced to every process.
for _, k in ipairs({key, dropLog}) do
  if redis.call('PTTL', k) < ttl then redis.call('PEXPIRE', k, 2 * ttl) end
end
return {field(key, 'claim'), field(dropLog, 'id'), field(dropLog, 'count')}
