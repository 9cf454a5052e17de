-- Deletes the partition's values that carry a tag, and runs the first slice of their sweep. Here key is the tag's notice.
local maxLogged = 1024

return once(function()
  local id, tag = nextArg(), nextArg()
  if redis.call('EXISTS', tagSet(tag)) == 1 then redis.call('RENAME', tagSet(tag), sweptSet(id)) end

  local logged = redis.call('HLEN', dropLog)
  if logged > maxLogged then
    redis.call('DEL', dropLog) -- voids every tagged load in flight
  elseif logged > 0 then
    redis.call('HSET', dropLog, '#' .. tag, decimal(redis.call('HINCRBY', dropLog, 'count', 1)))
  end

  -- Tracking announces this touch, which ends every local copy with the tag.
  redis.call('SET', key, '')
  redis.call('DEL', key)
  return sweep(id, tag)
end)
