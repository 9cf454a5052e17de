-- Stores a loaded value if its claim stands and none of its tags was deleted since. Returns 1 if it did.
local claim, logID, logCount = nextArg(), nextArg(), nextArg()
local value, ttl, tags = nextArg(), tonumber(nextArg()), restArgs()
if field(key, 'claim') ~= claim or droppedSince(logID, logCount, tags) then return 0 end
store(key, value, ttl, tags)
return 1
