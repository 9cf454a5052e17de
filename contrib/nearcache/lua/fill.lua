-- Stores a loaded value if its claim stands and none of its tags was deleted since. Returns 1 if it did.
local claim, logID, logCount = nextArg(), nextArg(), tonumber(nextArg())
local value, ttl, tags = nextArg(), tonumber(nextArg()), restArgs()
if field(key, 'claim') ~= claim then return 0 end
for _, tag in ipairs(tags) do
  if field(dropLog, 'id') ~= logID or tonumber(field(dropLog, '#' .. tag) or 0) > logCount then return 0 end
end
store(key, value, ttl, tags)
return 1
