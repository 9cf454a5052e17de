-- Returns 1 if each of the claims stands and another process still holds it.
local caller, now = nextArg(), nowMillis()
for i = 2, #KEYS do
  local k = KEYS[i]
  if field(k, 'claim') ~= nextArg() or field(k, 'holder') == caller or tonumber(field(k, 'until') or 0) <= now then return 0 end
end
return 1
