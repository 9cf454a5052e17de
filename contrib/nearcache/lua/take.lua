-- Removes the key. If it had a value, returns that value when asked for it and '' otherwise.
-- A value that the caller asks for and could not decode stays.
return once(function()
  local wanted, value = nextArg() == '1', lookup(key)
  if value and wanted and isOtherType(field(key, 'type')) then return '!' end
  remove(key)
  return value and (wanted and '=' .. value or '')
end)
