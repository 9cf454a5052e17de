-- Returns '' if there was a value to give the TTL.
return once(function()
  local value, tags = lookup(key)
  if not value then return false end
  unclaim(key)
  redis.call('PEXPIRE', key, nextArg())
  index(key, tags)
  return ''
end)
