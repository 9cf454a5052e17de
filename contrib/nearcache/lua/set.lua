-- Returns '' if it stored the value.
return once(function()
  local mode, value, ttl = nextArg(), nextArg(), tonumber(nextArg())
  local keepTTL, keepTags, tags = nextArg() == '1', nextArg() == '1', restArgs()
  if mode ~= 'set' or keepTTL then
    local old, oldTags = lookup(key)
    if mode == 'add' and old then return false end
    if mode == 'replace' and not old then
      remove(key) -- a load in flight may have read what the caller is replacing
      return false
    end
    if keepTags then tags = oldTags end
    if keepTTL and old then
      local left = redis.call('PTTL', key)
      ttl = left < 0 and 0 or math.max(left, 1)
    end
  end
  store(key, value, ttl, tags)
  return ''
end)
