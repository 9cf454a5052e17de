-- Gives the caller another term as the holder of its claims.
local caller, term = nextArg(), tonumber(nextArg())
for i = 2, #KEYS do
  local k = KEYS[i]
  if field(k, 'claim') == nextArg() and field(k, 'holder') == caller then
    redis.call('HSET', k, 'until', decimal(nowMillis() + term))
  end
end
return 0
