-- Returns the new value, or false if it would be out of range.
return once(function()
  local delta, low, high = nextArg(), tonumber(nextArg()), tonumber(nextArg())
  local ttl, tags = tonumber(nextArg()), restArgs()
  local old = lookup(key)
  if not old then
    store(key, delta, ttl, tags)
    return '=' .. delta
  end
  if isOtherType(field(key, 'type')) then return '!' end

  -- Lua's doubles are exact near the limits of narrow types. The server checks the limits of 64 bits.
  local sum = (tonumber(old) or 0) + tonumber(delta)
  if sum < low or sum > high then return false end
  local result
  if kind(key) == 'hash' then
    result = redis.pcall('HINCRBY', key, 'v', delta)
  else
    result = redis.pcall('INCRBY', key, delta)
  end
  if type(result) == 'table' then
    if result.err:find('overflow') or (tonumber(old) or 0) >= 2^63 then return false end
    error(result)
  end
  unclaim(key)
  return '=' .. lookup(key)
end)
