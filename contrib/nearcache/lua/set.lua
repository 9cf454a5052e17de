-- Returns '' if it stored the value.
return once(function()
  local mode, value, ttl = nextArg(), nextArg(), tonumber(nextArg())
  local ttlGiven, tagsGiven, tags = nextArg() == '1', nextArg() == '1', restArgs()
  if mode == 'add' and lookup(key) then return false end
  if mode == 'replace' then
    local old, oldTags = lookup(key)
    if not old then
      remove(key) -- a load in flight may have read what the caller is replacing
      return false
    end
    if not tagsGiven then tags = oldTags end
    if not ttlGiven then
      ttl = redis.call('PTTL', key)
      if ttl == 0 then ttl = 1 end
    end
  end
  store(key, value, ttl, tags)
  return ''
end)
