-- Removes the caller's claims, whose load stored nothing.
local caller = nextArg()
for i = 2, #KEYS do
  local k = KEYS[i]
  if field(k, 'claim') == nextArg() and field(k, 'holder') == caller then
    if lookup(k) then unclaim(k) else remove(k) end
  end
end
return 0
