-- Removes the key. If it had a value, returns that value when asked for it and '' otherwise.
return once(function()
  local wanted, value = nextArg() == '1', lookup(key)
  remove(key)
  return value and (wanted and value or '')
end)
