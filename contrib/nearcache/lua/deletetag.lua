-- Deletes the partition's values that carry a tag, and returns how many. Here key is the tag's notice.
local maxLogged = 1024

return once(function()
  local tag, deleted = nextArg(), 0
  for _, member in ipairs(redis.call('ZRANGE', tagSet(tag), 0, -1)) do
    if field(member, '#' .. tag) then
      if lookup(member) then deleted = deleted + 1 end
      remove(member)
    end
  end
  redis.call('DEL', tagSet(tag))

  local logged = redis.call('HLEN', dropLog)
  if logged > maxLogged then
    redis.call('DEL', dropLog) -- voids every tagged load in flight
  elseif logged > 0 then
    redis.call('HSET', dropLog, '#' .. tag, redis.call('HINCRBY', dropLog, 'count', 1))
  end

  -- Tracking announces this touch, which reaches local copies even if the tag set was evicted.
  redis.call('SET', key, '')
  redis.call('DEL', key)
  return tostring(deleted)
end)
