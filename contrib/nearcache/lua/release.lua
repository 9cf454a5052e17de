-- Removes the claim of a load that stored nothing.
if field(key, 'claim') == nextArg() then remove(key) end
return 0
